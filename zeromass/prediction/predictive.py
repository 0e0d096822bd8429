"""The distribution of new rows: known groups as fitted, new groups drawn afresh."""

from collections.abc import Callable, Collection
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from zeromass.design.rows import Rows, blocks, whole_groups
from zeromass.inference.posterior import Draws
from zeromass.prediction.quantities import Setting, value_of
from zeromass.prediction.states import States
from zeromass.zeros.outcome import Inputs
from zeromass.zeros.process import certainly


def as_new_groups(draws: Draws, rows: Rows) -> Rows:
    """Return the rows with every group in them taken for a new one."""
    groupings = draws.spec.design.groupings
    return replace(rows, codes={k: codes + len(groupings[k]) for k, codes in rows.codes.items()})


def row_blocks(draws: Draws, rows: Rows, values: int) -> list[np.ndarray]:
    """Cut rows, in order, into blocks of about so many values that ``Predictive`` can take."""
    process, every = draws.spec.likelihood.process, np.arange(len(rows))
    if process and process.time and process.group in rows.codes and len(rows):
        return whole_groups(rows.codes[process.group], values // len(draws))
    return [every[block] for block in blocks(len(rows), len(draws), values)]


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
        self._states = States(self.draws, self._process) if self._process else None
        self._numbers = {name: k for k, name in enumerate(self._spec.design.groupings)}

    def streams(self, rows: Rows) -> Callable[[int], Predictive]:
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

    def _inputs(self, rows: Rows, left_out: Collection[str] = ()) -> dict[str, np.ndarray]:
        """Return the inputs, with new levels drawn unless their term is ``left_out``."""
        inputs, values = self.draws.inputs(rows), self.draws.values
        for number, term in enumerate(self._spec.latent, len(self._numbers)):
            if term.name not in left_out:
                normals = partial(self._normals, (1, self._numbers.get(term.name, number)))
                for part, effect in term.new_effects(values, rows, normals).items():
                    inputs[part] += effect
        return inputs

    def _drawn_inputs(self, rows: Rows) -> dict[str, np.ndarray]:
        """Return them with each row a new group of its own, where a grouping is absent."""
        inputs = self._inputs(rows)
        for term in self._spec.group_effects.values():
            if term.name not in rows.codes:
                z = self.rng.standard_normal((len(term.components), len(self.draws), len(rows)))
                for part, effect in term.effects(self.draws.values, rows, z).items():
                    inputs[part] += effect
        return inputs

    def setting(self, rows: Rows, given_data: bool = True, draw_new: bool = True) -> Setting:
        """Return what decides the rows' distribution, leaving any absent grouping to average over.

        Without ``given_data`` a state has its probability before its group's rows. Without
        ``draw_new``, new groups, places and times are left to average over too.
        """
        terms, states = self._spec.group_effects, self._states
        processes = [] if draw_new else self._spec.processes
        left_out = () if draw_new else (*terms, *(term.name for term in processes))
        setting: Setting = self._inputs(rows, left_out)
        for term in processes:
            if moments := term.new_moments(self.draws.values, rows):
                setting[term.part] += moments[0]
                setting[term.variable("effect"), term.part] = moments[1][None]
        if states and given_data:
            setting = states.given_data(rows, setting)
        for name, own in terms.items():
            unknown = (rows.codes[name] >= own.size) & (not draw_new) if name in rows.codes else 1
            if np.any(unknown):
                loadings = own.loadings(self.draws.values, rows)
                setting |= {(name, part): v * unknown for part, v in loadings.items()}
        return setting

    def evaluate(self, quantity: str, rows: Rows) -> np.ndarray:
        """Return a quantity by (draw, row), averaged over any absent grouping."""
        return value_of(self.draws, quantity, self.setting(rows))

    def _incapable(self, rows: Rows, inputs: Inputs, chance: Any = None) -> np.ndarray:
        """Draw states, which a group's rows share. ``chance`` may give their probabilities."""
        process, states = self._process, self._states
        assert process is not None
        assert states is not None
        codes, shape = rows.codes.get(process.group), (len(self.draws), len(rows))
        if codes is not None and process.time is not None:
            paths, evidence, period = states.paths(rows, inputs)
            return paths.draw(evidence, self.rng.random(evidence.shape))[:, period]
        key = 2, self._numbers[process.group]
        z = self.rng.standard_normal(shape) if codes is None else self._normals(key, codes, 1)[0]
        chance = special.expit(states.row_logits(rows, inputs)) if chance is None else chance
        return special.ndtr(z) < chance

    def occupied(self, rows: Rows, chance: np.ndarray | None = None) -> np.ndarray:
        """Return 1 where a drawn state allows a positive, and otherwise 0."""
        opposite = None if chance is None else 1 - chance
        return 1.0 - self._incapable(rows, self._drawn_inputs(rows), opposite)

    def simulate(self, rows: Rows) -> np.ndarray:
        """Return one new y for each (draw, row). Without its column, each row is its own group."""
        inputs = self._drawn_inputs(rows)
        if self._process:
            inputs = self._process.given(inputs, certainly(self._incapable(rows, inputs)))
        return self._spec.likelihood.draw(self.rng, inputs, self.draws.compiled)
