"""Which groupings' effects to integrate out of held-out scores, and in what order."""

from collections.abc import Iterable

import numpy as np

from zeromass.comparison.marginal import Level
from zeromass.comparison.own_values import OWN_VALUES, parts_moved
from zeromass.design.groups import lies_within
from zeromass.design.rows import WEIGHT, Rows, number_distinct
from zeromass.specification.specification import Specification

_MOST_DIMENSIONS = 3
# A unit that holds this share of a group moves its effects too much for importance sampling.
_SMALL_GROUP = 1 / 30


def nested_levels(spec: Specification, rows: Rows, groups: Iterable[str]) -> list[Level]:
    """Return the state and as many of the groupings as nest with it, finest first.

    Earlier groupings have the first claim to a place. Effects of weighted rows have none.
    """
    process, codes = spec.likelihood.process, rows.codes
    levels = [] if process is None else [Level(process.group, is_state=True)]
    # Effects that are taken out before a state must each lie within one of its periods.
    inner = {Level(group): own for group, own in codes.items()}
    inner |= {levels[0]: process.periods(rows).of_row} if process else {}
    for group in groups:
        parts = _parts_of(spec, group)
        finer = [lies_within(codes[group], inner[level]).all() for level in levels]
        coarser = [lies_within(codes[level.group], codes[group]).all() for level in levels]
        room = dimensions(spec, levels) + len(parts) <= _MOST_DIMENSIONS * (WEIGHT not in rows.data)
        if room and np.all(np.logical_or(finer, coarser)):
            # These rows may not show that it is coarser than a state that its effects move.
            moves_state = any(part in spec.design.roles.state_parts for part in parts)
            below = sum(coarser) if moves_state or group == OWN_VALUES else len(levels) - sum(finer)
            more = [*levels[: int(below)], Level(group), *levels[int(below) :]]
            levels = levels if Level(OWN_VALUES) in more[:-1] else more
    return levels


def _parts_of(spec: Specification, group: str) -> list[str]:
    """Return the part that each of a level's effects moves."""
    if group == OWN_VALUES:
        return parts_moved(spec)
    return [component.part for component in spec.group_effects[group].components]


def dimensions(spec: Specification, levels: list[Level]) -> int:
    """Return the number of effects that some levels integrate over."""
    return sum(len(_parts_of(spec, at.group)) for at in levels if not at.is_state)


def varying_groups(spec: Specification, rows: Rows) -> list[str]:
    """Return the groupings that have effects, finest first."""
    groups = [group for group in rows.codes if group in (*spec.group_effects, OWN_VALUES)]
    return sorted(groups, key=lambda group: -len(np.unique(rows.codes[group])))


def takes_large_share(rows: Rows, group: str, unit: np.ndarray, removed: np.ndarray) -> np.ndarray:
    """Say, for each row, whether its unit takes away a large share of its group."""
    codes = rows.codes[group]
    piece = number_distinct([codes, unit], len(rows))[0]
    share = np.bincount(piece, removed)[piece] / np.bincount(codes, rows.repeats)[codes]
    return share >= _SMALL_GROUP
