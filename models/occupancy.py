"""Which streams hold which salamanders, when a visit can miss them.

Bernoulli detections under a group state are an occupancy model. ``mean_coef`` is the logit of a
find at an occupied site, and ``state_coef`` the logit of the site being unoccupied.
"""

import pandas as pd

import zeromass as zm
from models.common import fit_each, show
from priors import ecology as priors


def build(data: pd.DataFrame) -> zm.Model:
    """Return the occupancy model, from counts."""
    return zm.Model(
        "detected ~ spp + mined + DOY + DOP",
        data.assign(detected=(data["count"] > 0).astype(int)),
        family="bernoulli",
        zeros=zm.GroupState("~ mined", group="site_spp"),
        priors=priors.occupancy(),
    )


def occupied(fit: zm.Fit) -> pd.DataFrame:
    """Return the shares of surveyed populations that were seen, and that are thought present."""
    populations = fit.model.data.groupby("site_spp").agg(
        mined=("mined", "first"), seen=("detected", "max")
    )
    populations["present"] = 1 - fit.structural()["mean"]
    return populations.groupby("mined").mean()


def main() -> zm.Fit:
    """Fit and check the model, and correct the share of occupied sites for missed animals."""
    fit = fit_each({"occupancy": build(zm.datasets.salamanders())})["occupancy"]
    show("Occupancy", fit, fit.check(by="mined"))
    show("Share of populations", occupied(fit))
    return fit


if __name__ == "__main__":
    main()
