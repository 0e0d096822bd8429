"""The summed log density of fixed positive data under one phi and one p.

The Tweedie is an exponential family in mu. So the sum is the sum at one reference mean,
which is a smooth function of log y and collapses onto weighted nodes, plus a tilt that is
linear in y and collapses onto the sums of each cell of rows that share a mean. Both steps
estimate their error, and give way to the row-by-row sum when it is too large.
"""

import math
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from zeromass.distributions.kernel.compiler import Entry, Floats, inlined, internal
from zeromass.distributions.kernel.density import DENSITY, GRADIENT
from zeromass.distributions.kernel.elementary import dot, exp_remainders
from zeromass.distributions.kernel.table import N_NODES, NODES, TO_CHEBYSHEV, panel_width

_density = DENSITY.external
_LEVELS = 8  # Panels of width 1, 1/2, ... in log y.
_ABSOLUTE_ERROR, _RELATIVE_ERROR = 1e-7, 1e-13


def _collapse(y: Floats, weights: Floats, counts: Floats, width: float) -> list[Floats]:
    """Move the weights of crowded panels to their Chebyshev nodes.

    Returns points, weights, counts of rows, and the count for each panel. The panels' nodes
    come first among the points.
    """
    position = np.log(y) / width
    panels, member, sizes = np.unique(np.floor(position), return_inverse=True, return_counts=True)
    # A finer panel's nodes must always make a panel here, or their error would go unchecked.
    crowded = sizes >= N_NODES
    t = 2 * (position - panels[member]) - 1
    moments, current, previous = [], weights, weights * t
    for _ in range(N_NODES):
        moments.append(np.bincount(member, current)[crowded])
        current, previous = 2 * t * current - previous, current
    nodes = np.exp((panels[crowded, None] + (NODES + 1) / 2) * width)
    totals, rest = np.bincount(member, counts)[crowded], ~crowded[member]
    return [
        np.append(nodes, y[rest]),
        np.append(np.transpose(moments) @ TO_CHEBYSHEV, weights[rest]),
        np.append(np.repeat(totals / N_NODES, N_NODES), counts[rest]),
        totals,
    ]


def pack(y: Floats, weights: Floats, cell: NDArray[np.intp]) -> Floats:
    """Lay out, in one vector, all that ``TOTAL`` needs of the rows and their cells."""
    reference = np.average(y, weights=weights) if y.size else 1.0
    points, member = np.unique(y, return_inverse=True)
    mass = counts = np.bincount(member, weights)
    levels = [points, mass, np.empty(0)]
    for level in reversed(range(_LEVELS)):  # Each is made from the next finer one.
        points, mass, counts, totals = _collapse(points, mass, counts, 0.5**level)
        levels = [points, mass, totals, *levels]
    sums = np.bincount(cell, weights * y) / reference, np.bincount(cell, weights)
    pieces = [np.array([reference]), y, weights, cell, *sums, *levels]
    bounds = np.cumsum([len(pieces) + 1] + [piece.size for piece in pieces])
    return np.concatenate([bounds, *pieces], dtype=np.float64)


@inlined
def _piece(packed: Floats, number: int) -> Floats:
    return packed[int(packed[number]) : int(packed[number + 1])]


@internal
def _tilt(
    log_mu: Floats, log_phi: float, p: float, packed: Floats, by_mu: Floats, out: Floats
) -> float:
    """Write the change from the reference mean to each cell's own; return its size."""
    a, b = 2.0 - p, p - 1.0
    over_a, over_b = 1.0 / a, 1.0 / b
    log_reference = math.log(_piece(packed, 0)[0])
    scale = math.exp(a * log_reference - log_phi)
    sums, counts = _piece(packed, 4), _piece(packed, 5)
    work = np.empty((4, 256))
    amounts, events, by_b, by_a = work[0], work[1], work[2], work[3]
    value, by_p, size = 0.0, 0.0, 0.0
    for start in range(0, log_mu.size, 256):
        stop = min(start + 256, log_mu.size)
        means, ys, ns, slopes = log_mu[start:], sums[start:stop], counts[start:stop], by_mu[start:]
        for i in range(stop - start):
            s = means[i] - log_reference
            rise, fall = min(a * s, 700.0), min(-b * s, 700.0)
            events[i], rise2 = exp_remainders(rise)
            amounts[i], fall2 = exp_remainders(fall)
            by_a[i], by_b[i] = rise * events[i] - rise2, fall * amounts[i] - fall2
        for i in range(stop - start):
            slopes[i] = scale * (ys[i] * (amounts[i] + 1.0) - ns[i] * (events[i] + 1.0))
        amount, event = dot(ys, amounts) * over_b, dot(ns, events) * over_a
        value -= scale * (amount + event)
        size += scale * (abs(amount) + abs(event))
        by_p += scale * (dot(ns, by_a) * over_a**2 - dot(ys, by_b) * over_b**2)
    out[0], out[1], out[2] = value, -value, by_p - log_reference * value
    return size


@internal
def _rows(y: Floats, mu: Floats, log_phi: float, p: float) -> Floats:
    phi_p, out = np.array([math.exp(log_phi), p]), np.empty((4, y.size))
    phi_at, p_at = phi_p[:1].ctypes, phi_p[1:].ctypes
    if not _density(GRADIENT, y.ctypes, y.size, mu.ctypes, mu.size, phi_at, 1, p_at, 1, out.ctypes):
        raise MemoryError
    return out


@internal
def _collapsed(
    log_mu: Floats, log_phi: float, p: float, packed: Floats, by_mu: Floats, out: Floats
) -> bool:
    size = _tilt(log_mu, log_phi, p, packed, by_mu, out)
    for level in range(_LEVELS + 1):
        if level < _LEVELS and (2.0 - p) * 0.5**level > 2.0 * panel_width(p):
            continue  # Ripples finer than the nodes could pass the check unseen.
        weights, panels = _piece(packed, 7 + 3 * level), _piece(packed, 8 + 3 * level)
        terms = _rows(_piece(packed, 6 + 3 * level), _piece(packed, 0), log_phi, p)
        at_reference = dot(weights, terms[0])
        allowed = max(_ABSOLUTE_ERROR, _RELATIVE_ERROR * abs(out[0] + at_reference))
        if not 1e-15 * (size + abs(at_reference)) < allowed:
            return False  # The tilt cancels most of the sum.
        error = 0.0
        for panel in range(panels.size):
            error += panels[panel] * abs(dot(TO_CHEBYSHEV[-1], terms[0, panel * N_NODES :]))
        if error < allowed:
            out[0] += at_reference
            out[1] += dot(weights, terms[2])
            out[2] += dot(weights, terms[3])
            return True
    return False


def _total(
    n: int, work: Any, block: int, scalars: Any, n_scalars: int, data: Any, stride: int, sums: Any
) -> int:
    """Write the sum and its derivatives in log phi and p, and replace each log mu by its own.

    The last of the three vectors in ``work`` is log mu; the one before is free.
    """
    vectors, out = numba.carray(work, (3, block)), numba.carray(sums, 3)
    packed = numba.carray(data, int(data[int(data[0]) - 1]))
    log_mu, by_mu = vectors[1], vectors[2]
    for i in range(n):
        log_mu[i] = by_mu[i]
    if _collapsed(log_mu, scalars[0], scalars[1], packed, by_mu, out):
        return 1
    y, weights, cell = _piece(packed, 1), _piece(packed, 2), _piece(packed, 3)
    mu = np.empty(y.size)
    for i in range(y.size):
        mu[i] = math.exp(log_mu[int(cell[i])])
    terms = _rows(y, mu, scalars[0], scalars[1])
    out[0], out[1], out[2] = dot(weights, terms[0]), dot(weights, terms[2]), dot(weights, terms[3])
    by_mu[:] = 0.0
    for i in range(y.size):
        by_mu[int(cell[i])] += weights[i] * terms[1, i]
    return 1


TOTAL = Entry(_total, n_arrays=3, calls=(DENSITY,))
