"""Many values of h at one p, by piecewise Chebyshev interpolation with an error check.

The table is built at each evaluation, and only where enough rows fall to repay it. Rows
elsewhere, or in a panel that fails its check, get the series itself.
"""

import numpy as np
from numpy.polynomial import chebyshev

from zeromass.distributions.kernel.compiler import Floats, inlined, internal
from zeromass.distributions.kernel.series import count_sum

N_NODES = 12
NODES = chebyshev.chebpts1(N_NODES)
TO_CHEBYSHEV = np.linalg.inv(chebyshev.chebvander(NODES, N_NODES - 1))
_POLYNOMIALS = map(chebyshev.cheb2poly, np.eye(N_NODES))
_TO_POWERS = np.array([np.pad(powers, (0, N_NODES - len(powers))) for powers in _POLYNOMIALS])
_TOLERANCE = 5e-13
_WORTHWHILE = N_NODES + N_NODES // 2


@inlined
def panel_width(p: float) -> float:
    """Return a width in u that resolves h, whose singularities are about pi (p - 1) off."""
    return 0.8 * (p - 1.0)


@internal
def _fit_panel(panel: float, p: float, memo: Floats, work: Floats, powers: Floats) -> bool:
    """Write the polynomials of h and its derivatives; say whether they can be trusted."""
    for node in range(N_NODES):
        u = (panel + 0.5 + 0.5 * NODES[node]) * panel_width(p)
        work[0, node], work[1, node], work[2, node] = count_sum(u, p, memo)
    tolerance = _TOLERANCE
    for part in range(3):
        level = work[part, 0]  # Taken out, so that its rounding doesn't reach every degree.
        tail = 0.0
        for power in range(N_NODES):
            powers[part, power] = 0.0
        for degree in range(N_NODES):
            coefficient = 0.0
            for node in range(N_NODES):
                coefficient += TO_CHEBYSHEV[degree, node] * (work[part, node] - level)
            for power in range(degree + 1):
                powers[part, power] += coefficient * _TO_POWERS[degree, power]
            tail = 0.1 * tail * (degree == N_NODES - 1) + abs(coefficient)
        powers[part, 0] += level
        if not tail < tolerance:
            return False
        tolerance *= 3.0 / (p - 1.0)  # Each derivative is larger by about this much.
    return True


@inlined
def _polynomial(powers: Floats, slot: int, part: int, t: float) -> float:
    # Even and odd powers apart: two short chains of multiplications instead of one long one.
    even, odd = powers[slot, part, N_NODES - 2], powers[slot, part, N_NODES - 1]
    for power in range(N_NODES - 4, -1, -2):
        even = even * (t * t) + powers[slot, part, power]
        odd = odd * (t * t) + powers[slot, part, power + 1]
    return even + t * odd


@internal
def _build(u: Floats, p: float, memo: Floats) -> tuple[float, np.ndarray, Floats]:
    """Return the first panel, each panel's slot (-1 for none) and the slots' polynomials."""
    per_unit = 1.0 / panel_width(p)
    low, high, centre = np.inf, -np.inf, 0.0
    for value in u:
        low, high, centre = min(low, value), max(high, value), centre + value
    # Outliers must not make the index of panels longer than the data.
    first = np.floor(max(low * per_unit, centre / u.size * per_unit - u.size))
    slots = np.zeros(int(min(high * per_unit - first, 2.0 * u.size)) + 1, np.int64)
    for value in u:
        position = value * per_unit - first
        if 0.0 <= position < slots.size:
            slots[int(position)] += 1
    powers = np.empty((min(slots.size, u.size // _WORTHWHILE), 3, N_NODES))
    work = np.empty((3, N_NODES))
    used = 0
    for panel in range(slots.size):
        worthwhile = slots[panel] >= _WORTHWHILE
        fitted = worthwhile and _fit_panel(first + panel, p, memo, work, powers[used])
        slots[panel] = used if fitted else -1
        used += fitted
    return first, slots, powers


@internal
def add_count_sums(
    u: Floats, rows: np.ndarray, p: float, gradient: bool, memo: Floats, out: Floats
) -> None:
    """Add h(u[i], p) to ``out[0, rows[i]]``, -dh/du to ``out[2]`` and dh/dp to ``out[3]``."""
    if u.size < _WORTHWHILE:
        for i in range(u.size):
            _add(out, rows[i], gradient, count_sum(u[i], p, memo))
        return
    first, slots, powers = _build(u, p, memo)
    per_unit = 1.0 / panel_width(p)
    for i in range(u.size):
        position = u[i] * per_unit
        panel = np.floor(position)
        slot = slots[int(panel - first)] if 0.0 <= panel - first < slots.size else -1
        if slot < 0:
            _add(out, rows[i], gradient, count_sum(u[i], p, memo))
            continue
        t = 2.0 * (position - panel) - 1.0
        out[0, rows[i]] += _polynomial(powers, slot, 0, t)
        if gradient:
            out[2, rows[i]] -= _polynomial(powers, slot, 1, t)
            out[3, rows[i]] += _polynomial(powers, slot, 2, t)


@inlined
def _add(out: Floats, row: int, gradient: bool, h: tuple[float, float, float]) -> None:
    out[0, row] += h[0]
    if gradient:
        out[2, row] -= h[1]
        out[3, row] += h[2]
