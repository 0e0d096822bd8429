"""Move draws linearly to the sandwich's covariance (Shaby 2014), and keep their means."""

from dataclasses import replace

import numpy as np

from zeromass.design.rows import blocks
from zeromass.inference.posterior import Draws
from zeromass.inference.robust.result import estimates, keep_means
from zeromass.inference.robust.sandwich import Sandwich
from zeromass.priors.distributions import POSITIVE

_TOTAL_DRAWS, _TOTAL_ROWS, _CACHED_VALUES = 200, 20_000, 100_000

type _Values = dict[str, np.ndarray]


def _clipped(
    matrix: np.ndarray, other: np.ndarray, least: float = 1, most: float = np.inf
) -> tuple[np.ndarray, np.ndarray]:
    """Return a covariance within these multiples of another in every direction, and the map."""
    root = np.linalg.cholesky(other)
    inverse = np.linalg.inv(root)
    ratios, axes = np.linalg.eigh(inverse @ matrix @ inverse.T)
    stretched = root @ axes * np.sqrt(np.clip(ratios, least, most))
    return stretched @ stretched.T, stretched @ axes.T @ inverse


def _stretch(sandwich: Sandwich, clusters: list[np.ndarray]) -> np.ndarray:
    """Return the map to the widest of the model's covariance, the rows' and the clusters'."""
    claimed = sandwich.claimed
    wide = _clipped(claimed + sandwich.of_rows(True) - sandwich.expected_of_rows, claimed)[0]
    for codes in clusters:
        influences, expected = sandwich.of_clusters(codes, jackknife=True)
        wide = _clipped(claimed + (influences.mT @ influences).mean(axis=0) - expected, wide)[0]
    # However little the data are worth, they leave no more doubt than the prior had.
    return _clipped(_clipped(wide, np.linalg.inv(sandwich.prior), 0, 1)[0], claimed)[1]


def widened(sandwich: Sandwich, clusters: list[np.ndarray], excess: float) -> _Values:
    """Return every variable's wide draws. ``excess`` is as in ``Sandwich.effect_factors``."""
    own, draws = sandwich.coefficients, sandwich.coefficients.draws
    before = np.linalg.solve(own.to_raw, (own.raw - own.raw.mean(axis=0)).T).T
    after = before @ _stretch(sandwich, clusters).T
    raw, bounds = own.raw + (after - before) @ own.to_raw.T, own.bounds
    limited = np.isfinite(bounds).any(axis=0)
    within = np.clip(raw[:, limited], *bounds[:, limited])
    raw[:, limited] = keep_means(within, own.raw[:, limited], bounds[:, limited])
    values = {name: array.copy() for name, array in draws.values.items()} | own.variables(raw)
    both = np.hstack([before, after])
    if "dispersion" in draws.spec.design.parts and (name := draws.spec.constant_name("dispersion")):
        natural = np.exp(draws.spec.parameters["dispersion"].sign * values["dispersion_coef"][:, 0])
        values[name] = keep_means(natural, values[name], POSITIVE)
    factors = sandwich.effect_factors(excess)
    for component, span in sandwich.effects.spans.items():
        # What the coefficients explain of an effect follows them, and the rest is stretched.
        effects, shifts = component.draws(values, "effect"), sandwich.shifts[span].T
        growth, slopes = factors[span] - 1, np.vstack([factors[span] * shifts, -shifts])
        means = effects.mean(axis=0)
        for block in blocks(len(effects), len(means), _CACHED_VALUES):
            effects[block] += growth * (effects[block] - means) + both[block] @ slopes
    return values


def keep_total(own: Draws, values: _Values, again: list[str]) -> None:
    """Move the level of a mean that was estimated again, to the fitted total of the first draws."""
    spec = own.spec
    rows = spec.rows.take(np.unique(np.linspace(0, len(spec.rows) - 1, _TOTAL_ROWS).astype(int)))
    both = own, estimates(own, replace(own, values=values), again)
    thinned = (draws.thin(_TOTAL_DRAWS) for draws in both)
    old, new = ((few.evaluate("mean", few.inputs(rows)) @ rows.repeats).mean() for few in thinned)
    if "mean_coef" in values:
        values["mean_coef"] += np.log(old / new) * spec.design.parts["mean"].scaling.intercepts
