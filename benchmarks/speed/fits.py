"""Whole fits of the data that ship, against glmmTMB, PyMC, cplm and Bambi."""

import subprocess
import sys
import timeit
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pymc as pm
from scipy.special import expit
from threadpoolctl import threadpool_limits

import zeromass as zm
from benchmarks.speed.harness import (
    RAIN,
    RANDHIE,
    SCRATCH,
    VERSUS,
    Result,
    csv,
    heading,
    median,
    our_fit,
    python,
    row,
    rscript,
    run,
    seconds,
    versus,
)

_PATIENCE = 180
_SALAMANDERS = "count ~ spp + mined + (1 | site)"


def glmmtmb_fit(
    data: pd.DataFrame,
    formula: str,
    repeats: int,
    dispersion: str = "~ 1",
    zeros: str = "~ 0",
    family: str = "tweedie",
) -> Result | None:
    """Return the median of glmmTMB's fits."""
    arguments = csv(data), formula, dispersion, zeros, family
    return median(lambda _: run(rscript("r"), "peers/glmmtmb.R", *arguments), repeats)


def _crossed(rows: int = 50_000) -> pd.DataFrame:
    """Simulate inflated counts in 1,000 groups that cross 200 others."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["a", "b", "c"])
    g, h = rng.integers(1000, size=rows), rng.integers(200, size=rows)
    effects = rng.normal(0, 0.5, 1000)[g] + rng.normal(0, 0.3, 200)[h]
    mu = np.exp(1 + data @ [0.5, -0.3, 0.2] + effects)
    kept = rng.random(rows) > expit(0.8 * data["a"] - 1)
    return data.assign(g=g, h=h, y=rng.negative_binomial(2, 2 / (2 + mu)) * kept)


def _hand_written_gradient(data: pd.DataFrame) -> Result:
    x = np.column_stack([np.ones(len(data)), data[RANDHIE.split()[2::2]]])
    with pm.Model() as model:
        mu = pm.math.exp(pm.Data("x", x) @ pm.Normal("beta", 0, 5, shape=8))
        zm.Tweedie(
            "y", mu, pm.LogNormal("phi", 0, 3), pm.Uniform("p", 1, 2), observed=data["meddol"]
        )
    function = model.logp_dlogp_function(ravel_inputs=True)
    function.set_extra_values({})
    near_mode = np.array([4.5, -0.04, -0.06, 0.65, 0.02, 0.013, 0.17, -0.55, 2.28, 1.02])
    with threadpool_limits(1):
        return {"seconds": min(timeit.repeat(lambda: function(near_mode), number=1, repeat=100))}


def glmmtmb() -> Iterator[str]:
    """Time our whole posterior against glmmTMB's point estimate."""
    data, grouped = zm.datasets.health_spending(), RANDHIE + " + (1 | zper)"
    yield VERSUS
    peer = glmmtmb_fit(data, RANDHIE, 1)
    yield versus(
        "Tweedie fit of `health_spending`", our_fit(data, 1, formula=RANDHIE), "glmmTMB", peer
    )
    ours = our_fit(data, 1, formula=grouped)
    yield versus(r"The same with `(1 \| zper)`", ours, "glmmTMB", glmmtmb_fit(data, grouped, 1))
    counts, crossed = _crossed(), "y ~ a + b + c + (1 | g) + (1 | h)"
    job = {"formula": crossed, "family": "negative_binomial", "zeros": ["Inflated", "~ a"]}
    yield versus(
        "Inflated negative binomial, 50,000 rows in two crossed groupings",
        our_fit(counts, 1, **job),
        "glmmTMB",
        glmmtmb_fit(counts, crossed, 1, "~ 1", "~ a", "nbinom2"),
    )
    yield versus(
        "Value and gradient of the first, written by hand in PyMC",
        _hand_written_gradient(data),
        "glmmTMB",
        peer and peer | {"seconds": peer["gradient_seconds"]},
        lambda result: f"{1e3 * result['seconds']:.3g} ms",
    )


def series() -> Iterator[str]:
    """Compare effective draws a second with those of other Bayesian Tweedies."""
    yield VERSUS
    for name, formula in (("rainfall", RAIN), ("health_spending", RANDHIE)):
        data, work = getattr(zm.datasets, name)(), f"Tweedie of `{name}`"
        ours = our_fit(data, formula=formula)
        for options in ({"draws": 2, "tune": 2}, {}):  # The first fills its caches.
            job = {"formula": formula, "options": options}
            peer = run(sys.executable, "peers/pymc_series.py", csv(data), job)
        yield versus(work, ours, "60 terms in PyMC", peer)
        try:
            peer = run(rscript("r-tweedie"), "peers/bcplm.R", csv(data), formula, timeout=_PATIENCE)
            yield versus(work, ours, "`bcplm` of cplm", peer)
        except subprocess.TimeoutExpired:
            yield row(work, seconds(ours), f"`bcplm` of cplm: stopped after {_PATIENCE} s", "")


def _simulated_counts() -> pd.DataFrame:
    rng = np.random.default_rng(0)
    made = pd.DataFrame(rng.normal(size=(5000, 3)), columns=["a", "b", "c"])
    made["g"] = [f"g{level}" for level in rng.integers(200, size=5000)]
    mu = np.exp(1 + 0.5 * made["a"] - 0.3 * made["b"] + 0.2 * made["c"])
    kept = rng.random(5000) > expit(-0.5 + 0.8 * made["a"])
    effects = np.exp(rng.normal(0, 0.6, 200))[pd.factorize(made["g"])[0]]
    return made.assign(y=rng.negative_binomial(2, 2 / (2 + mu)) * kept, n=rng.poisson(mu * effects))


def _bambi_job(formula: str, zero: str | None, family: str) -> Result:
    return {
        "formula": formula,
        "zero": zero,
        "family": family,
        "seed": 1,
        "draws": 1000,
        "options": {},
    }


def bambi() -> Iterator[str]:
    """Compare effective draws a second with Bambi's, for the whole call."""
    made, counts = _simulated_counts(), zm.datasets.salamanders()
    inflated = "negative_binomial", "Inflated", "zero_inflated_negativebinomial"
    cases = {
        "Inflated negative binomial of `salamanders`, with site effects": (
            counts,
            _SALAMANDERS,
            "~ mined",
            *inflated,
        ),
        "Inflated negative binomial, 5,000 simulated rows": (
            made,
            "y ~ a + b + c",
            "~ a",
            *inflated,
        ),
        "Hurdle Poisson, the same rows": (
            made,
            "y ~ a + b + c",
            "~ a",
            "poisson",
            "Hurdle",
            "hurdle_poisson",
        ),
        "Poisson with 200 group effects, the same rows": (
            made,
            "n ~ a + b + c + (1 | g)",
            None,
            "poisson",
            None,
            "poisson",
        ),
        "Hurdle Gamma of `health_spending`": (
            zm.datasets.health_spending(),
            RANDHIE,
            RANDHIE[7:],
            "gamma",
            "Hurdle",
            "hurdle_gamma",
        ),
    }
    yield VERSUS
    for work, (data, formula, zero, family, mechanism, their_family) in cases.items():
        zeros = {"zeros": [mechanism, zero]} if mechanism else {}
        ours = our_fit(data, formula=formula, family=family, **zeros)
        for size in ({"draws": 4, "options": {"tune": 4}}, {}):  # The first fills its caches.
            job = _bambi_job(formula, zero, their_family) | size
            peer = run(python("bambi"), "peers/bambi_fit.py", csv(data), job)
        yield versus(work, ours, "Bambi", peer)


def start_up() -> Iterator[str]:
    """Time a whole process that imports, reads the salamanders and fits them."""
    path, caches = csv(zm.datasets.salamanders()), {}
    for side in ("ours", "theirs"):
        folder = SCRATCH / side
        caches[side] = {
            "NUMBA_CACHE_DIR": f"{folder}/numba",
            "PYTENSOR_FLAGS": f"base_compiledir={folder}",
        }
    job = {"formula": _SALAMANDERS, "family": "negative_binomial", "zeros": ["Inflated", "~ mined"]}
    their_job = _bambi_job(_SALAMANDERS, "~ mined", "zero_inflated_negativebinomial")
    yield VERSUS
    for state in ("empty", "warm"):
        results = (
            run(
                sys.executable,
                "timed_fit.py",
                path,
                job | {"fit": {"seed": 1}},
                environment=caches["ours"],
            ),
            run(
                python("bambi"), "peers/bambi_fit.py", path, their_job, environment=caches["theirs"]
            ),
        )
        ours, peer = (r and {"seconds": r["process"], "version": r.get("version")} for r in results)
        yield versus(
            f"New process to a fit of `salamanders`, caches {state}", ours or {}, "Bambi", peer
        )


def recording() -> Iterator[str]:
    """Time fits of 5,000 rows with a detection limit or rounding, against the same without."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=5000)
    y = zm.stats.tweedie(np.exp(0.3 * x), 1.04, 1.6).rvs(random_state=rng)
    limit = float(np.quantile(y, 0.33))
    data = pd.DataFrame({"x": x, "y": np.where(y < limit, 0, y), "rounded": y.round(1)})
    yield heading("Fit", "With", "Without", "Cost")
    for family in ("tweedie", "gamma", "lognormal"):
        job = {"formula": "y ~ x", "family": family}
        recorded: dict[str, Result] = {"detection limit": {"detection_limit": limit}}
        if family == "tweedie":
            recorded["rounding"] = {"formula": "rounded ~ x", "resolution": 0.1}
        else:
            job["zeros"] = ["Hurdle", "~ 1"]
        plain = our_fit(data, 1, **job)["seconds"]
        for label, more in recorded.items():
            time = our_fit(data, 1, **job | more)["seconds"]
            yield row(
                f"{family.title()}, {label}",
                f"{time:.1f} s",
                f"{plain:.1f} s",
                f"{time / plain:.1f}×",
            )
