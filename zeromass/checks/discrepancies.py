"""Residuals of the data and of a replicate at one draw, and what is concluded from their sums.

Given the data, a posterior draw is distributed as the true parameters are. So the data's residuals
at a draw, group effects and states included, are distributed as a replicate's if the model holds.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from pytensor.tensor import TensorVariable
from scipy.special import expit

from zeromass.checks.statistics import Statistic
from zeromass.design.rows import Rows, blocks
from zeromass.inference.posterior import Draws
from zeromass.parallel import in_threads
from zeromass.prediction.states import States
from zeromass.zeros.likelihood import Inputs, Likelihood
from zeromass.zeros.process import certainly

# Past this, what a fit leaves of a statistic's variance is lost in the Monte Carlo error.
_MOST_ABSORBED = 0.75
_MOMENTS = "prob_recorded_zero", "mean", "variance", "mean_if_positive", "var_if_positive"


class Misfit(NamedTuple):
    """Where a statistic's misfit is plainest, in the data's units.

    Attributes
    ----------
    quantity
        What the two values are: ``"zeros"`` (their share), ``"mean"``, ``"positive_mean"`` or
        ``"spread"``.
    """

    quantity: str
    column: str
    cell: str
    observed: float
    expected: float


class Discrepancy(NamedTuple):
    """A statistic of the data, averaged over the draws, and its value in each draw's replicate."""

    observed: float
    replicates: np.ndarray
    misfit: Misfit | None = None


def ratio(top: np.ndarray, bottom: np.ndarray | float) -> np.ndarray:
    """Divide, with 0 where there is nothing to divide by."""
    shape = np.broadcast_shapes(np.shape(top), np.shape(bottom))
    return np.divide(top, bottom, out=np.zeros(shape), where=bottom > 0)


@dataclass(frozen=True)
class Fitted:
    """Each row's distribution at some draws, by (draw, row).

    Attributes
    ----------
    of_positives
        Whether the mean's predictor is learnt from the positives alone, as under a hurdle.
    """

    prob_zero: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    positive_mean: np.ndarray
    positive_variance: np.ndarray
    of_positives: bool

    @cached_property
    def centre(self) -> np.ndarray:
        """The mean that the mean's predictor describes."""
        return self.positive_mean if self.of_positives else self.mean

    @cached_property
    def weight(self) -> np.ndarray:
        """What turns a deviation from ``centre`` into a quasi-score for its log."""
        return ratio(self.centre, self.positive_variance if self.of_positives else self.variance)

    @cached_property
    def information(self) -> np.ndarray:
        """The variance of that score."""
        own = self.weight * self.centre
        return own * (1 - self.prob_zero) if self.of_positives else own

    def pearson(self, y: np.ndarray) -> np.ndarray:
        """Return the deviations from ``centre``, in sds."""
        if self.of_positives:
            return ratio((y - self.centre) * (y > 0), np.sqrt(self.positive_variance))
        return ratio(y - self.centre, np.sqrt(self.variance))


class Sums(Protocol):
    """Reduces residuals to a few sums at each draw, and then those to statistics."""

    def at(self, fitted: Fitted, y: np.ndarray, replicate: np.ndarray) -> np.ndarray:
        """Return an array by (data or replicate, draw, ...). Both come by (draw, row)."""

    def conclude(self, sums: np.ndarray) -> dict[Statistic, Discrepancy]:
        """Take those of all the draws."""


def as_if_refitted(observed: np.ndarray, replicated: np.ndarray) -> np.ndarray:
    """Narrow replicates by as much as fitting the model to each would.

    A fit absorbs part of any statistic, so the data's lies nearer its expectation than a
    replicate's. By the law of total variance, that part is how much the data's statistic varies
    over the draws. Both arguments are by draw, or by (draw, component).
    """
    centre, count = replicated.mean(axis=0), len(replicated)
    own = (observed - observed.mean(axis=0)).reshape(count, -1)
    shares = ratio(own.T @ own / count, replicated.var(axis=0).mean())
    absorbed, directions = np.linalg.eigh(np.nan_to_num(shares, posinf=0, neginf=0))
    left = (directions * np.sqrt(1 - absorbed.clip(0, _MOST_ABSORBED))) @ directions.T
    return centre + ((replicated - centre).reshape(count, -1) @ left).reshape(replicated.shape)


def _moments(likelihood: Likelihood, inputs: Inputs) -> list[TensorVariable]:
    outcome = likelihood.outcome(inputs)
    return [getattr(outcome, name)() for name in _MOMENTS]


def _inputs(draws: Draws, rows: Rows, rng: np.random.Generator) -> tuple[Inputs, Inputs]:
    """Return the fitted rows' inputs, and those of a replicate, in which each state is drawn.

    A lasting state is drawn from its posterior, and the data are judged given it too. One that
    changes would then explain every zero, so it is taken given the earlier times alone.
    """
    inputs, process = draws.inputs(rows), draws.spec.likelihood.process
    if process is None:
        return inputs, inputs
    states = States(draws, process)
    if process.time is None:
        logits, period = states.logits, rows.codes[process.group]
    else:
        paths, evidence, period = states.paths(rows, inputs)
        logits = paths.forward(evidence)
    incapable = (rng.random(logits.shape) < expit(logits))[:, period]
    drawn = process.given(inputs, certainly(incapable))
    return drawn if process.time is None else process.given(inputs, logits[:, period]), drawn


def discrepancies(
    draws: Draws, wanted: Sequence[Sums], seed: int, label: str | None
) -> dict[Statistic, Discrepancy]:
    """Return the statistics of residuals, working on a few draws at a time."""
    spec, copies = draws.spec, draws.spec.copies()
    rows = spec.rows if len(copies) == len(spec.rows) else spec.rows.take(copies)
    of_positives = not spec.zeros_inform_mean

    def reduce(chunk: slice) -> list[np.ndarray]:
        some, rng = draws.take(chunk), np.random.default_rng([seed, 4, chunk.start])
        inputs, drawn = _inputs(some, rows, rng)
        replicate = spec.likelihood.draw(rng, drawn, some.compiled)
        fitted = Fitted(*some.evaluate(_moments, inputs), of_positives)  # type: ignore[call-arg]
        y = np.broadcast_to(rows.y, replicate.shape)
        return [own.at(fitted, y, replicate) for own in wanted]

    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        chunks = list(in_threads(reduce, blocks(len(draws), len(rows), 100_000), label))
        found: dict[Statistic, Discrepancy] = {}
        for own, sums in zip(wanted, zip(*chunks, strict=True), strict=True):
            found |= own.conclude(np.concatenate(sums, axis=1))
    return {key: one for key, one in found.items() if np.isfinite(one.observed)}
