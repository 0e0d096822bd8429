"""Set LOO on the salamanders against refits that use none of its integrals.

Each refit drops the unit's rows. Its score is a plain Monte Carlo average of SciPy's
probabilities, with the effects of held-out groups drawn from their fitted distribution.
"""

import argparse
import warnings
from collections.abc import Iterator
from concurrent.futures import Executor
from itertools import product

import numpy as np
import pandas as pd
from scipy import special, stats

import zeromass as zm
from benchmarks.workers import add_worker_options, workers

MECHANISMS = {
    "hurdle": zm.Hurdle("~ mined"),
    "rows": zm.Inflated("~ mined"),
    "state": zm.GroupState("~ mined", group="site_spp"),
    "propensity": zm.Inflated("~ mined + (1 | site_spp)"),
}
# By the grouping with effects. A site_spp has 4 rows, and a spp has 92 of which few are distinct.
FORMULAS = {
    "site_spp": "count ~ spp + mined + (1 | site_spp)",
    "spp": "count ~ mined + (1 | spp)",
}
_UNITS, _FRESH_EFFECTS = 16, 40
# The default priors follow the data's scales, so a refit would change them slightly.
_PRIORS = {"mean_coef": zm.priors.Normal(0, 2.5), "shape": zm.priors.LogNormal(0, 1)}


def _model(mechanism: str, effects: str, data: pd.DataFrame) -> zm.Model:
    zeros = MECHANISMS[mechanism]
    priors = _PRIORS | {f"{zeros.part}_coef": zm.priors.Normal(0, 1.5)}
    return zm.Model(
        FORMULAS[effects],
        data,
        family="negative_binomial",
        zeros=zeros,
        priors=priors,
    )


def _refit_score(
    mechanism: str, effects: str, data: pd.DataFrame, held: np.ndarray
) -> tuple[float, float]:
    """Return log p(held rows | the others) and its Monte Carlo error."""
    posterior = (
        _model(mechanism, effects, data[~held])
        .fit(seed=2, progress=False, cores=1, retry=False)
        .idata["posterior"]
    )
    first, rng = data[held].iloc[0], np.random.default_rng(0)
    group = data[data["site_spp"] == first["site_spp"]]
    y, is_held, labels = (
        group["count"].to_numpy(),
        held[group.index],
        ["Intercept", f"spp[T.{first['spp']}]", f"mined[T.{first['mined']}]"],
    )

    def predictor(part: str) -> np.ndarray:
        """Return it by (chain, draw, fresh effect, row)."""
        coefficients = posterior[f"{part}_coef"]
        value = coefficients.to_numpy() @ np.isin(coefficients[f"{part}_term"], labels)
        grouping = effects if part == "mean" else "site_spp"
        if f"{part}_{grouping}_sd" not in posterior:
            return value[..., None, None]
        if is_held.all():
            effect = posterior[f"{part}_{grouping}_sd"].to_numpy() * rng.normal(
                size=(*value.shape, _FRESH_EFFECTS)
            )
        else:
            effect = (
                posterior[f"{part}_{grouping}_effect"].sel({grouping: first[grouping]}).to_numpy()
            )
        return (value[..., None] + effect)[..., None]

    shape = posterior["shape"].to_numpy()[..., None, None]
    base = stats.nbinom(shape, shape / (shape + np.exp(predictor("mean"))))
    pi = special.expit(predictor(MECHANISMS[mechanism].part))
    if mechanism == "state":
        rest, whole = (
            pi[..., 0] * (y[rows] == 0).all() + (1 - pi[..., 0]) * base.pmf(y[rows]).prod(axis=-1)
            for rows in (~is_held, slice(None))
        )
        chances = whole / rest
    else:
        mass = base.pmf(y[is_held]) * (
            (y[is_held] > 0) / base.sf(0) if mechanism == "hurdle" else 1
        )
        chances = (pi * (y[is_held] == 0) + (1 - pi) * mass).prod(axis=-1)
    batches = chances.mean(axis=-1).reshape(20, -1).mean(axis=1)
    return np.log(batches.mean()), batches.std(ddof=1) / np.sqrt(20) / batches.mean()


def compare_with_refits(mechanism: str, effects: str, leave_out: str | None) -> str:
    """Return a line of the table."""
    warnings.simplefilter("ignore")
    data = zm.datasets.salamanders()
    fit = _model(mechanism, effects, data).fit(seed=1, progress=False, cores=1)
    lone = ((data["count"] > 0).groupby(data["site_spp"]).transform("sum") == 1) & (
        data["count"] > 0
    )
    loo, unit = (
        fit.loo(leave_out),
        data.index.to_series() if leave_out is None else data[leave_out],
    )
    scores, pareto_k = loo.elpd_i.to_series(), loo.pareto_k.to_series()
    largest_lone = unit[data["count"][lone].nlargest(5).index]
    chosen = [
        *loo.refitted[:3],
        *pareto_k.nlargest(6).index,
        *largest_lone,
        *scores.sample(_UNITS, random_state=0).index,
    ]
    chosen = list(dict.fromkeys(chosen))[:_UNITS]
    refits, noise = np.transpose(
        [_refit_score(mechanism, effects, data, (unit == label).to_numpy()) for label in chosen]
    )
    errors = np.abs(scores[chosen].to_numpy() - refits)
    beyond = np.maximum(errors - 2 * noise, 0)
    return (
        f"| {mechanism} | {effects} | {leave_out or 'rows'} | {len(loo.refitted)} | "
        f"{pareto_k.max():.2f} | {errors.mean():.3f} | {errors.max():.3f} | "
        f"{beyond.mean():.3f} | {beyond.max():.3f} |"
    )


def study(executor: Executor) -> Iterator[str]:
    """Return the table's line for each mechanism, grouping and unit."""
    layouts = ("site_spp", None), ("site_spp", "site_spp"), ("spp", None)
    cases = [(name, *layout) for name, layout in product(reversed(MECHANISMS), layouts)]
    return executor.map(compare_with_refits, *zip(*cases, strict=True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add_worker_options(parser)
    options = parser.parse_args()
    print(
        "| Mechanism | Effects of | Left out | Refitted by `loo` | Worst k | Mean error | Largest "
        "| Mean beyond noise | Largest beyond noise |"
    )
    print("|---" * 9 + "|")
    with workers(options) as executor:
        for line in study(executor):
            print(line, flush=True)
