"""The forward and backward recursions over a group process's states, on arrays of draws."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import expit

from zeromass.design.periods import Periods
from zeromass.design.rows import summing
from zeromass.zeros.likelihood import Likelihood
from zeromass.zeros.outcome import Inputs
from zeromass.zeros.process import carry


@dataclass(frozen=True)
class Paths:
    """The prior of some groups' states. Arrays are by (draw, period).

    ``evidence`` is always what ``GroupProcess.evidence`` gives for each period.
    """

    periods: Periods
    initial: np.ndarray
    log_transitions: np.ndarray

    @classmethod
    def of(cls, likelihood: Likelihood, periods: Periods, inputs: Inputs) -> Paths:
        """Return it from the process's linear predictors in each period."""
        assert likelihood.process is not None
        shape = np.broadcast_shapes((1, len(periods)), *map(np.shape, inputs.values()))
        names, gap = likelihood.process.formulas(), likelihood.process.after_gaps(periods)
        wide = {name: np.broadcast_to(inputs[name], shape) for name in names}
        initial, logs = np.zeros(shape), np.zeros((4 * bool(periods.steps), *shape))
        kinds = (initial, "initial", periods.rank == 0), (logs, "log_transitions", periods.rank > 0)
        for (result, member, among), data in product(kinds, ({}, periods.data)):
            if len(at := np.flatnonzero(among & (gap == (data is periods.data)))):
                some = {name: values[:, at] for name, values in wide.items()}
                some |= {name: vector[None, at] for name, vector in data.items()}
                result[..., at] = likelihood.evaluate(f"process.{member}", some)
        return cls(periods, initial, logs)

    @cached_property
    def given_previous(self) -> np.ndarray:
        """Each period's logit if the one before was incapable, and if it was capable."""
        if not self.periods.steps:
            return np.array([self.initial] * 2)
        logits = self.log_transitions[::2] - self.log_transitions[1::2]
        return np.where(self.periods.rank > 0, logits, self.initial)

    def forward(self, evidence: np.ndarray) -> np.ndarray:
        """Return each period's logit given the rows of earlier ones."""
        logits = np.array(np.broadcast_to(self.initial, evidence.shape))
        for at in self.periods.steps:
            previous = logits[:, at - 1] + evidence[:, at - 1]
            logits[:, at] = carry(previous, self.log_transitions[..., at], np.logaddexp)
        return logits

    def backward(self, evidence: np.ndarray) -> np.ndarray:
        """Return the evidence for each period's state from the rows of later ones."""
        later = np.zeros(evidence.shape)
        for at in reversed(self.periods.steps):
            transposed = self.log_transitions[..., at][[0, 2, 1, 3]]
            later[:, at - 1] = carry(evidence[:, at] + later[:, at], transposed, np.logaddexp)
        return later

    def smooth(self, evidence: np.ndarray) -> np.ndarray:
        """Return each period's logit given all the rows."""
        return self.forward(evidence) + evidence + self.backward(evidence)

    def draw(self, evidence: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
        """Draw which periods are incapable, jointly, given all the rows."""
        onward = evidence + self.backward(evidence)
        incapable = uniforms < expit(self.initial + onward)
        for at in self.periods.steps:
            logit = np.where(incapable[:, at - 1], *self.given_previous[..., at])
            incapable[:, at] = uniforms[:, at] < expit(logit + onward[:, at])
        return incapable


class Omissions:
    """The groups' log-likelihood without each of some blocks of their rows, in turn.

    Only the periods from a block's first to its last are run through again, as a *span*.

    Parameters
    ----------
    period, block
        For each share that one block has of one period, those two.
    """

    def __init__(self, periods: Periods, period: np.ndarray, block: np.ndarray) -> None:
        first, last = pd.Series(period).groupby(block).agg(["min", "max"]).to_numpy().T
        owner = np.repeat(np.arange(len(first)), last - first + 1)
        self._periods, self._spans = periods, Periods.of(owner, np.arange(len(owner)))
        self._at, self._ends = first[owner] + self._spans.rank, np.cumsum(last - first + 1) - 1
        self._omitting = self._at.copy()
        shares = len(periods) + np.arange(len(block))
        self._omitting[self._ends[block] - last[block] + period] = shares

    def log_likelihoods(
        self, likelihood: Likelihood, inputs: Inputs, rows: Inputs
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each period's log-likelihood given earlier ones, and each block's given the rest.

        ``rows`` has ``if_capable`` and ``all_zero`` for each period, and then without each share.
        """
        paths, whole = Paths.of(likelihood, self._periods, inputs), slice(len(self._periods))
        evidence = likelihood.evaluate("process.evidence", rows)
        before, later = paths.forward(evidence[:, whole]), paths.backward(evidence[:, whole])
        spans = Paths(self._spans, before[:, self._at], paths.log_transitions[..., self._at])

        def of_periods(logits: np.ndarray, columns: np.ndarray | slice) -> np.ndarray:
            own = {name: value[:, columns] for name, value in rows.items()}
            return likelihood.evaluate("process.log_likelihood", own | {"before": logits})

        def from_span_on(columns: np.ndarray) -> np.ndarray:
            logits = spans.forward(evidence[:, columns])
            last = (logits + evidence[:, columns])[:, self._ends]
            rest = np.logaddexp(0, last + later[:, self._at[self._ends]]) - np.logaddexp(0, last)
            return of_periods(logits, columns) @ summing(self._spans.group) + rest

        return of_periods(before, whole), from_span_on(self._at) - from_span_on(self._omitting)
