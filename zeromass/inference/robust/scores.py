"""Rows' log-likelihoods near a draw, and their derivatives in the likelihood's inputs."""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from zeromass.design.rows import Rows, blocks
from zeromass.inference.posterior import Draws
from zeromass.inference.robust.states import Transitions
from zeromass.parallel import in_threads

# Differences serve every family, and are good to about 1e-4 at this step.
_STEP = 3e-4
_BLOCK_VALUES = 200_000
_FEWEST_SIMULATED, _MOST_COPIES = 4000, 1_000_000


@dataclass(frozen=True)
class Simulated:
    """The scores that the model expects: each row's at a zero, and at simulated positives."""

    row: np.ndarray
    chance: np.ndarray
    scores: np.ndarray


@dataclass(frozen=True)
class RowScores:
    """Evaluates rows at one draw, were their groups capable."""

    draw: Draws

    @property
    def names(self) -> list[str]:
        """The inputs that have parameters."""
        spec = self.draw.spec
        parts = [name for name in spec.design.parts if name not in spec.design.roles.state_parts]
        return parts + spec.likelihood.estimated

    def moved(self, rows: Rows, moves: np.ndarray, of: str = "joint") -> np.ndarray:
        """Return log-likelihoods by (row, move). ``moves`` are by (move, input)."""
        order, result = np.argsort(-rows.y), np.empty((len(rows), len(moves)))

        def fill(block: slice) -> None:
            inputs = self.draw.inputs(rows.take(order[block]))
            for name, move in zip(self.names, moves.T, strict=True):
                inputs[name] = inputs[name] + move[:, None]
            result[order[block]] = self.draw.log_likelihood(inputs, of).T

        list(in_threads(fill, blocks(len(rows), len(moves), _BLOCK_VALUES)))
        return result

    def with_mean_moved(self, rows: Rows, shifts: np.ndarray) -> np.ndarray:
        """Return the gains in y's log-likelihood over the first shift, by (row, shift)."""
        values = self.moved(rows, np.outer(shifts, np.equal(self.names, "mean")), "y")
        with np.errstate(invalid="ignore"):
            return _finite(values - values[:, :1])

    def with_replicate(self, rng: np.random.Generator) -> tuple[Rows, Rows, np.ndarray]:
        """Return the rows with any repeats written out, a replicate of them, and ``capable``."""
        spec = self.draw.spec
        ends = np.cumsum(spec.rows.repeats)
        count = int(min(ends[-1], max(_MOST_COPIES, len(ends))))
        copies = np.searchsorted(ends, (np.arange(count) + 0.5) * ends[-1] / count)
        rows = spec.rows.take(copies)
        y = spec.likelihood.by_row.draw(rng, self.draw.inputs(rows))[0]
        capable = self.capable(self.moved(spec.rows, np.zeros((1, len(self.names))))[:, 0])
        return rows, replace(rows, data={**rows.data, "y": y}), capable[copies]

    @property
    def _steps(self) -> np.ndarray:
        steps = dict.fromkeys(self.names, _STEP)
        for name in self.draw.spec.likelihood.estimated:
            bounds = np.array(self.draw.spec.parameters[name].bounds)
            steps[name] *= min(1.0, np.abs(self.draw.values[name] - bounds).min())
        return np.array(list(steps.values()))

    def derivatives(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each fitted row's log-likelihood, its scores and its observed information."""
        steps = self._steps
        size, pairs = len(steps), list(combinations(range(len(steps)), 2))
        unit = np.diag(steps)
        ahead = np.array([*unit, *(unit[a] + unit[b] for a, b in pairs)])
        values = self.moved(self.draw.spec.rows, np.vstack([0 * steps, ahead, -ahead]))
        with np.errstate(invalid="ignore"):  # A family without zeros gives them minus infinity.
            up, down = np.split(values[:, 1:] - values[:, :1], 2, axis=1)
        bends, information = -(up + down), np.empty((len(values), size, size))
        information[:, range(size), range(size)] = bends[:, :size]
        for k, (a, b) in enumerate(pairs, size):
            twist = (bends[:, k] - bends[:, a] - bends[:, b]) / 2
            information[:, a, b] = information[:, b, a] = twist
        scores = (up - down)[:, :size] / (2 * steps)
        return values[:, 0], _finite(scores), _finite(information / np.outer(steps, steps))

    def simulated(self, rng: np.random.Generator) -> Simulated:
        """Return the model's own scores. Every row gives a positive, however rare that is."""
        spec, steps = self.draw.spec, self._steps
        count, copies = len(spec.rows), -(-_FEWEST_SIMULATED // len(spec.rows))
        row = np.tile(np.arange(count), copies)
        rows = spec.rows.take(row) if copies > 1 else spec.rows
        likelihood, inputs = spec.likelihood.by_row, self.draw.inputs(rows)
        zero = likelihood.evaluate("prob_zero", inputs)[0]
        y = likelihood.draw(rng, inputs, zeros=False)[0]
        scores = []
        for values in (y, 0 * y) if zero.any() else (y,):
            outcomes = replace(rows, data={**rows.data, "y": values})
            both = self.moved(outcomes, np.vstack([np.diag(steps), -np.diag(steps)]), "y")
            scores.append(_finite(np.subtract(*np.split(both, 2, axis=1)) / (2 * steps)))
        chance = np.array([1 - zero, zero])[: len(scores)] / copies
        return Simulated(row, chance, np.array(scores))

    def capable(self, log_likelihood: np.ndarray) -> np.ndarray:
        """Return the chance that each row's group is capable, given the data."""
        if (process := self.draw.spec.likelihood.process) is None:
            return np.ones(len(log_likelihood))
        periods = process.periods(self.draw.spec.rows)
        return 1 - Transitions.of(self.draw, periods, log_likelihood).incapable[periods.of_row]


def _finite(values: np.ndarray) -> np.ndarray:
    """Zero the derivatives of outcomes that a capable group can't have."""
    return np.nan_to_num(values, False, 0, 0, 0)
