"""Daily rainfall as a Tweedie whose dispersion follows the seasons too.

With one phi, a wetter season must have both more showers and larger ones. A formula for phi frees
the two, as a hurdle does, while the dry days still come from the same process as the rain.
"""

import pandas as pd

import zeromass as zm
from models import rainfall
from models.common import fit_each, show
from priors import rainfall as priors

TERMS = "~ location * (sin1 + cos1)"


def build(data: pd.DataFrame) -> zm.Model:
    """Return the Tweedie with the same terms for its mean and its dispersion."""
    return zm.Model(rainfall.FORMULA, data, dispersion=TERMS, priors=priors.varying_dispersion())


def candidates(data: pd.DataFrame) -> dict[str, zm.Model]:
    """Return that model and the two of ``models.rainfall``."""
    return {
        "One phi": rainfall.build(data),
        "Seasonal phi": build(data),
        "Hurdle Gamma": rainfall.build_two_part(data),
    }


def main() -> dict[str, zm.Fit]:
    """Fit the three models, check each by place and half-year, and compare them."""
    data = zm.datasets.rainfall()
    data["half"] = data["date"].dt.month.between(4, 9).map({True: "summer", False: "winter"})
    fits = fit_each(candidates(data))
    show("Seasonal phi", fits["Seasonal phi"])
    for name, fit in fits.items():
        show(f"Check: {name}", fit.check(by="location:half").verdict)
    show("Leave-one-out comparison", zm.compare(fits))
    return fits


if __name__ == "__main__":
    main()
