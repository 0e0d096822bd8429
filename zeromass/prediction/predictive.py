"""The distribution of new rows: known groups as fitted, new groups drawn afresh."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import special

from zeromass.design.rows import Rows
from zeromass.inference.posterior import Draws
from zeromass.prediction.population import population_average
from zeromass.prediction.states import States
from zeromass.zeros.outcome import Inputs

# Evidence that settles a state, whatever its prior logit.
_DECISIVE = 1e9


def as_new_groups(draws: Draws, rows: Rows) -> Rows:
    """Return the rows with every group in them taken for a new one."""
    groupings = draws.spec.design.groupings
    return replace(rows, codes={k: codes + len(groupings[k]) for k, codes in rows.codes.items()})


@dataclass
class Predictive:
    """Evaluates and simulates rows. Under a process with times, a group's must come together.

    Attributes
    ----------
    in_pieces
        Whether one level's rows may come in several calls, which must then share its draws.
    """

    draws: Draws
    seed: int | list[int]
    in_pieces: bool = True

    def __post_init__(self) -> None:
        self.rng, self._spec = np.random.default_rng(self.seed), self.draws.spec
        self._process = self._spec.likelihood.process
        self._states = self._process and States(self.draws, self._process)
        self._numbers = {name: k for k, name in enumerate(self._spec.design.groupings)}

    def streams(self, rows: Rows) -> Callable[[int], "Predictive"]:
        """Return copies by number, with random numbers of their own, for blocks of these rows."""
        if self._process and self._states and self._process.group in rows.codes:
            _ = self._states.logits  # Once for all of them.

        def stream(number: int) -> Predictive:
            own = copy(self)
            own.rng = np.random.default_rng([*np.ravel(self.seed), 3, number])
            return own

        return stream

    def _normals(self, key: tuple[int, int], codes: np.ndarray, count: int) -> np.ndarray:
        """Return standard normals by (normal, draw, row), shared by the rows of each level."""
        levels, level = np.unique(codes, return_inverse=True)
        if not self.in_pieces:
            return self.rng.standard_normal((count, len(self.draws), len(levels)))[..., level]
        generators = (np.random.default_rng([*np.ravel(self.seed), *key, k]) for k in levels)
        by_level = [rng.standard_normal((count, len(self.draws))) for rng in generators]
        return np.stack(by_level, axis=-1)[..., level]

    def _inputs(self, rows: Rows, draw_absent: bool) -> dict[str, np.ndarray]:
        inputs, values = self.draws.inputs(rows), self.draws.values
        for number, term in enumerate(self._spec.latent, len(self._numbers)):
            key = 1, self._numbers.get(term.name, number)
            groups = self._spec.group_effects.get(term.name)
            effects = term.new_effects(values, rows, partial(self._normals, key))
            if draw_absent and groups and term.name not in rows.codes:
                shape = len(term.components), len(self.draws), len(rows)
                effects = groups.effects(values, rows, self.rng.standard_normal(shape))
            for part, effect in effects.items():
                inputs[part] += effect
        return inputs

    def evaluate(self, quantity: str, rows: Rows) -> np.ndarray:
        """Return a moment or probability by (draw, row), averaged over any absent grouping."""
        inputs, states = self._inputs(rows, draw_absent=False), self._states
        if states:
            inputs["evidence"] = states.row_logits(rows, inputs) - states.prior_logits(inputs)
        absent = [term for name, term in self._spec.group_effects.items() if name not in rows.codes]
        if not absent:
            return self.draws.evaluate(quantity, inputs)
        loadings: list[Inputs] = [term.loadings(self.draws.values, rows) for term in absent]
        return population_average(self.draws, quantity, inputs, loadings)

    def simulate(self, rows: Rows) -> np.ndarray:
        """Return one new y for each (draw, row). Without its column, each row is its own group."""
        inputs, process, states = self._inputs(rows, draw_absent=True), self._process, self._states
        if process and states:
            codes, shape = rows.codes.get(process.group), (len(self.draws), len(rows))
            if codes is not None and process.time is not None:
                paths, evidence, period = states.paths(rows, inputs)
                incapable = paths.draw(evidence, self.rng.random(evidence.shape))[:, period]
            else:
                key = 2, self._numbers[process.group]
                z = (
                    self.rng.standard_normal(shape)
                    if codes is None
                    else self._normals(key, codes, 1)[0]
                )
                incapable = special.ndtr(z) < special.expit(states.row_logits(rows, inputs))
            inputs["evidence"] = np.where(incapable, _DECISIVE, -_DECISIVE)
        return self._spec.likelihood.draw(self.rng, inputs, self.draws.compiled)
