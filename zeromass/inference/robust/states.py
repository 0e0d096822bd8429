"""A group process's share of the scores, and the information that its unknown states take away."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from zeromass.design.periods import Periods
from zeromass.inference.posterior import Draws
from zeromass.zeros.paths import Paths

_STEP = 3e-4


class Transitions(NamedTuple):
    """Each period's chance of being incapable, by (the state before, period).

    Attributes
    ----------
    weight
        The posterior probability of that earlier state: incapable, and then capable.
    prior, posterior
        The chance without the data, and with them.
    slopes
        The derivatives of the prior's logit, with the process's parts on a last axis.
    """

    weight: np.ndarray
    prior: np.ndarray
    posterior: np.ndarray
    slopes: np.ndarray

    @classmethod
    def of(cls, draw: Draws, periods: Periods, log_likelihood: np.ndarray) -> Transitions:
        """Return them at one draw, from each row's log-likelihood were its group capable."""
        likelihood, rows = draw.spec.likelihood, draw.spec.rows
        names, first = draw.spec.design.roles.state_parts, rows.take(periods.first_row)
        moves = _STEP * np.vstack([np.zeros(len(names)), np.eye(len(names)), -np.eye(len(names))])
        inputs = {k: draw.predictor(k, first) + moves[:, [j]] for j, k in enumerate(names)}
        sums = np.bincount(periods.of_row, rows.repeats * log_likelihood)
        given = {"if_capable": sums[None], "all_zero": periods.all_zero(rows.y)[None]}
        evidence = likelihood.evaluate("process.evidence", given).repeat(len(moves), axis=0)
        paths = Paths.of(likelihood, periods, inputs)
        logits, onward = paths.given_previous, evidence + paths.backward(evidence)
        earlier = np.roll(expit(paths.forward(evidence) + onward)[0], 1) * (periods.rank > 0)
        slopes = np.subtract(*np.split(logits[:, 1:], 2, axis=1)).swapaxes(1, 2) / (2 * _STEP)
        chances = expit(logits[:, 0]), expit(logits[:, 0] + onward[0])
        return cls(np.array([earlier, 1 - earlier]), *chances, slopes)

    @property
    def incapable(self) -> np.ndarray:
        """Each period's posterior probability."""
        return (self.weight * self.posterior).sum(axis=0)

    @property
    def scores(self) -> np.ndarray:
        """Those in the process's linear predictors, by (period, part)."""
        return np.einsum("sp,spa->pa", self.weight * (self.posterior - self.prior), self.slopes)

    @property
    def information(self) -> np.ndarray:
        """What each period would give of them if the states were known."""
        variance = self.weight * self.prior * (1 - self.prior)
        return np.einsum("sp,spa,spb->pab", variance, self.slopes, self.slopes)

    def missing_information(
        self, periods: Periods, of_rows: np.ndarray, widen: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Return the variance, over the paths, of the score that known states would give.

        ``of_rows`` is each period's score if it is capable, by (period, coefficient). ``widen``
        takes values by (period, part) to that shape.
        """
        slopes = np.array([widen(own) for own in self.slopes])
        # By how much the score of a period's rows and all later ones is higher if it is incapable.
        gain, surprise = -of_rows, (self.posterior - self.prior)[..., None]
        for at in reversed(periods.steps):
            stays, enters = surprise[:, at] * slopes[:, at] + self.posterior[:, at, None] * gain[at]
            gain[at - 1] += stays - enters
        variances = self.weight * self.posterior * (1 - self.posterior)
        gaps = ((slopes + gain) * np.sqrt(variances)[..., None]).reshape(-1, gain.shape[1])
        return gaps.T @ gaps
