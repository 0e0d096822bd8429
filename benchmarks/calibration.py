"""Simulation-based calibration: true parameters must rank uniformly among their posterior draws."""

import argparse
import sys
import warnings
from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import xarray as xr
from matplotlib.figure import Figure
from pytensor.tensor import TensorVariable
from scipy import optimize, special, stats

import zeromass as zm
from benchmarks.workers import add_worker_options, workers

GROUPS, SIZE = 20, 5
G = np.repeat(np.arange(GROUPS), SIZE)
X = np.tile(np.linspace(-1, 1, SIZE), GROUPS)
Z = np.linspace(-1, 1, GROUPS)
COUNTS = np.arange(300)
VISIT = np.tile(np.arange(SIZE), GROUPS)
# Distinct places on a grid, and days with gaps.
EAST, NORTH = np.divmod(np.random.default_rng(0).permutation(900)[: len(G)], 30)
DAY = np.arange(len(G)) * 5 // 4
COLUMNS = {"x": X, "z": Z[G], "g": G, "visit": VISIT, "east": EAST, "north": NORTH, "day": DAY}
FIELD, SERIES = "mean_gp(east, north)", "mean_ar1(day)"
LABELS = {
    f"{FIELD}_effect": [f"{x:.1f}, {y:.1f}" for x, y in zip(EAST, NORTH, strict=True)],
    f"{SERIES}_effect": DAY,
}

CHAINS, KEPT = 2, 100
THINNINGS = (10, 40)
MOST_REFUSALS = 20
FALSE_ALARMS = 0.05
# Under calibration a rank is uniform on 0 to KEPT. This is its CDF, short of the final 1.
UNIFORM = np.arange(1, KEPT + 1) / (KEPT + 1)

Values = Mapping[str, Any]


@dataclass(frozen=True)
class Saddlepoint(zm.families.Tweedie):
    """A Tweedie that is wrong on purpose: the saddlepoint approximation is its density."""

    def log_density(self, y: TensorVariable, parameters: zm.families.Parameters) -> TensorVariable:
        """Return the approximation, which is good only where events are many."""
        p, log_mu, log_y = parameters.extra["p"], parameters.location, pt.log(y)
        half_deviance = (
            pt.exp((2 - p) * log_y) / ((1 - p) * (2 - p))
            - y * pt.exp((1 - p) * log_mu) / (1 - p)
            + pt.exp((2 - p) * log_mu) / (2 - p)
        )
        log_variance = parameters.log_dispersion + p * log_y
        return (
            -half_deviance * pt.exp(-parameters.log_dispersion)
            - (np.log(2 * np.pi) + log_variance) / 2
        )

    def total(self, positives: Any) -> None:
        """Decline the fast sum, which is of the exact density."""


@dataclass(frozen=True)
class Case:
    """A model, and the process that makes its data.

    Attributes
    ----------
    stream
        Its part of each seed. Cases that share one are fitted to the same data.
    family
        The distribution that is simulated, and that is fitted unless ``arguments`` names another.
    priors
        For every parameter, the name of a distribution and its arguments.
    arguments
        Those of ``zm.Model``.
    sound
        Whether it should be calibrated.
    """

    stream: int
    family: str
    priors: Mapping[str, tuple[Any, ...]]
    arguments: Mapping[str, Any] = field(default_factory=dict)
    sound: bool = True


MEAN = {"mean_coef[Intercept]": ("Normal", 0.5, 0.5), "mean_coef[x]": ("Normal", 0, 0.5)}
COUNT = MEAN | {"mean_coef[Intercept]": ("Normal", 1.5, 0.5)}
ZERO = {"zero_coef[Intercept]": ("Normal", -0.5, 0.6), "zero_coef[x]": ("Normal", 0, 0.5)}
STATE = {"state_coef[Intercept]": ("Normal", -1, 0.6), "state_coef[z]": ("Normal", 0, 0.5)}
CHANGES = {"stay_coef[Intercept]": ("Normal", 1, 0.6), "enter_coef[Intercept]": ("Normal", -1, 0.6)}
POWER = {"phi": ("LogNormal", 0.7, 0.4), "p": ("Uniform", 1.1, 1.9)}
PRECISION, TRIALS = {"phi": ("LogNormal", 1.5, 0.4)}, 8
OUT_OF = {"trials": TRIALS}
SHAPE = {"shape": ("LogNormal", 0.7, 0.5)}

TWEEDIE = Case(0, "tweedie", MEAN | POWER)
CASES = {
    "Tweedie": TWEEDIE,
    "Hurdle Gamma": Case(1, "gamma", MEAN | SHAPE | ZERO, {"zeros": zm.Hurdle("~ x")}),
    "Inflated negative binomial": Case(
        2, "negative_binomial", COUNT | SHAPE | ZERO, {"zeros": zm.Inflated("~ x")}
    ),
    "Poisson, group propensity": Case(
        3,
        "poisson",
        COUNT | ZERO | {"zero_g_sd": ("HalfNormal", 1.0)},
        {"zeros": zm.Inflated("~ x + (1 | g)")},
    ),
    "Tweedie, state and intercept": Case(
        4,
        "tweedie",
        MEAN | POWER | STATE | {"mean_g_sd": ("HalfNormal", 0.5)},
        {"formula": "y ~ x + (1 | g)", "zeros": zm.GroupState("~ z", group="g")},
    ),
    "Tweedie, field": Case(
        5,
        "tweedie",
        MEAN
        | POWER
        | {f"{FIELD}_sd": ("HalfNormal", 1), f"{FIELD}_range": ("LogNormal", 2.2, 0.4)},
        {"formula": "y ~ x + gp(east, north)"},
    ),
    "Poisson, series": Case(
        6,
        "poisson",
        MEAN | {f"{SERIES}_sd": ("HalfNormal", 1), f"{SERIES}_rho": ("Uniform", -0.5, 0.95)},
        {"formula": "y ~ x + ar1(day)"},
    ),
    "Poisson, Markov state": Case(
        7,
        "poisson",
        MEAN | STATE | CHANGES,
        {"zeros": zm.MarkovState("~ z", group="g", time="visit")},
    ),
    "Poisson, intercept": Case(
        8,
        "poisson",
        COUNT | {"mean_g_sd": ("LogNormal", -0.7, 0.2)},
        {"formula": "y ~ x + (1 | g)"},
    ),
    "Negative binomial 1": Case(9, "negative_binomial_1", MEAN | {"phi": ("LogNormal", 0, 0.5)}),
    "COM-Poisson": Case(10, "com_poisson", MEAN | {"nu": ("LogNormal", 0, 0.5)}),
    "Inflated binomial": Case(11, "binomial", MEAN | ZERO, {"zeros": zm.Inflated("~ x")} | OUT_OF),
    "Beta-binomial": Case(12, "beta_binomial", MEAN | PRECISION, OUT_OF),
    "Hurdle Beta, limit": Case(
        13, "beta", MEAN | PRECISION | ZERO, {"zeros": zm.Hurdle("~ x"), "upper_limit": 0.95}
    ),
    "Hurdle generalised Gamma": Case(
        14,
        "generalized_gamma",
        MEAN | ZERO | {"sigma": ("LogNormal", -0.3, 0.3), "tail": ("Uniform", -0.45, 1)},
        {"zeros": zm.Hurdle("~ x")},
    ),
    "Saddlepoint Tweedie (broken)": replace(
        TWEEDIE, arguments={"family": Saddlepoint()}, sound=False
    ),
}


def draw_parameters(case: Case, rng: np.random.Generator) -> dict[str, Any]:
    """Draw from the priors, with NumPy alone."""
    samplers = {
        "Normal": rng.normal,
        "LogNormal": rng.lognormal,
        "Uniform": rng.uniform,
        "HalfNormal": lambda sigma: abs(rng.normal(0, sigma)),
    }
    truth = {name: samplers[kind](*given) for name, (kind, *given) in case.priors.items()}
    for part in ("mean", "zero"):
        if f"{part}_g_sd" in truth:
            truth[f"{part}_g_effect"] = rng.normal(0, truth[f"{part}_g_sd"], GROUPS)
    for term in (own for own in (FIELD, SERIES) if f"{own}_sd" in truth):
        if term == FIELD:
            distances = np.hypot(EAST[:, None] - EAST, NORTH[:, None] - NORTH)
            scaled = np.maximum(distances * np.sqrt(8) / truth[f"{term}_range"], 1e-12)
            correlation = scaled * special.k1(scaled)
        else:
            correlation = truth[f"{term}_rho"] ** np.abs(DAY[:, None] - DAY)
        normals = np.linalg.cholesky(correlation) @ rng.normal(size=len(G))
        truth[f"{term}_effect"] = truth[f"{term}_sd"] * normals
    return truth


def _exp_predictor(values: Values, part: str) -> np.ndarray:
    """Return the mean or the odds of a zero for each row, and those of a state for each group."""
    if f"{part}_coef[Intercept]" not in values:
        return np.zeros(GROUPS if part == "state" else len(G))
    name, column = ("z", Z) if part == "state" else ("x", X)
    predictor = values[f"{part}_coef[Intercept]"] + values[f"{part}_coef[{name}]"] * column
    if f"{part}_g_effect" in values:
        predictor = predictor + values[f"{part}_g_effect"][G]
    if part == "mean":
        predictor = predictor + sum(values[name] for name in LABELS if name in values)
    return np.exp(predictor)


def _com_poisson(mu: float, nu: float) -> np.ndarray:
    def masses(theta: float) -> np.ndarray:
        return special.softmax(theta * COUNTS - nu * special.gammaln(COUNTS + 1))

    return masses(optimize.brentq(lambda theta: masses(theta) @ COUNTS - mu, -20, 40))


def draw_response(family: str, truth: Values, rng: np.random.Generator) -> np.ndarray:
    """Draw y given the parameters, with NumPy alone."""
    mu, row_odds, state_odds = (_exp_predictor(truth, part) for part in ("mean", "zero", "state"))
    if family == "tweedie":
        phi, p = truth["phi"], truth["p"]
        row = np.repeat(np.arange(len(G)), rng.poisson(mu ** (2 - p) / (phi * (2 - p))))
        events = rng.gamma((2 - p) / (p - 1), phi * (p - 1) * mu[row] ** (p - 1))
        y = np.bincount(row, events, len(G))
    elif family == "poisson":
        y = rng.poisson(mu)
    elif family == "negative_binomial_1":
        y = rng.negative_binomial(mu / truth["phi"], 1 / (1 + truth["phi"]))
    elif family == "com_poisson":
        y = np.array([rng.choice(len(COUNTS), p=_com_poisson(own, truth["nu"])) for own in mu])
    elif family == "binomial":
        y = rng.binomial(TRIALS, mu / (1 + mu))
    elif family in ("beta", "beta_binomial"):
        y = rng.beta(truth["phi"] * mu / (1 + mu), truth["phi"] / (1 + mu))
        y = np.minimum(y, 0.95) if family == "beta" else rng.binomial(TRIALS, y)
    elif family == "generalized_gamma":
        shape, power = (truth["sigma"] / truth["tail"]) ** 2, truth["sigma"] ** 2 / truth["tail"]
        log_mean = special.gammaln(shape + power) - special.gammaln(shape)
        y = mu * np.exp(power * np.log(rng.gamma(shape, size=len(G))) - log_mean)
    else:
        y = rng.gamma(truth["shape"], mu / truth["shape"])
        y = rng.poisson(y) if family == "negative_binomial" else y
    row_on, group_on = (rng.random(len(odds)) < 1 / (1 + odds) for odds in (row_odds, state_odds))
    if "stay_coef[Intercept]" not in truth:
        return y * row_on * group_on[G]
    stay, enter = (special.expit(truth[f"{part}_coef[Intercept]"]) for part in ("stay", "enter"))
    path = [group_on]
    while len(path) < SIZE:
        path.append(rng.random(GROUPS) >= np.where(path[-1], enter, stay))
    return y * row_on * np.ravel(path, order="F")


def quantities(values: Values, y: np.ndarray) -> dict[str, float]:
    """Return what is ranked: every parameter, one effect of each term, and a score of fit."""
    ranked = {name: value for name, value in values.items() if np.ndim(value) == 0}
    ranked |= {f"{name}[0]": value[0] for name, value in values.items() if np.ndim(value)}
    mu, row_odds, state_odds = (_exp_predictor(values, part) for part in ("mean", "zero", "state"))
    mean = mu / (1 + row_odds) / (1 + state_odds[G])
    # Parameters alone would rank uniformly even if the posterior were the prior.
    return ranked | {"score": np.sum(y * np.log(mean) - mean)}


def _thinned(posterior: xr.DataTree, truth: Values, thinning: int) -> list[dict[str, Any]]:
    """Return the kept draws, each in the form of the truth."""
    columns = {}
    for name, value in truth.items():
        variable, _, label = name.removesuffix("]").partition("[")
        draws = posterior[variable].isel(draw=slice(thinning - 1, None, thinning))
        if label:
            draws = draws.sel({draws.dims[-1]: label})
        elif name in LABELS:
            draws = draws.sel({draws.dims[-1]: LABELS[name]})
        elif np.ndim(value):
            draws = draws.sortby(draws["g"].astype(int))
        columns[name] = draws.to_numpy().reshape(KEPT, *np.shape(value))
    return [{name: column[at] for name, column in columns.items()} for at in range(KEPT)]


def replicate(name: str, index: int) -> tuple[dict[str, int], dict[str, int]]:
    """Return one replicate's rank of each quantity, and counts of what went amiss."""
    for category in (zm.FitWarning, zm.PriorWarning):  # The table counts these.
        warnings.simplefilter("ignore", category)
    case = CASES[name]
    rng = np.random.default_rng([case.stream, index])
    priors = {key: getattr(zm.priors, kind)(*given) for key, (kind, *given) in case.priors.items()}
    arguments = {"formula": "y ~ x", "family": case.family, "priors": priors, **case.arguments}
    # A refusal depends on the data alone, so drawing afresh leaves every posterior as it is.
    for refused in range(MOST_REFUSALS + 1):
        truth = draw_parameters(case, rng)
        y = draw_response(case.family, truth, rng)
        try:
            model = zm.Model(data={"y": y, **COLUMNS}, **arguments)
            break
        except zm.ZeromassError:
            if refused == MOST_REFUSALS:
                raise
    if (model.priors["source"] == "default").any():
        raise ValueError(f"{name} has a default prior, which depends on the data:\n{model.priors}")
    for thinning in THINNINGS:
        fit = model.fit(KEPT * thinning // CHAINS, CHAINS, seed=rng, progress=False, cores=1)
        if fit.diagnostics.ess_bulk >= KEPT:
            break
    # A fit that warns is kept: dropping it would hide the cases that are hardest to sample.
    reported = fit.idata["robust_posterior" if fit.robust else "posterior"]
    draws = pd.DataFrame(quantities(d, y) for d in _thinned(reported, truth, thinning))
    ranks = (draws < pd.Series(quantities(truth, y))).sum()
    return ranks.to_dict(), {
        "Refused": refused,
        "By proposals": int(fit.diagnostics.method == "laplace"),
        "Widened": int(fit.robust is not None),
        "Run longer": int(thinning > THINNINGS[0]),
        "FitWarning": int(not fit.diagnostics.ok),
        "Diverged": int(fit.diagnostics.divergences > 0),
        "PriorWarning": int(bool(fit.diagnostics.undetermined)),
    }


def study(
    executor: Executor, replicates: int, names: list[str]
) -> dict[str, tuple[pd.DataFrame, pd.Series]]:
    """Return each case's ranks, a row for each replicate, and its counts of what went amiss."""
    futures = {
        name: [executor.submit(replicate, name, index) for index in range(replicates)]
        for name in names
    }
    results = {}
    for name, pending in futures.items():
        ranks, counts = zip(*(future.result() for future in pending), strict=True)
        results[name] = pd.DataFrame(ranks), pd.DataFrame(counts).sum()
    return results


def cumulative(ranks: Any) -> np.ndarray:
    """Count the ranks, along the last axis, that are at most 0, 1, ..., KEPT - 1."""
    return (np.asarray(ranks)[..., None] <= np.arange(KEPT)).sum(axis=-2)


def _tails(counts: np.ndarray, replicates: int) -> np.ndarray:
    """Return the smaller binomial tail of each cumulative count, were the ranks uniform."""
    count = stats.binom(replicates, UNIFORM)
    return np.minimum(count.cdf(counts), count.sf(counts - 1))


@dataclass(frozen=True)
class Band:
    """Limits on the cumulative counts of ranks: those whose tails are both at least ``tail``."""

    lower: np.ndarray
    upper: np.ndarray
    tail: float

    @classmethod
    def simultaneous(cls, replicates: int, tests: int, level: float = FALSE_ALARMS) -> Band:
        """Return the narrowest band that any of ``tests`` uniform sets leaves at most this often.

        The step across tests is Bonferroni's, which holds however they depend on each other.
        """
        counts = np.arange(replicates + 1)
        tails = _tails(counts[:, None], replicates)
        # Uniform ranks fill their bins as independent Poisson counts do, given the total.
        step = stats.poisson.pmf(counts, replicates / (KEPT + 1))

        def leaves(tail: float) -> float:
            paths = step
            for allowed in (tails >= tail).T:
                paths = np.convolve(paths * allowed, step)[: replicates + 1]
            return 1 - paths[-1] / stats.poisson.pmf(replicates, replicates)

        safe, unsafe = level / tests / (2 * KEPT), 0.5
        for _ in range(30):
            middle = np.sqrt(safe * unsafe)
            safe, unsafe = (middle, unsafe) if leaves(middle) <= level / tests else (safe, middle)
        allowed = tails >= safe
        return cls(allowed.argmax(axis=0), replicates - allowed[::-1].argmax(axis=0), safe)

    def holds(self, ranks: Any) -> np.ndarray:
        """Return whether each set of ranks, along the last axis, stays inside."""
        counts = cumulative(ranks)
        return ((self.lower <= counts) & (counts <= self.upper)).all(axis=-1)


def table(results: Mapping[str, tuple[pd.DataFrame, pd.Series]], band: Band) -> str:
    """Return the results in Markdown."""
    rows = []
    for name, (ranks, counts) in results.items():
        tails = _tails(cumulative(ranks.T), len(ranks)).min(axis=-1)
        outside = ", ".join(f"`{column}`" for column in ranks.columns[~band.holds(ranks.T)])
        worst = f"{tails.min():.2g}, `{ranks.columns[tails.argmin()]}`"
        rows.append([name, ranks.shape[1], outside or "none", worst, *counts])
    header = ["Model", "Quantities", "Outside the band", "Smallest tail", *counts.index]
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def figure(results: Mapping[str, tuple[pd.DataFrame, pd.Series]], band: Band) -> Figure:
    """Draw each quantity's ECDF minus the uniform one, with the band."""
    drawing = Figure(figsize=(12, 3 * -(-len(results) // 3)), layout="constrained")
    panels = drawing.subplots(-(-len(results) // 3), 3, sharex=True).flat
    for axes, (name, (ranks, _)) in zip(panels, results.items(), strict=False):
        limits = (limit / len(ranks) - UNIFORM for limit in (band.lower, band.upper))
        axes.fill_between(UNIFORM, *limits, color="0.88", linewidth=0)
        for column, values in ranks.items():
            width = 1 if band.holds(values) else 2.5
            axes.plot(UNIFORM, cumulative(values) / len(ranks) - UNIFORM, lw=width, label=column)
        axes.set_title(name)
        axes.legend(
            loc="upper center", bbox_to_anchor=(0.5, -0.08), ncols=2, fontsize=8, frameon=False
        )
    for spare in drawing.axes[len(results) :]:
        spare.remove()
    drawing.supxlabel("Fractional rank of the true value. Thick lines leave the band.")
    drawing.supylabel("ECDF minus uniform")
    return drawing


def main() -> None:
    """Run the study, and fail unless the sound models pass and the broken one does not."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=300, help="data sets for each model")
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    add_worker_options(parser)
    parser.add_argument("--figure", type=Path, default=Path("output/calibration.png"))
    options = parser.parse_args()
    if options.replicates < 1 or (options.workers is not None and options.workers < 1):
        parser.error("--replicates and --workers must be at least 1.")
    options.figure.parent.mkdir(parents=True, exist_ok=True)
    with workers(options) as executor:
        results = study(executor, options.replicates, options.only)
    tests = sum(ranks.shape[1] for name, (ranks, _) in results.items() if CASES[name].sound)
    band = Band.simultaneous(options.replicates, tests)
    print(table(results, band))
    print(
        f"\nEach model has {options.replicates} replicates. The band is simultaneous at "
        f"{1 - FALSE_ALARMS:.0%} over the {tests} quantities of the sound models, and a tail "
        f"below {band.tail:.2g} leaves it."
    )
    figure(results, band).savefig(options.figure, dpi=110)
    unmet = [
        f"{name} is not calibrated." if CASES[name].sound else f"{name} was not caught."
        for name, (ranks, _) in results.items()
        if band.holds(ranks.T).all() != CASES[name].sound
    ]
    if unmet:
        sys.exit("\n".join(unmet))


if __name__ == "__main__":
    main()
