"""Integrals over groups' intercepts, and exact draws of them, from each group's A and B."""

import math

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from zeromass.distributions.kernel.compiler import Floats, cached, inlined, internal
from zeromass.distributions.kernel.elementary import accumulate, exp, exp_remainders, log

_MOST_STEPS, _SETTLED = 100, 0.03


@inlined
def _at(u: float, group: tuple[float, ...], a: float, precision: float) -> tuple[float, ...]:
    """Return a group's log density when its effect is moved by u, its slope and its curvature."""
    gain, loss, effect = group
    b = max(a + 1.0, 1e-100)
    fall, rise = exp_remainders(min(a * u, 600.0))[0], exp_remainders(min(b * u, 600.0))[0]
    value = gain * fall * (1.0 / a) - loss * rise * (1.0 / b) - precision * u * (effect + 0.5 * u)
    gain, loss = gain * (fall + 1.0), loss * (rise + 1.0)
    return value, gain - loss - precision * (effect + u), b * loss - a * gain + precision


@internal
def _modes(groups: Floats, a: float, precision: float) -> Floats:
    """Return each group's mode, and the sd of the normal there."""
    found, gains, losses, effects = np.zeros((2, groups.shape[1])), groups[0], groups[1], groups[2]
    modes, sds = found[0], found[1]
    for _ in range(_MOST_STEPS):
        unsettled = 0.0
        for i in range(modes.size):
            _, slope, curvature = _at(modes[i], (gains[i], losses[i], effects[i]), a, precision)
            step, sds[i] = slope / curvature, 1.0 / math.sqrt(curvature)
            modes[i] += step / math.sqrt(1.0 + step * step)
            unsettled = accumulate(unsettled, 1.0 if abs(step) > _SETTLED * sds[i] else 0.0)
        if not unsettled:
            return found
    return found * np.nan


@cached
def log_integrals(groups: Floats, a: float, precision: float, rule: Floats) -> tuple[float, Floats]:
    """Return the summed log integrals over u, by adaptive Gauss-Hermite, and ``_modes``.

    ``groups`` has rows of A, B and the effects at u = 0. ``a`` is 1 - p, and below 0.
    """
    found, gains, losses, effects = _modes(groups, a, precision), groups[0], groups[1], groups[2]
    modes, sds, peaks, sums = found[0], found[1], np.empty(gains.size), np.zeros(gains.size)
    for i in range(sums.size):
        peaks[i] = _at(modes[i], (gains[i], losses[i], effects[i]), a, precision)[0]
    for node, weight in rule:
        for i in range(sums.size if node else 0):
            u, group = modes[i] + sds[i] * node, (gains[i], losses[i], effects[i])
            sums[i] += weight * exp(_at(u, group, a, precision)[0] - peaks[i])
        sums += 0.0 if node else weight
    total = 0.0
    for i in range(sums.size):
        total = accumulate(total, peaks[i] + log(sums[i] * sds[i]))
    return total, found


@cached
def draw_moves(
    rng: np.random.Generator, groups: Floats, a: float, precision: float, found: Floats
) -> Floats:
    """Draw each u exactly, by rejection under the log density's tangents an sd from its mode."""
    gains, losses, effects, modes, sds = groups[0], groups[1], groups[2], found[0], found[1]
    work = np.empty((5, gains.size))
    corners, heights, rising, falling, moves = work[0], work[1], work[2], work[3], work[4]
    for i in range(moves.size):
        group = gains[i], losses[i], effects[i]
        left, up, _ = _at(modes[i] - sds[i], group, a, precision)
        right, down, _ = _at(modes[i] + sds[i], group, a, precision)
        run = (right - left - 2.0 * sds[i] * down) / (up - down)
        corners[i], heights[i] = modes[i] - sds[i] + run, left + up * run
        rising[i], falling[i] = 1.0 / up, -1.0 / down
    pending, trial = np.arange(moves.size), np.empty((5, moves.size))
    tried, bounds, own_gains, own_losses, own = trial[0], trial[1], trial[2], trial[3], trial[4]
    count = moves.size
    while count:
        for k in range(count):
            i, drop = pending[k], rng.standard_exponential()
            is_left = rng.random() * (rising[i] + falling[i]) < rising[i]
            tried[k] = moves[i] = corners[i] + drop * (-rising[i] if is_left else falling[i])
            bounds[k] = heights[i] - drop - rng.standard_exponential()
            own_gains[k], own_losses[k], own[k] = gains[i], losses[i], effects[i]
        for k in range(count):
            bounds[k] -= _at(tried[k], (own_gains[k], own_losses[k], own[k]), a, precision)[0]
        left_over = 0
        for k in range(count):
            pending[left_over] = pending[k]
            left_over += bounds[k] > 0.0
        count = left_over
    return moves


def gauss_hermite(count: int) -> Floats:
    """Return rows of (node, weight) for an integrand that is near a standard normal's kernel."""
    nodes, weights = hermegauss(count)
    return np.column_stack([nodes, weights * np.exp(nodes**2 / 2)])
