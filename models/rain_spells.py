"""Wet and dry spells in Seattle: a hand-written PyMC model with a latent time series.

A latent share of each week is unsettled, and its logit is a season plus an AR(1), which no formula
can state. Showers fall only in that share, so it acts as an exposure. ``zm.Tweedie`` is the
likelihood, and ``zm.check`` asks whether dry days cluster as they do in the data.
"""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.tensor.signal import convolve1d

import zeromass as zm
from models.common import declare, fit_each, show, size
from priors import rainfall as priors

PARAMETERS = ["level", "season", "spell_sd", "persistence", "storm_mean", "phi", "p"]
# Older shocks are dropped. At a persistence of 0.8 they hold 0.01% of the variance.
LAGS = np.arange(20)


def load(weeks: int = 208) -> pd.DataFrame:
    """Return Seattle's first whole weeks, in order, with their number as ``week``."""
    days = zm.datasets.rainfall().query("location == 'Seattle'").sort_values("date").head(7 * weeks)
    return days.reset_index(drop=True).assign(week=np.arange(len(days)) // 7)


def build_pymc(data: pd.DataFrame) -> pm.Model:
    """Return the Tweedie with a latent AR(1) over the weeks."""
    prior, week = priors.spells(), data["week"].to_numpy()
    with pm.Model(coords={"day": data.index, "wave": ["sin1", "cos1"]}) as model:
        level, sd, rho, storm_mean, phi, p = (
            declare(name, prior[name])
            for name in ("level", "spell_sd", "persistence", "storm_mean", "phi", "p")
        )
        season = data[["sin1", "cos1"]].to_numpy() @ declare("season", prior["season"], dims="wave")
        # One week says little about its own state, so NUTS does better on the shocks.
        shock = pm.Normal("shock", shape=int(week.max()) + len(LAGS))
        spell = sd * pt.sqrt(1 - rho**2) * convolve1d(shock, rho**LAGS, mode="valid")[week]
        unsettled = pm.Deterministic("unsettled", pt.sigmoid(level + season + spell), dims="day")
        # Scaling mu and phi together like this changes the number of showers and not their size.
        zm.Tweedie(
            "rain",
            mu=storm_mean * unsettled,
            phi=phi * unsettled ** (1 - p),
            p=p,
            observed=data["precipitation"].to_numpy(),
            dims="day",
        )
    return model


def build(data: pd.DataFrame) -> zm.Model:
    """Return the seasonal Tweedie without spells, in which days are independent."""
    return zm.Model("precipitation ~ sin1 + cos1", data, priors=priors.tweedie())


def sample(model: pm.Model) -> xr.DataTree:
    """Sample the posterior, and replicate the data with new spells."""
    with model:
        idata = pm.sample(size(2000, 300), chains=4, random_seed=1, quiet=True)
        # Fitted spells have seen the data, so keeping them would make the check too easy.
        pm.sample_posterior_predictive(
            idata,
            sample_vars=["shock", "unsettled", "rain"],
            extend_inferencedata=True,
            random_seed=1,
            progressbar=False,
        )
    return idata


def wet_after_wet(rain: np.ndarray) -> float:
    """Return the share of wet days that are followed by another."""
    return float(np.mean(rain[1:][rain[:-1] > 0] > 0))


def check(result: xr.DataTree | zm.Fit, data: pd.DataFrame) -> zm.Check:
    """Check either model's zeros by week, and from one day to the next."""
    request = {"group": data["week"], "statistics": {"wet_after_wet": wet_after_wet}}
    if isinstance(result, zm.Fit):
        return result.check(**request)
    return zm.check(result, "rain", **request)


def main() -> dict[str, zm.Check]:
    """Fit the models with and without spells, and check both."""
    data = load(size(208, 52))
    results = fit_each({"Independent days": build(data)}) | {"Spells": sample(build_pymc(data))}
    summary = az.summary(results["Spells"], var_names=PARAMETERS, round_to="none")
    divergences = int(results["Spells"]["sample_stats"]["diverging"].sum())
    show("Spells", pd.DataFrame(summary), f"Divergences: {divergences}")
    checks = {name: check(result, data) for name, result in results.items()}
    for name, result in checks.items():
        show(f"Check: {name}", result)
    return checks


if __name__ == "__main__":
    main()
