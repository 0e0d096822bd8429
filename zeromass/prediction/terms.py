"""The posterior of latent terms, and the share of the variance that a fit explains."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from zeromass.design.evaluation import Vector
from zeromass.design.expressions import Expression
from zeromass.design.rows import Rows, blocks
from zeromass.inference.posterior import Draws
from zeromass.inference.robust.result import keep_means, with_spread
from zeromass.inference.summary import summarise
from zeromass.latent import Areas, LatentTerm, Smooth
from zeromass.latent.base import Profile
from zeromass.latent.components import Component
from zeromass.latent.tensor import Tensor
from zeromass.prediction.prediction import Prediction, Source
from zeromass.prediction.selection import Selection

_BUDGET, _FEWEST_DRAWS, _MOST_DRAWS = 20_000_000, 100, 1000

type Reported = tuple[Draws, Draws | None]


def summarise_term(
    reported: Reported, compute: Callable[[Draws], np.ndarray], index: pd.Index, prob: float
) -> pd.DataFrame:
    """Summarise values by (draw, item), with the spread of any wide draws."""

    def summary(values: np.ndarray) -> pd.DataFrame:
        return summarise(((at, values[:, at]) for at in blocks(*values.shape[::-1])), index, prob)

    own, *wide = (summary(compute(draws)) for draws in reported if draws)
    return with_spread(own, *wide) if wide else own


def group_effects(reported: Reported, prob: float) -> dict[str, pd.DataFrame]:
    """Summarise each level's effect, for each part, grouping and column, and each area's."""

    def of(own: Component, labels: pd.Index) -> pd.DataFrame:
        return summarise_term(
            reported, lambda draws: own.draws(draws.values, "effect"), labels, prob
        )

    areas = (term for term in reported[0].spec.sequential if isinstance(term, Areas))
    return {f"{t.part}: {t.name}": of(t.components[0], t.areas.labels) for t in areas} | {
        f"{own.part}: {own.label} by {term.name}": of(own, term.labels)
        for term in reported[0].spec.group_effects.values()
        for own in term.components
    }


def _forms(vector: Vector | None) -> tuple[str, ...]:
    """Return the meanings that a latent term's argument may have among the fixed terms."""
    codes = () if vector is None else (vector.code, f"I({vector.code})")
    return tuple(Expression.parse(code).meaning for code in codes)


def _smooth(reported: Reported, term: LatentTerm, profile: Profile, prob: float) -> pd.DataFrame:
    part, x = reported[0].spec.design.parts[term.part], profile.grid
    linear, line = np.zeros((len(x), len(part.labels))), _forms(profile.variable)
    # A surface's margin is its average over the other variable, and not its slice at 0.
    surfaces = (own for own in part.latent if isinstance(own, Tensor))
    pairs = (pair for own in surfaces for pair in zip((own.x, own.z), own.means, strict=True))
    means = {form: mean for vector, mean in pairs for form in _forms(vector)}
    for factors, span in part.fixed.spans.items():
        others = [own.meaning for own in factors if own.meaning not in line]
        if len(factors) == 1 and not others:
            linear[:, span] = x[:, None]
        elif len(factors) == 2 and len(others) == 1 and others[0] in _forms(profile.by):
            linear[:, span] = np.outer(x, profile.contrasts)
        elif len(factors) == 2 and len(others) == 1 and others[0] in means:
            linear[:, span] = x[:, None] * means[others[0]]
    bases = {f"{term.part}_coef": linear, term.variable("effect"): profile.basis}
    for other in part.latent if profile.by else ():  # A curve that all levels have in common.
        if isinstance(other, Smooth) and not other.by and _forms(other.argument)[0] in line:
            bases[other.variable("effect")] = other.spline(x)

    def curve(draws: Draws) -> np.ndarray:
        values = sum(draws.values[k].reshape(len(draws), -1) @ own.T for k, own in bases.items())
        return values - np.mean(values, axis=1, keepdims=True)

    name = profile.variable.expression.label.replace("`", "")
    return summarise_term(reported, curve, pd.Index(x, name=name), prob)


def smooths(reported: Reported, prob: float) -> dict[str, pd.DataFrame]:
    """Summarise each smooth along its variable, with its straight line, about its average."""
    terms = (term for part in reported[0].spec.design.parts.values() for term in part.latent)
    return {
        f"{term.part}: {term.name}" + f", {own.level}" * bool(own.by): _smooth(
            reported, term, own, prob
        )
        for term in terms
        for own in term.profiles()
    }


def _explained(draws: Draws, selection: Selection, seed: int, label: str | None) -> np.ndarray:
    """Return the variance of the rows' means over itself plus their mean variance, by draw."""

    def sums(source: Source, rows: Rows) -> np.ndarray:
        mean, variance = (source.evaluate(what, rows) for what in ("mean", "variance"))
        return np.array([mean, mean**2, variance]) @ (rows.repeats * rows.weights)

    found = Prediction(draws, None, selection, "mean", seed).blocks(sums, label)
    mean, square, left = sum(own for _, own in found) / selection.rows.repeats.sum()
    return (explained := np.maximum(square - mean**2, 0)) / (explained + left)


def r_squared(reported: Reported, prob: float, seed: int, progress: bool) -> pd.DataFrame:
    """Summarise the Bayesian R² of Gelman and others (2019), with and without the groups."""
    given = Selection.counted(reported[0].spec, None)
    kinds = {"R²": given}
    if given.rows.codes:
        averaged = replace(given, rows=replace(given.rows, codes={}))
        kinds = {"R² with group effects": given, "R² without them": averaged}
    count = int(np.clip(_BUDGET // len(given.rows), _FEWEST_DRAWS, _MOST_DRAWS))
    own, *wide = (
        np.transpose(
            [_explained(draws.thin(count), s, seed, "R²" * progress) for s in kinds.values()]
        )
        for draws in reported
        if draws
    )
    sets = own, *(keep_means(values, own, (0.0, 1.0)) for values in wide)
    table, *wider = (summarise([(slice(None), v)], pd.Index(kinds), prob) for v in sets)
    return with_spread(table, *wider) if wider else table
