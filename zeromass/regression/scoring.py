"""Hand a model's pointwise log-likelihood to the comparison."""

import arviz_stats as azs
import numpy as np
import xarray as xr

from zeromass.comparison.loo import psis_loo, relative_efficiency
from zeromass.comparison.scores import Observations, as_elpd
from zeromass.design.rows import number_distinct
from zeromass.errors import ModelError
from zeromass.regression.posterior import Draws, row_blocks
from zeromass.regression.specification import Specification

_MOST_COPIES = 50_000_000


def copies(spec: Specification) -> np.ndarray:
    """Return each row's number as often as ``repeats=`` says."""
    if (total := spec.rows.repeats.sum()) > _MOST_COPIES:
        raise ModelError(
            f"The repeats add up to {total:,.0f} rows, and checks and LOO take {_MOST_COPIES:,} at "
            "most. Fit a random subset of the rows for them."
        )
    return np.repeat(np.arange(len(spec.rows)), spec.rows.repeats.astype(int))


def observations(spec: Specification) -> Observations:
    """Return what the model's scores are scores of."""
    return Observations(spec.rows.y[copies(spec)], spec.likelihood.family.discrete)


def leave_one_out(draws: Draws, posterior: xr.Dataset) -> azs.ELPDData:
    """Score each distinct row once, a block at a time."""
    rows, copy = draws.spec.rows, copies(draws.spec)
    columns = [column for name in (*rows.parts, *rows.data) for column in rows.columns(name)]
    kind, first = number_distinct(columns, len(rows))
    # In order of y, so that a block's rows share the kernel's table.
    order = np.argsort(rows.y[first], kind="stable")
    efficiency, scores = relative_efficiency(posterior), np.empty((3, len(first)))
    for block in row_blocks(len(first), len(draws)):
        log_likelihood = draws.log_likelihood(rows.take(first[order[block]]))
        scores[:, order[block]] = psis_loo(log_likelihood, efficiency)
    labels = draws.spec.frame.index[rows.position[copy]]
    return as_elpd(scores[:, kind[copy]], labels, len(draws))
