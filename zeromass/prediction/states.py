"""The posterior of the zero states that the likelihood sums out."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy.special import expit

from zeromass.design.periods import Periods
from zeromass.design.rows import BLOCK_VALUES, Rows, blocks, summing, whole_groups
from zeromass.errors import ModelError, check_choice
from zeromass.inference.posterior import Draws
from zeromass.inference.summary import summarise
from zeromass.zeros import GroupProcess
from zeromass.zeros.likelihood import Inputs, Likelihood
from zeromass.zeros.paths import Paths
from zeromass.zeros.process import CERTAIN

# Where the draws of a fit without its rows hold ``States.logits``.
SAVED_LOGITS = "state logits"


class States:
    """A group process given the fitted rows. Arrays have the draws on their first axis."""

    def __init__(self, draws: Draws, process: GroupProcess) -> None:
        self._draws, self._process, self._likelihood = draws, process, draws.spec.likelihood

    @cached_property
    def periods(self) -> Periods:
        """The fitted ones."""
        return self._process.periods(self._draws.spec.rows)

    @cached_property
    def _evidence(self) -> tuple[np.ndarray, np.ndarray]:
        """A column for all periods with a positive and one for each other; each period's column."""
        draws, rows = self._draws, self._draws.spec.rows
        all_zero = self.periods.all_zero(rows.y)
        column = np.cumsum(all_zero) * all_zero
        sums = np.zeros((len(draws), column.max() + 1))
        zeros = np.flatnonzero(all_zero[self.periods.of_row])
        for block in blocks(len(zeros), len(draws)):
            some = rows.take(zeros[block])
            own, local = np.unique(column[self.periods.of_row[zeros[block]]], return_inverse=True)
            by_row = some.repeats * draws.log_likelihood(draws.inputs(some))
            sums[:, own] += by_row @ summing(local)
        given = {"if_capable": sums, "all_zero": np.arange(sums.shape[1])[None]}
        return self._likelihood.evaluate("process.evidence", given), column

    def _fitted(self, own: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Return some fitted periods' linear predictors and evidence."""
        rows = self._draws.spec.rows.take(self.periods.first_row[own])
        evidence, column = self._evidence
        inputs = {name: self._draws.predictor(name, rows) for name in self._process.formulas()}
        return inputs, evidence[:, column[own]]

    @cached_property
    def logits(self) -> np.ndarray:
        """The logit that each fitted period is structurally zero."""
        if SAVED_LOGITS in self._draws.values:
            return self._draws.values[SAVED_LOGITS]
        group, time = self.periods.group, self.periods.time
        logits = np.full((len(self._draws), len(group)), -CERTAIN)
        uncertain = np.flatnonzero(np.isin(group, group[self._evidence[1] > 0]))
        for block in whole_groups(group[uncertain], BLOCK_VALUES // len(self._draws)):
            own = uncertain[block]
            inputs, evidence = self._fitted(own)
            periods = Periods.of(group[own], time if time is None else time[own])
            logits[:, own] = Paths.of(self._likelihood, periods, inputs).smooth(evidence)
        return logits

    def paths(self, rows: Rows, inputs: Inputs) -> tuple[Paths, np.ndarray, np.ndarray]:
        """Return the paths through these rows' periods and their groups' fitted ones.

        With them come the evidence, and each row's period. The process must have times.
        """
        fitted, codes = self.periods, rows.codes[self._process.group]
        assert fitted.time is not None
        own = np.flatnonzero(np.isin(fitted.group, codes))
        times = np.append(fitted.time[own], rows.data["time"])
        periods = Periods.of(np.append(fitted.group[own], codes), times)

        def joined(old: np.ndarray, new: np.ndarray | float) -> np.ndarray:
            both = zip((old, new), (len(own), len(rows)), strict=True)
            wide = [np.broadcast_to(values, (len(self._draws), size)) for values, size in both]
            return np.hstack(wide)[:, periods.first_row]

        none = dict.fromkeys(self._process.formulas(), np.zeros(0)), np.zeros(0)
        known, evidence = self._fitted(own) if len(own) else none
        paths = Paths.of(self._likelihood, periods, {k: joined(known[k], inputs[k]) for k in known})
        return paths, joined(evidence, 0.0), periods.of_row[len(own) :]

    def prior_logits(self, inputs: Inputs) -> np.ndarray:
        """Return the logit that each row's group is incapable, before any data."""
        names = inputs.keys() & {*self._process.formulas(), "time"}
        return self._likelihood.evaluate("process.initial", {k: inputs[k] for k in sorted(names)})

    def given_data(self, rows: Rows, inputs: Inputs) -> dict[str, np.ndarray]:
        """Return the inputs with what the fitted rows of each row's group say of its state."""
        parts = self._draws.spec.design.parts
        if not any(parts[name].varying for name in self._process.formulas()):
            return self._process.given(inputs, self.row_logits(rows, inputs))
        # Effects that are averaged over later must still move the state.
        prior = self.prior_logits(inputs)
        return {**inputs, "evidence": self.row_logits(rows, inputs, prior) - prior}

    def row_logits(self, rows: Rows, inputs: Inputs, prior: np.ndarray | None = None) -> np.ndarray:
        """Return the logit given the fitted rows of the group, if it has any."""
        codes = rows.codes.get(self._process.group)
        if codes is not None and self._process.time is not None:
            paths, evidence, period = self.paths(rows, inputs)
            return paths.smooth(evidence)[:, period]
        prior = self.prior_logits(inputs) if prior is None else prior
        size = len(self._draws.spec.design.groupings[self._process.group])
        if codes is None or not (known := codes < size).any():
            return prior
        return np.where(known, self.logits[:, codes * known], prior)


def _structural_if_zero(likelihood: Likelihood, inputs: Inputs) -> TensorVariable:
    outcome = likelihood.outcome(inputs)
    share = pt.exp(pt.log(outcome.prob_structural()) - outcome.log_recorded_zero())
    return pt.switch(outcome.prob_structural() > 0, pt.minimum(share, 1), 0)


def structural(draws: Draws, level: str | None, prob: float) -> pd.DataFrame:
    """Summarise each group's or row's probability of being structurally zero, given the data."""
    spec, process = draws.spec, draws.spec.likelihood.process
    if not spec.likelihood.mechanisms:
        raise ModelError(
            "This model has no structural zeros: all come from the family. Fit one with zeros=, "
            "such as zm.Inflated() or zm.GroupState(group=...)."
        )
    levels = ("row",) if process is None else ("group", "row")
    check_choice("level", level := level or levels[0], levels)
    draws = draws.sized_for(len(spec.rows))
    states = None if process is None else States(draws, process)
    if process and states and level == "group":
        periods = states.periods
        index = spec.design.groupings[process.group].labels[periods.group]
        if process.time is not None:
            times = spec.frame[process.time].iloc[spec.rows.position[periods.first_row]]
            index = pd.MultiIndex.from_arrays([index, times])
        pieces = ((at, expit(states.logits[:, at])) for at in blocks(len(periods), len(draws)))
        return summarise(pieces, index, prob)

    def by_row() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        yield np.flatnonzero(spec.rows.y > 0), np.zeros((2, 1))
        zeros = np.flatnonzero(spec.rows.y == 0)
        for at in (zeros[block] for block in blocks(len(zeros), len(draws))):
            inputs = draws.inputs(spec.rows.take(at))
            own = draws.evaluate(_structural_if_zero, inputs, spec.likelihood.by_row)
            shared = expit(states.logits[:, states.periods.of_row[at]]) if states else 0
            yield at, shared + (1 - shared) * own

    return summarise(by_row(), spec.index, prob)
