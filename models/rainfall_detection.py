"""Daily rainfall from a gauge that records the lightest rain as none.

The data come in steps of 0.01 inch, so we take anything under half a step to have been recorded
as 0. To see what a limit does, we also blank all under 1 mm, as a coarser gauge would.

Either way the fit matches the recorded zeros. Ignoring a limit pulls p down. Modelling it gives a
share of truly dry days, but that extrapolates the Tweedie's shape to amounts that no one has seen.
"""

import pandas as pd

import zeromass as zm
from models import rainfall, rainfall_dispersion
from models.common import fit_each, show, size
from priors import rainfall as priors

STEP = 0.254
HALF_STEP = STEP / 2
# A recorded 1 mm is four steps, which stands for anything from three and a half.
COARSE_LIMIT = 3.5 * STEP


def build(data: pd.DataFrame, limit: float | None = HALF_STEP) -> zm.Model:
    """Return the seasonal Tweedie, for a gauge that records less than ``limit`` mm as 0."""
    return zm.Model(
        rainfall.FORMULA,
        data,
        dispersion=rainfall_dispersion.TERMS,
        detection_limit=limit,
        priors=priors.varying_dispersion(),
    )


def coarsen(data: pd.DataFrame, limit: float) -> pd.DataFrame:
    """Return the data as a gauge with this limit would have recorded them."""
    return data.assign(precipitation=data["precipitation"].where(lambda mm: mm >= limit, 0))


def main() -> pd.DataFrame:
    """Fit both gauges with and without their limit, and print p and the shares of dry days."""
    data = zm.datasets.rainfall()
    data = size(data, data[data["date"].dt.year == 2012])
    coarse = coarsen(data, COARSE_LIMIT)
    fits = fit_each(
        {
            "As recorded, limit ignored": build(data, None),
            "As recorded, limit modelled": build(data),
            "1 mm gauge, limit ignored": build(coarse, None),
            "1 mm gauge, limit modelled": build(coarse, COARSE_LIMIT),
        }
    )
    rows = {
        name: {
            "p": fit.summary().loc["p", "mean"],
            "p_sd": fit.summary().loc["p", "sd"],
            "zeros_in_data": (fit.model.data["precipitation"] == 0).mean(),
            "recorded_dry": fit.predict(what="prob_recorded_zero")["mean"].mean(),
            "truly_dry": fit.predict(what="prob_zero")["mean"].mean(),
        }
        for name, fit in fits.items()
    }
    for name, fit in fits.items():
        show(name, fit.diagnostics)
    table = pd.DataFrame.from_dict(rows, orient="index")
    show("What the limit changes", table)
    return table


if __name__ == "__main__":
    main()
