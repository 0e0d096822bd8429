"""The table of a fit's parameters."""

import arviz_stats as azs
import numpy as np
import pandas as pd
import xarray as xr

from zeromass.errors import check_probability


def parameter_table(idata: xr.DataTree, prob: float) -> pd.DataFrame:
    """Return ArviZ's summary of all but the individual group effects."""
    check_probability("prob", prob)
    posterior = idata["posterior"].to_dataset()
    shown = [name for name in posterior if not str(name).endswith("_effect")]
    table = pd.DataFrame(
        azs.summary(posterior[shown], ci_prob=prob, ci_kind="eti", round_to="none")
    )
    if "sample_stats" in idata and (ess := idata["sample_stats"].attrs.get("importance_ess")):
        # Resampled draws repeat in no order, which ArviZ takes for independence.
        count = posterior.sizes["chain"] * posterior.sizes["draw"]
        table[["mcse_mean", "mcse_sd"]] *= np.sqrt(count / ess)
        return table.assign(ess_bulk=ess, ess_tail=ess, r_hat=np.nan)
    return table
