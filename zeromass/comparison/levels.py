"""Which groupings' effects to integrate out of held-out scores, and in what order."""

from collections.abc import Iterable, Mapping

import numpy as np

from zeromass.comparison.marginal import Level
from zeromass.design.groups import lies_within
from zeromass.design.rows import Rows, number_distinct
from zeromass.inference.posterior import Draws

_MOST_DIMENSIONS = 3
# A unit that holds this share of a group moves its effects too much for importance sampling.
_SMALL_GROUP = 1 / 30


def chain(draws: Draws, codes: Mapping[str, np.ndarray], groups: Iterable[str]) -> list[Level]:
    """Return the state and as many of the groupings as nest with it, finest first.

    Earlier groupings have the first claim to a place.
    """
    state = draws.spec.likelihood.state
    levels = [] if state is None else [Level(state.group, is_state=True)]
    for group in groups:
        members = draws.members(group)
        finer = [lies_within(codes[group], codes[level.group]).all() for level in levels]
        coarser = [lies_within(codes[level.group], codes[group]).all() for level in levels]
        room = dimensions(draws, levels) + len(members) <= _MOST_DIMENSIONS
        if room and np.all(np.logical_or(finer, coarser)):
            # These rows may not show that it is coarser than a state that its effects move.
            moves_state = any(member.part == "state" for member in members)
            below = sum(coarser) if moves_state else len(levels) - sum(finer)
            levels.insert(int(below), Level(group))
    return levels


def dimensions(draws: Draws, levels: list[Level]) -> int:
    """Return the number of effects that a chain integrates over."""
    return sum(len(draws.members(level.group)) for level in levels if not level.is_state)


def varying_groups(draws: Draws, rows: Rows) -> list[str]:
    """Return the groupings that have effects, finest first."""
    groups = [group for group in rows.codes if draws.members(group)]
    return sorted(groups, key=lambda group: -len(np.unique(rows.codes[group])))


def fair_share(rows: Rows, group: str, unit: np.ndarray, removed: np.ndarray) -> np.ndarray:
    """Say, for each row, whether its unit takes away a fair share of its group."""
    codes = rows.codes[group]
    piece = number_distinct([codes, unit], len(rows))[0]
    share = np.bincount(piece, removed)[piece] / np.bincount(codes, rows.repeats)[codes]
    return share >= _SMALL_GROUP
