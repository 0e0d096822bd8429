"""The distribution of new rows: known groups as fitted, new groups drawn afresh."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from zeromass.design.rows import Rows, blocks, number_distinct, summing
from zeromass.inference.posterior import Draws
from zeromass.prediction.population import population_average

# A logit that gives probabilities of exactly 0 and 1, without the NaN that infinity would.
_CERTAIN = 800.0


def as_new_groups(draws: Draws, rows: Rows) -> Rows:
    """Return the rows with every group in them taken for a new one."""
    groupings = draws.spec.design.groupings
    return replace(rows, codes={k: codes + len(groupings[k]) for k, codes in rows.codes.items()})


@dataclass
class Predictive:
    """Evaluates and simulates rows.

    Attributes
    ----------
    in_pieces
        Whether one group's rows may come in several calls, which must then share its draws.
    """

    draws: Draws
    seed: int | list[int]
    in_pieces: bool = True

    def __post_init__(self) -> None:
        self.rng = np.random.default_rng(self.seed)
        self._spec = self.draws.spec

    def streams(self, rows: Rows) -> Callable[[int], "Predictive"]:
        """Return copies by number, with random numbers of their own, for blocks of these rows."""
        state = self._spec.likelihood.state
        if state is not None and state.group in rows.codes:
            _ = self.state_logits  # Once for all of them.

        def stream(number: int) -> Predictive:
            own = copy(self)
            own.rng = np.random.default_rng([*np.ravel(self.seed), 3, number])
            return own

        return stream

    @cached_property
    def state_logits(self) -> np.ndarray:
        """The logit that each known group is structurally zero given its data, by (draw, group)."""
        rows, likelihood = self._spec.rows, self._spec.likelihood
        assert likelihood.state is not None
        codes = rows.codes[likelihood.state.group]
        logits = np.full((len(self.draws), codes.max() + 1), -_CERTAIN)
        silent = rows.take((np.bincount(codes, rows.y > 0) == 0)[codes])
        codes = silent.codes[likelihood.state.group]
        logits[:, codes], opens = 0, np.zeros(len(silent))
        opens[number_distinct([codes], len(silent))[1]] = 1
        for block in blocks(len(silent), len(self.draws)):
            inputs = self.draws.inputs(silent.take(block))
            evidence = -silent.repeats[block] * self.draws.log_likelihood(inputs)
            groups, member = np.unique(codes[block], return_inverse=True)
            logits[:, groups] += (evidence + opens[block] * inputs["state"]) @ summing(member)
        return np.minimum(logits, _CERTAIN, out=logits)

    def _normals(self, rows: Rows, group: str, stream: int, count: int) -> np.ndarray:
        """Return standard normals by (normal, draw, row), shared by the rows of each level."""
        if group not in rows.codes:
            return self.rng.standard_normal((count, len(self.draws), len(rows)))
        levels, member = np.unique(rows.codes[group], return_inverse=True)
        if not self.in_pieces:
            return self.rng.standard_normal((count, len(self.draws), len(levels)))[..., member]
        key = [*np.ravel(self.seed), stream, list(self._spec.design.groupings).index(group)]
        generators = (np.random.default_rng([*key, level]) for level in levels)
        by_level = [rng.standard_normal((count, len(self.draws))) for rng in generators]
        return np.stack(by_level, axis=-1)[..., member]

    def _inputs(self, rows: Rows, draw_absent: bool) -> dict[str, np.ndarray]:
        inputs, state = self.draws.inputs(rows), self._spec.likelihood.state
        for group, grouping in self._spec.design.groupings.items():
            new = rows.codes[group] >= len(grouping) if group in rows.codes else draw_absent
            if np.any(new) and (members := self.draws.members(group)):
                normals = new * self._normals(rows, group, 1, len(members))
                for part, reach in self.draws.reach(rows, group).items():
                    inputs[part] += (reach * normals).sum(axis=0)
        if state is not None and state.group in rows.codes:
            codes = rows.codes[state.group]
            known = codes < len(self._spec.design.groupings[state.group])
            if known.any():
                inputs["state"] = np.where(
                    known, self.state_logits[:, codes * known], inputs["state"]
                )
        return inputs

    def evaluate(self, quantity: str, rows: Rows) -> np.ndarray:
        """Return a moment or probability by (draw, row), averaged over any absent grouping."""
        inputs = self._inputs(rows, draw_absent=False)
        absent = [
            g for g in self._spec.design.groupings if g not in rows.codes and self.draws.members(g)
        ]
        if not absent:
            return self.draws.evaluate(quantity, inputs)
        reaches = [self.draws.reach(rows, group) for group in absent]
        return population_average(self.draws, quantity, inputs, reaches)

    def simulate(self, rows: Rows) -> np.ndarray:
        """Return one new y for each (draw, row). Without its column, each row is its own group."""
        inputs, state = self._inputs(rows, draw_absent=True), self._spec.likelihood.state
        if state is not None:
            chance = special.ndtr(self._normals(rows, state.group, 2, 1)[0])
            inputs["state"] = np.where(chance < special.expit(inputs["state"]), _CERTAIN, -_CERTAIN)
        return self._spec.likelihood.draw(self.rng, inputs, self.draws.compiled)
