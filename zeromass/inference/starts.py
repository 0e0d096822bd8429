"""Where else to climb from, in the models whose posterior can have several modes."""

from collections.abc import Iterator

import numpy as np

from zeromass.compiler.target import Target
from zeromass.families.base import CompoundFamily

# Near p = 1 each event has about one size, and the likelihood peaks wherever the amounts fall
# near its multiples. So the scan over the log dispersion must be fine there.
_FINE_STEP = 0.15
# With a log mean this much lower, most positives are single events.
_LOWER = 2.0
# The logit of an extra parameter's place in its range (p = 1.04, 1.15, 1.25 and 1.9), by how much
# the log mean is lowered, and the scan's step.
_EXTRA_STARTS = ((-3.4, 0, _FINE_STEP), (-1.8, 0, 0.4), (-1.1, _LOWER, 0.5), (2.3, 0, 1.0))
# Logits of a structural zero: hardly any, and most of the rows.
_FEW_ZEROS, _MANY_ZEROS = -4.0, 1.0


def other_starts(target: Target, mode: np.ndarray) -> Iterator[np.ndarray]:
    """Yield positions that explain the data in other ways than this mode does."""
    likelihood = target.layout.spec.likelihood
    powers = likelihood.extra if isinstance(likelihood.family, CompoundFamily) else []
    for direction in (target.direction(p.name) for p in powers if p.value is None):
        # Without a mechanism the zeros fix the number of events, and only the peaks near 1 remain.
        for value, lower, step in _EXTRA_STARTS[: None if likelihood.mechanisms else 1]:
            start = mode - lower * target.direction("mean")
            start = np.where(direction != 0, target.start + value, start)
            yield from _dispersion_peaks(target, start, step)
    if any(parameter.value is not None for parameter in powers):
        yield from _dispersion_peaks(target, mode, _FINE_STEP)
        if likelihood.mechanisms:
            yield from _dispersion_peaks(target, mode - _LOWER * target.direction("mean"), 0.5)
    for parts in _confounded_parts(target):
        yield from _other_explanations(target, mode, parts)


def _level(target: Target, position: np.ndarray, direction: np.ndarray) -> float:
    """Return how far a position lies from the default start, in a direction."""
    return (position - target.start) @ direction / max(direction @ direction, 1)


def _dispersion_peaks(target: Target, start: np.ndarray, step: float) -> Iterator[np.ndarray]:
    """Yield the start at its best dispersion, and in a fine scan at its second peak too."""
    spec = target.layout.spec
    if "dispersion" not in spec.design.parts:
        yield start
        return
    direction = target.direction("dispersion")
    level = _level(target, start, direction)
    # The dispersion is about 1 over the number of events, which is at least the share of positives.
    rarity = -np.log(np.average(spec.rows.y > 0, weights=spec.rows.repeats))
    moves = np.arange(min(level, 0) - 1.5, max(level, rarity) + 1, step) - level
    heights = np.array([target.log_posterior(start + move * direction)[0] for move in moves])
    heights = np.pad(np.nan_to_num(heights, nan=-np.inf), 1, constant_values=-np.inf)
    peaks = np.flatnonzero((heights[1:-1] > heights[:-2]) & (heights[1:-1] >= heights[2:]))
    for peak in peaks[np.argsort(-heights[1 + peaks])][: 2 if step == _FINE_STEP else 1]:
        yield start + moves[peak] * direction


def _confounded_parts(target: Target) -> list[list[str]]:
    """Return the parts of each mechanism whose zeros could also have come from another source."""
    spec = target.layout.spec
    shared = spec.zeros_inform_mean or len(spec.likelihood.mechanisms) > 1
    return [list(mechanism.formulas()) for mechanism in spec.likelihood.mechanisms if shared]


def _other_explanations(target: Target, mode: np.ndarray, own: list[str]) -> Iterator[np.ndarray]:
    """Yield starts that give a mechanism few or many zeros, or its zeros to the other rows."""
    parts = target.layout.spec.design.parts
    level = np.sum([target.direction(part) for part in own], axis=0)
    slopes = np.any([target.direction(part, intercepts=False) for part in own], axis=0)
    # Overdispersion and group effects make zeros too, so they move the other way.
    spread = target.direction("dispersion") if "dispersion" in parts else np.zeros(len(mode))
    spread[target.components[:, 2].astype(int)] = 1
    for logit, change in ((_FEW_ZEROS, 1.0), (_MANY_ZEROS, -1.0)):
        mean = np.logaddexp(0, logit) * target.direction("mean")  # It keeps E[Y].
        yield target.start + logit * level + mean + change * spread
    if slopes.any():
        yield np.where(slopes, 2 * target.start - mode, mode)
