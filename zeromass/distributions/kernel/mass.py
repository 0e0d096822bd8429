"""log P(low < Y <= high) of the positives, with its derivatives in log mu, log phi and p.

p = 2 gives the Gamma of shape 1 / phi. Censoring and rounding need this at every step of the
sampler, so the usual cases have quick routes: a power series from 0, and Gauss-Kronrod
quadrature over a short interval. The rest take the slow route of ``intervals``.
"""

import math
from typing import Any

import numba
import numpy as np

from zeromass.distributions.kernel.compiler import Entry, Floats, inlined, internal
from zeromass.distributions.kernel.density import DENSITY, GRADIENT, at, is_valid
from zeromass.distributions.kernel.elementary import (
    LOG_2PI,
    digamma,
    exp,
    exp_remainders,
    lgamma,
    log,
    log_ratio,
    stirling_error,
)
from zeromass.distributions.kernel.intervals import by_differences
from zeromass.distributions.kernel.series import NEGLIGIBLE
from zeromass.distributions.kernel.table import panel_width

_density = DENSITY.external
_LARGEST_Z, _LARGEST_M, _RUN = 40.0, 50.0, 264


def _kronrod_rule() -> tuple[Floats, Floats, Floats]:
    """Return the 7-point Kronrod rule on (0, 1), and the 3-point Gauss rule within it."""
    gauss, gauss_weights = np.polynomial.legendre.leggauss(3)
    nodes = np.append(gauss, np.roots([1, 0, -10 / 9, 0, 155 / 891]).real)  # Stieltjes' polynomial.
    weights = np.linalg.solve(np.polynomial.legendre.legvander(nodes, 6).T, np.eye(7)[0])
    return (nodes + 1) / 2, weights, np.append(gauss_weights / 2, np.zeros(4))


_NODES, _KRONROD, _GAUSS = _kronrod_rule()
# Where the two rules agree this well, the finer is good to about 1e-7.
_AGREEMENT = 2e-4


@internal
def _fill_powers(log_w: float, alpha: float, single: bool, count: int, powers: Floats) -> float:
    """Write the sums over n of w^n / (n! Gamma(n alpha + k + 1)), times 1, n and n digamma.

    They are relative to the log value returned. ``single`` keeps n = 1 alone.
    """
    powers[:, :count] = 0.0
    peak, n = -np.inf, 1.0
    while n == 1.0 or not single:
        shape = n * alpha + 1.0
        term = n * log_w - lgamma(n + 1.0) - lgamma(shape)
        if term < peak - NEGLIGIBLE:
            break
        if term > peak:
            rescale, peak = exp(peak - term), term
            for k in range(count):
                for part in range(3):
                    powers[part, k] *= rescale
        weight, psi = exp(term - peak), digamma(shape)
        for k in range(count):
            powers[0, k] += weight
            powers[1, k] += weight * n
            powers[2, k] += weight * n * psi
            inverse = 1.0 / (shape + k)
            weight, psi = weight * inverse, psi + inverse
        n += 1.0
    return peak


@internal
def _from_zero(high: float, mus: Floats, phi: float, p: float, work: Floats, out: Floats) -> None:
    """Sum exp(-rate - z) z^k A_k over k, where z is ``high`` over the Gamma scale.

    The A_k don't involve the mean, so the rows share them. Rows with too large a z get NaN.
    """
    a, b, single, size = 2.0 - p, p - 1.0, p == 2.0, mus.size
    log_mu, z, total, by_z, events, psi = work[0], work[1], work[2], work[3], work[4], work[5]
    log_z1, log_rate1 = math.log(high / (phi * b)), -np.inf if single else -math.log(phi * a)
    alpha, largest = 1.0 / phi if single else a / b, 0.0
    for i in range(size):
        log_mu[i] = log(mus[i])
    for i in range(size):
        z[i], total[i], by_z[i], events[i], psi[i] = exp(log_z1 - b * log_mu[i]), 0.0, 0.0, 0.0, 0.0
    for i in range(size):
        largest = max(largest, z[i] if z[i] < _LARGEST_Z else 0.0)
    count, powers = int(largest + 9.0 * math.sqrt(largest) + 10.0), work[6:9]
    peak = _fill_powers(0.0 if single else log_rate1 + alpha * log_z1, alpha, single, count, powers)
    for k in range(count - 1, -1, -1):
        plain, times_n, times_psi = powers[0, k], powers[1, k], powers[2, k]
        for i in range(size):
            total[i], by_z[i] = total[i] * z[i] + plain, by_z[i] * z[i] + total[i]
        for i in range(size):
            events[i], psi[i] = events[i] * z[i] + times_n, psi[i] * z[i] + times_psi
    value, rate = out[0], work[9]
    for i in range(size):
        rate[i] = exp(log_rate1 + a * log_mu[i])
    for i in range(size):
        factor = alpha * (log_z1 - log_mu[i]) if single else -rate[i]
        value[i] = peak + log(total[i]) - z[i] + factor if z[i] < _LARGEST_Z else np.nan
    for i in range(size):
        slope = z[i] * (by_z[i] / total[i] - 1.0)
        mean_n, mean_psi = events[i] / total[i], psi[i] / total[i]
        log_z = log_z1 - b * log_mu[i]
        if single:
            out[1, i] = -alpha - slope
            out[2, i], out[3, i] = out[1, i] - alpha * (log_z - mean_psi), 0.0
            continue
        rate_by_p, z_by_p = 1.0 / a - log_mu[i], -1.0 / b - log_mu[i]
        w_by_p = rate_by_p + alpha * z_by_p - log_z / (b * b)
        out[1, i], out[2, i] = -a * rate[i] - b * slope, rate[i] - slope - mean_n / b
        out[3, i] = -rate[i] * rate_by_p + slope * z_by_p + mean_n * w_by_p + mean_psi / (b * b)


@inlined
def _is_short(low: float, high: float, phi: float, p: float) -> bool:
    """Say whether the density has no peak or ripple that could fall between the nodes."""
    width = (high - low) / low
    smooth = (2.0 - p) * width < 3.0 * panel_width(p)
    return width <= 2.01 and smooth and width * width * high ** (2.0 - p) < 40.0 * phi


@internal
def _densities(given: Floats) -> Floats:
    """Return the log density and its slopes, from rows of (y, mu, phi, p) of one family."""
    y, mu, phi, p = given[0], given[1], given[2], given[3]
    size, terms = y.size, np.zeros((4, y.size))
    if p[0] < 2.0:
        at_y, at_mu, at_phi, at_p = y.ctypes, mu.ctypes, phi.ctypes, p.ctypes
        if not _density(GRADIENT, at_y, size, at_mu, size, at_phi, size, at_p, size, terms.ctypes):
            raise MemoryError
        return terms
    for j in range(size):
        shape = 1.0 / phi[j]
        gap, deviance = exp_remainders(min(log_ratio(y[j], mu[j]), 700.0))
        error, error_slope = stirling_error(shape)
        terms[0, j] = 0.5 * (log(shape) - LOG_2PI) - error - shape * deviance - log(y[j])
        terms[1, j], terms[2, j] = shape * gap, shape * deviance + error_slope - 0.5
    return terms


@internal
def _nodes(ends: Floats, firsts: np.ndarray, given: Floats) -> Floats:
    """Return (y, mu, phi, p) at each run's nodes, with the middle node as the mean."""
    nodes = np.empty((4, len(_NODES) * firsts.size))
    for run in range(firsts.size):
        low, width = ends[0, run], ends[1, run]
        for k in range(len(_NODES)):
            j = len(_NODES) * run + k
            nodes[0, j], nodes[1, j] = low * exp(width * _NODES[k]), given[0, firsts[run]]
            nodes[2, j], nodes[3, j] = given[2, firsts[run]], given[3, firsts[run]]
    return nodes


@internal
def _over_intervals(given: Floats, ends: Floats, firsts: np.ndarray) -> Floats:
    """Integrate the density in log y. Return its log and slopes, with NaN where the rules differ.

    ``given`` has each row's (middle, mu, phi, p). Rows from one of ``firsts`` to the next differ
    only in their means, which tilt the density, so they share its values at the nodes.
    """
    size, nodes = given.shape[1], _nodes(ends, firsts[:-1], given)
    terms, at_nodes, work = _densities(given), _densities(nodes), np.zeros((9, size))
    ratios, tilts, fine, coarse, shift = work[0], work[1], work[2], work[3], work[4]
    by_phi, by_p, slopes, log_means = work[5], work[6], work[7], work[8]
    for i in range(size):
        ratios[i], log_means[i] = log_ratio(given[0, i], given[1, i]), log(given[1, i])
    for i in range(size):  # The natural parameter's change from the middle, and its slope.
        b = given[3, i] - 1.0
        unit = exp(-b * (ratios[i] + log_means[i])) / given[2, i]
        growth = exp_remainders(min(b * ratios[i], 600.0))[0]
        tilts[i], slopes[i] = -unit * growth / b, unit * (growth + 1.0)
    for run in range(firsts.size - 1):
        first, count, middle = firsts[run], firsts[run + 1] - firsts[run], len(_NODES) * run + 1
        own, total, rough = tilts[first:], fine[first:], coarse[first:]
        moved, of_phi, of_p = shift[first:], by_phi[first:], by_p[first:]
        for k in range(len(_NODES)):
            j = len(_NODES) * run + k
            gap, level = nodes[0, j] - nodes[0, middle], at_nodes[0, j] - at_nodes[0, middle]
            more_phi = at_nodes[2, j] - at_nodes[2, middle]
            more_p, weight = at_nodes[3, j] - at_nodes[3, middle], nodes[0, j] * ends[1, run]
            kronrod, gauss = _KRONROD[k] * weight, _GAUSS[k] * weight
            for i in range(count):
                value = exp(min(level + gap * own[i], 700.0))
                total[i], rough[i] = total[i] + kronrod * value, rough[i] + gauss * value
                moved[i] += kronrod * gap * value
                of_phi[i] += kronrod * more_phi * value
                of_p[i] += kronrod * more_p * value
    for i in range(size):
        b, mean_gap = given[3, i] - 1.0, shift[i] / fine[i]
        tilt_by_p = -tilts[i] * (ratios[i] + log_means[i] + 1.0 / b) - slopes[i] * ratios[i] / b
        agrees = abs(fine[i] - coarse[i]) < _AGREEMENT * fine[i]
        terms[0, i] += log(fine[i]) if agrees else np.nan
        terms[1, i] += mean_gap * slopes[i]
        terms[2, i] += by_phi[i] / fine[i] - mean_gap * tilts[i]
        terms[3, i] += by_p[i] / fine[i] + mean_gap * tilt_by_p if b < 1.0 else 0.0
    return terms


def _mass(
    mode: int,
    high: Any,
    n: int,
    mu: Any,
    n_mu: int,
    phi: Any,
    n_phi: int,
    p: Any,
    n_p: int,
    low: Any,
    n_low: int,
    results: Any,
) -> int:
    mus, phis, ps = numba.carray(mu, n_mu), numba.carray(phi, n_phi), numba.carray(p, n_p)
    lows, out = numba.carray(low, n_low), numba.carray(results, (4 if mode == GRADIENT else 1, n))
    out[:], middle = 0.0, 0.0
    done, rows, given, count = np.zeros(n, np.bool_), np.empty(n, np.int64), np.empty((4, n)), 0
    ends, firsts, runs, last = np.empty((2, n)), np.empty(n + 1, np.int64), 0, (0.0, 0.0, 0.0, 0.0)
    work, run, means, size = np.empty((10, _RUN)), np.empty((4, _RUN)), np.empty(_RUN), 0
    for i in range(n):
        start, mean, dispersion, power = at(lows, i), at(mus, i), at(phis, i), at(ps, i)
        valid = is_valid(mean, dispersion, 1.5 if power == 2.0 else power)
        if not valid or math.isnan(high[i] + start):
            out[0, i], done[i] = np.nan, True
        elif not high[i] > max(start, 0.0):
            out[0, i], done[i] = -np.inf, True
        elif start > 0.0 and (power == 2.0) == (ps[0] == 2.0):
            interval = start, high[i], dispersion, power
            if interval != last and _is_short(*interval):
                ends[0, runs], ends[1, runs] = start, math.log1p((high[i] - start) / start)
                middle = start * exp(ends[1, runs] * _NODES[1])
                firsts[runs], runs, last = count, runs + 1, interval
            if interval == last:
                rows[count], given[0, count], given[1, count] = i, middle, mean
                given[2, count], given[3, count], count = dispersion, power, count + 1
        # Rows from 0 are gathered for as long as they differ only in their means.
        means[size], size = mean, size + 1
        following = min(i + 1, n - 1)
        alike = high[following] == high[i] and at(phis, following) == dispersion
        alike = alike and at(ps, following) == power
        if following > i and alike and size < _RUN and at(lows, following) == start:
            continue
        most = _LARGEST_M * dispersion * (2.0 - power)
        few_terms = power == 2.0 or high[i] ** (2.0 - power) < most
        if start == 0.0 and not done[i] and few_terms and high[i] < np.inf:
            _from_zero(high[i], means[:size], dispersion, power, work, run)
            for k in range(size):
                row = i + 1 - size + k
                if not done[row] and np.isfinite(run[0, k]):
                    done[row] = True
                    for part in range(len(out)):
                        out[part, row] = run[part, k]
        size = 0
    if count:
        firsts[runs] = count
        found = _over_intervals(given[:, :count].copy(), ends, firsts[: runs + 1])
        for part in range(len(out)):
            for k in range(count):
                out[part, rows[k]], done[rows[k]] = found[part, k], np.isfinite(found[0, k])
    one = np.empty(len(out))
    for i in range(n):
        if not done[i]:
            one[:] = 0.0
            by_differences(max(at(lows, i), 0.0), high[i], at(mus, i), at(phis, i), at(ps, i), one)
            for part in range(len(out)):
                out[part, i] = one[part]
    return 1


MASS = Entry(_mass, n_arrays=5, calls=(DENSITY,))
