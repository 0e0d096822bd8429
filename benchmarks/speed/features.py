"""What follows a fit: against PyMC and ArviZ, and every public call on small and larger data."""

import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm

import zeromass as zm
from benchmarks.speed.harness import RAIN, RANDHIE, SCRATCH, VERSUS, Result, heading, row, versus


def _timed(call: Callable[[], Any]) -> Result:
    """Time the second call, as the first may compile."""
    call()
    began = time.perf_counter()
    call()
    return {"seconds": time.perf_counter() - began}


def against_pymc() -> Iterator[str]:
    """Time ``check`` and ``loo`` against the usual calls, on the same model and draws."""
    data = zm.datasets.health_spending()
    fit = zm.Model(RANDHIE, data).fit(seed=1, progress=False)
    x = np.column_stack([np.ones(len(data)), data[RANDHIE.split()[2::2]]])
    with pm.Model(coords={"mean_term": fit.idata["posterior"]["mean_term"].to_numpy()}) as model:
        mu = pm.math.exp(x @ pm.Normal("mean_coef", dims="mean_term"))
        zm.Tweedie("y", mu, pm.LogNormal("phi"), pm.Uniform("p", 1, 2), observed=data["meddol"])
    quiet = {"model": model, "progressbar": False}

    def simulate(draws: int) -> Result:
        some = fit.idata.isel(draw=slice(draws // 4), missing_dims="ignore")
        return _timed(lambda: pm.sample_posterior_predictive(some, **quiet)) | {
            "version": pm.__version__
        }

    yield VERSUS
    ours, count = _timed(fit.check), len(fit.check().replicates)
    peer = "`sample_posterior_predictive` of PyMC"
    yield versus(
        f"`check`, with its {count:,} replicates, against all 4,000", ours, peer, simulate(4000)
    )
    yield versus("The same, against as many", ours, peer, simulate(count))
    theirs = _timed(lambda: az.loo(pm.compute_log_likelihood(fit.idata.copy(), **quiet)))
    ours = _timed(lambda: zm.Fit(fit.model, fit.idata).loo())
    yield versus(
        "`loo`", ours, "`compute_log_likelihood` and ArviZ", theirs | {"version": az.__version__}
    )


def widening() -> Iterator[str]:
    """Time fits without group effects with the default ``robust="auto"``, and without it."""
    rain, spending = zm.datasets.rainfall(), zm.datasets.health_spending()
    two_part = {"family": "gamma", "zeros": zm.Hurdle()}
    models = {
        "Rain, 100 rows": zm.Model("precipitation ~ wind", rain.head(100)),
        "Rain": zm.Model(RAIN, rain),
        "Rain, hurdle Gamma": zm.Model(RAIN, rain, **two_part),
        "RAND": zm.Model(RANDHIE, spending),
        "RAND, hurdle Gamma": zm.Model(RANDHIE, spending, **two_part),
        "RAND, a state": zm.Model(RANDHIE, spending, zeros=zm.GroupState(group="zper")),
    }
    yield heading("Fit", "`robust=False`", "Default", "Added", "Widened")
    for name, model in models.items():
        fits = [partial(model.fit, seed=1, progress=False, robust=r) for r in (False, "auto")]
        off, on = np.median([[_timed(fit)["seconds"] for fit in fits] for _ in range(3)], axis=0)
        widened = "yes" if fits[1]().robust else "no"
        yield row(name, f"{off:.2f} s", f"{on:.2f} s", f"{on / off - 1:.0%}", widened)


def survey(rows: int) -> pd.DataFrame:
    """Simulate a Tweedie under a group state, in groups of 5 rows."""
    rng = np.random.default_rng(rows)
    x, f, g = rng.normal(size=rows), rng.integers(6, size=rows), np.arange(rows) // 5
    y = zm.stats.tweedie(np.exp(0.4 * x + 0.1 * f), 2.5, 1.45).rvs(random_state=rng)
    y *= (rng.random(rows // 5) > 0.25)[g]
    return pd.DataFrame({"y": y, "x": x, "f": np.array(list("abcdef"))[f], "g": g})


def every_call(data: pd.DataFrame) -> dict[str, Callable[[], Any]]:
    """Return each public call on a fit of those data, by name."""

    def build(**more: Any) -> zm.Model:
        return zm.Model("y ~ x + f", data, zeros=zm.GroupState(group="g"), **more)

    model, path = build(), SCRATCH / "fit.nc"
    fit, other = (m.fit(seed=1, progress=False) for m in (model, zm.Model("y ~ x + f", data)))

    def fresh(fit: zm.Fit = fit) -> zm.Fit:
        return zm.Fit(fit.model, fit.idata)

    return {
        "screen": lambda: zm.screen(data["y"]),
        "Model": build,
        "prior_check": model.prior_check,
        "fit": lambda: model.fit(seed=1, progress=False),
        'fit(method="nuts")': lambda: model.fit(seed=1, progress=False, method="nuts"),
        "summary": fit.summary,
        "predict": fit.predict,
        'predict(what="y")': lambda: fit.predict(what="y"),
        "prob_all_zero": fit.prob_all_zero,
        "structural": fit.structural,
        "events": fit.events,
        "total": lambda: fit.total(by="f"),
        "evaluate": lambda: fit.evaluate(data),
        "effect": lambda: fit.effect("x"),
        "check": fit.check,
        "residuals": fit.residuals,
        "loo": lambda: fresh().loo(),
        'loo("g")': lambda: fresh().loo("g"),
        "kfold(5)": lambda: fit.kfold(5),
        "compare": lambda: zm.compare({"state": fresh(), "plain": fresh(other)}),
        "save": lambda: fit.save(path),
        "load": lambda: zm.load(path),
        "report": lambda: (fit.report(SCRATCH / "fit.html"), plt.close("all")),
    }


def every_feature() -> Iterator[str]:
    """Time each public call, for a Tweedie under a group state on simulated rows."""
    warnings.simplefilter("ignore", zm.PriorWarning)
    sizes = (500, 20_000)
    small, large = (every_call(survey(rows)) for rows in sizes)
    yield heading("Call", *(f"{rows:,} rows" for rows in sizes))
    for name in small:
        yield row(f"`{name}`", *(f"{_timed(own[name])['seconds']:.2f} s" for own in (small, large)))
