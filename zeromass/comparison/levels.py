"""Which groupings' effects to integrate out of held-out scores, and in what order."""

from collections.abc import Iterable

import numpy as np

from zeromass.comparison.marginal import Level
from zeromass.design.groups import lies_within
from zeromass.design.rows import Rows, number_distinct
from zeromass.specification.specification import Specification

_MOST_DIMENSIONS = 3
# A unit that holds this share of a group moves its effects too much for importance sampling.
_SMALL_GROUP = 1 / 30


def nested_levels(spec: Specification, rows: Rows, groups: Iterable[str]) -> list[Level]:
    """Return the state and as many of the groupings as nest with it, finest first.

    Earlier groupings have the first claim to a place.
    """
    process, codes = spec.likelihood.process, rows.codes
    levels = [] if process is None else [Level(process.group, is_state=True)]
    # Effects that are taken out before a state must each lie within one of its periods.
    inner = {Level(group): own for group, own in codes.items()}
    inner |= {levels[0]: process.periods(rows).of_row} if process else {}
    for group in groups:
        components = spec.group_effects[group].components
        finer = [lies_within(codes[group], inner[level]).all() for level in levels]
        coarser = [lies_within(codes[level.group], codes[group]).all() for level in levels]
        room = dimensions(spec, levels) + len(components) <= _MOST_DIMENSIONS
        if room and np.all(np.logical_or(finer, coarser)):
            # These rows may not show that it is coarser than a state that its effects move.
            moves_state = any(own.part in spec.design.roles.state_parts for own in components)
            below = sum(coarser) if moves_state else len(levels) - sum(finer)
            levels.insert(int(below), Level(group))
    return levels


def dimensions(spec: Specification, levels: list[Level]) -> int:
    """Return the number of effects that some levels integrate over."""
    return sum(len(spec.group_effects[at.group].components) for at in levels if not at.is_state)


def varying_groups(spec: Specification, rows: Rows) -> list[str]:
    """Return the groupings that have effects, finest first."""
    groups = [group for group in rows.codes if group in spec.group_effects]
    return sorted(groups, key=lambda group: -len(np.unique(rows.codes[group])))


def takes_large_share(rows: Rows, group: str, unit: np.ndarray, removed: np.ndarray) -> np.ndarray:
    """Say, for each row, whether its unit takes away a large share of its group."""
    codes = rows.codes[group]
    piece = number_distinct([codes, unit], len(rows))[0]
    share = np.bincount(piece, removed)[piece] / np.bincount(codes, rows.repeats)[codes]
    return share >= _SMALL_GROUP
