"""The Tweedie with its latent counts sampled, beside the same model with them summed out.

A day's rain is the sum of N ~ Poisson(rate) showers with Gamma amounts. Given N the likelihood is
elementary, but N is discrete and needs a step of its own. Each step can move only as far as the
other's values allow, which slows phi and p. Both models here use PyMC's NUTS, and the counts get
exact Gibbs draws, whose cost is left out of the comparison.
"""

from typing import Any

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.step_methods.compound import BlockedStep
from scipy.special import gammaln

import zeromass as zm
from models.common import declare, show, size
from models.rain_spells import load
from priors import rainfall as priors

PARAMETERS = ["level", "phi", "p"]
# Far more showers than any day has. ``main`` prints the most that were drawn.
COUNTS = np.arange(1, 81)


def _parameters() -> tuple[pt.TensorVariable, ...]:
    prior = priors.tweedie()
    level = declare("level", prior["mean_coef[Intercept]"])
    return pt.exp(level), declare("phi", prior["phi"]), declare("p", prior["p"])


def build_summed(rain: np.ndarray) -> pm.Model:
    """Return the model with the counts summed out."""
    with pm.Model() as model:
        zm.Tweedie("rain", *_parameters(), observed=rain)
    return model


def build_augmented(rain: np.ndarray) -> pm.Model:
    """Return the model with a latent count for each wet day. A dry day's count is known: 0."""
    wet = rain[rain > 0]
    with pm.Model() as model:
        mu, phi, p = _parameters()
        rate = pm.Deterministic("rate", mu ** (2 - p) / (phi * (2 - p)))
        shape = pm.Deterministic("shape", (2 - p) / (p - 1))
        scale = pm.Deterministic("scale", phi * (p - 1) * mu ** (p - 1))
        pm.Poisson("dry", rate, observed=np.zeros(len(rain) - len(wet), int))
        showers = pm.Poisson("showers", rate, shape=len(wet), initval=np.ones(len(wet), int))
        pm.Gamma("wet", alpha=showers * shape, beta=1 / scale, observed=wet)
    return model


class DrawShowers(BlockedStep):
    """A Gibbs step that draws every wet day's count, given its rain and the parameters."""

    def __init__(self, variables: list[pt.TensorVariable], wet: np.ndarray) -> None:
        model = pm.modelcontext(None)
        self.vars = [model.rvs_to_values[variable] for variable in variables]
        self.log_wet, self.rng = np.log(wet)[:, None], np.random.default_rng()
        compound = model.replace_rvs_by_values([model[name] for name in ("rate", "shape", "scale")])
        self.compound = model.compile_fn(
            compound, inputs=model.value_vars, on_unused_input="ignore"
        )

    def step(self, point: dict[str, np.ndarray]) -> tuple[dict[str, np.ndarray], list[Any]]:
        """Return the point with new counts, and no sampler statistics."""
        rate, shape, scale = self.compound(point)
        log_weight = COUNTS * (np.log(rate) + shape * (self.log_wet - np.log(scale)))
        log_weight -= gammaln(COUNTS + 1) + gammaln(COUNTS * shape)
        total = np.exp(log_weight - log_weight.max(axis=1, keepdims=True)).cumsum(axis=1)
        chosen = (total < self.rng.random((len(total), 1)) * total[:, -1:]).sum(axis=1)
        return point | {"showers": COUNTS[chosen]}, [{}]


def sample(rain: np.ndarray, draws: int) -> dict[str, xr.DataTree]:
    """Sample both models with the same NUTS and the same number of draws."""
    options = {"tune": 500, "chains": 4, "cores": 1, "random_seed": 1, "quiet": True}
    options["compute_convergence_checks"] = False  # ``agreement`` reports them.
    with build_summed(rain):
        summed = pm.sample(draws, step=pm.NUTS(), **options)
    with build_augmented(rain) as model:
        steps = [
            DrawShowers([model["showers"]], rain[rain > 0]),
            pm.NUTS([model[name] for name in PARAMETERS]),
        ]
        return {"summed": summed, "augmented": pm.sample(draws, step=steps, **options)}


def agreement(results: dict[str, xr.DataTree]) -> pd.DataFrame:
    """Return both posteriors, with their effective draws for each 1,000 gradients."""
    tables = {}
    for name, idata in results.items():
        table = pd.DataFrame(az.summary(idata, var_names=PARAMETERS, round_to="none"))
        gradients = float(idata["sample_stats"]["n_steps"].sum())
        table["ess_per_1000_gradients"] = 1000 * table["ess_bulk"] / gradients
        shown = [
            "mean",
            "mcse_mean",
            "sd",
            "mcse_sd",
            "r_hat",
            "ess_bulk",
            "ess_per_1000_gradients",
        ]
        tables[name] = table[shown]
    return pd.concat(tables)


def main() -> pd.DataFrame:
    """Sample a year of Seattle's rain both ways, and print how they agree and what each costs."""
    results = sample(load(size(52, 13))["precipitation"].to_numpy(), size(4000, 500))
    table = agreement(results)
    summed, augmented = table.loc["summed"], table.loc["augmented"]
    error = np.hypot(summed["mcse_mean"], augmented["mcse_mean"])
    gain = {
        "gap_in_standard_errors": (augmented["mean"] - summed["mean"]) / error,
        "gain_per_gradient": summed["ess_per_1000_gradients"] / augmented["ess_per_1000_gradients"],
    }
    most = int(results["augmented"]["posterior"]["showers"].max())
    show("Both posteriors", table, f"Most showers drawn for a day: {most}, of {COUNTS[-1]} allowed")
    show("Summing out", pd.DataFrame(gain))
    return table


if __name__ == "__main__":
    main()
