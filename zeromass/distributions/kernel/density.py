"""The log density of many rows, with its derivatives in log mu, log phi and p."""

from typing import Any

import numba
import numpy as np

from zeromass.distributions.kernel.compiler import Entry, Floats, inlined, internal
from zeromass.distributions.kernel.elementary import exp, exp_remainders, log_ratio
from zeromass.distributions.kernel.series import new_memo
from zeromass.distributions.kernel.table import add_count_sums

VALUE, GRADIENT = 0, 1
_BLOCK = 256


@inlined
def at(values: Floats, row: int) -> float:
    """Return a row's parameter, where a single value stands for all rows."""
    return values[row if values.size > 1 else 0]


@inlined
def is_valid(mu: float, phi: float, p: float) -> bool:
    """Say whether the parameters define a distribution."""
    return (mu > 0.0) & (mu < np.inf) & (phi > 0.0) & (phi < np.inf) & (p > 1.0) & (p < 2.0)


@inlined
def deviance_terms(u: float, s: float, p: float, zero: bool) -> tuple[float, float, float]:
    """Return deviance / (2 phi), and minus its derivatives in log mu and (at fixed u) in p.

    ``s`` is log(mu / y). At y = 0 the deviance term is the Poisson rate; ``u`` then has mu in
    the place of y.
    """
    a, b = 2.0 - p, p - 1.0
    over_a, over_b = 1.0 / a, 1.0 / b
    rise, fall = a * s, -b * s
    # An exponent that would overflow moves into the common factor, which is applied in halves.
    excess = max(max(rise, fall) - 600.0, 0.0)
    root = exp(min(0.5 * (u + excess), 709.0))
    rise1, rise2 = exp_remainders(min(rise, 600.0))
    fall1, fall2 = exp_remainders(min(fall, 600.0))
    value = over_a if zero else rise2 * over_a + fall2 * over_b
    by_mu = -1.0 if zero else fall1 - rise1
    of_rise = ((-1.0 if zero else rise * rise1 - rise2) * over_a) * over_a
    by_p = of_rise - ((fall * fall1 - fall2) * over_b) * over_b
    return (root * value) * root, (root * by_mu) * root, (root * by_p) * root


@inlined
def _load(values: Floats, start: int, count: int, block: Floats) -> None:
    if values.size > 1:
        rows = values[start:]
        for i in range(count):
            block[i] = rows[i]
    elif start == 0:
        for i in range(count):
            block[i] = values[0]


@internal
def _closed_part(
    y: Floats, mu: Floats, phi: Floats, p: Floats, u: Floats, log_y: Floats, out: Floats
) -> None:
    """Write all but h. Each loop is short and branch-free, so that it is vectorised."""
    blocks = np.empty((8, _BLOCK))
    mus, phis, ps, log_phis, ratios = blocks[0], blocks[1], blocks[2], blocks[3], blocks[4]
    values, by_mu, by_p = blocks[5], blocks[6], blocks[7]
    for start in range(0, y.size, _BLOCK):
        count = min(_BLOCK, y.size - start)
        ys, us, logs = y[start:], u[start:], log_y[start:]
        _load(mu, start, count, mus)
        _load(phi, start, count, phis)
        _load(p, start, count, ps)
        if phi.size > 1 or start == 0:
            for i in range(count):
                log_phis[i] = log_ratio(phis[i], 1.0)
        for i in range(count):
            anchor = ys[i] if ys[i] > 0.0 else mus[i]
            logs[i] = log_ratio(anchor, 1.0)
            ratios[i] = log_ratio(mus[i], anchor)
        for i in range(count):
            us[i] = (2.0 - ps[i]) * logs[i] - log_phis[i]
        for i in range(count):
            values[i], by_mu[i], by_p[i] = deviance_terms(us[i], ratios[i], ps[i], ys[i] == 0.0)
        logp = out[0, start:]
        for i in range(count):
            valid = is_valid(mus[i], phis[i], ps[i]) & (ys[i] == ys[i])
            inside = (ys[i] >= 0.0) & (ys[i] < np.inf)
            value = -values[i] - (logs[i] if ys[i] > 0.0 else 0.0)
            logp[i] = (value if inside else -np.inf) if valid else np.nan
        if out.shape[0] > 1:
            for part, source in ((1, by_mu), (2, values), (3, by_p)):
                target = out[part, start:]
                for i in range(count):
                    target[i] = source[i] if logp[i] > -np.inf else 0.0


@internal
def log_density(y: Floats, mu: Floats, phi: Floats, p: Floats, out: Floats) -> None:
    """Fill ``out``, of one row for the log density alone or four with its derivatives.

    Invalid parameters give NaN and impossible values minus infinity, with derivatives of 0.
    """
    gradient = out.shape[0] > 1
    u, log_y = np.empty(y.size), np.empty(y.size)
    _closed_part(y, mu, phi, p, u, log_y, out)
    rows = np.empty(y.size, np.uint64)
    memo = new_memo()
    start = 0
    while start < y.size:  # Each run of rows with the same p shares a table.
        stop = start + 1 if p.size > 1 else y.size
        while stop < y.size and p[stop] == p[start]:
            stop += 1
        count = 0
        for i in range(start, stop):
            rows[count], u[count] = i, u[i]
            count += (y[i] > 0.0) & (out[0, i] > -np.inf)
        add_count_sums(u[:count], rows, at(p, start), gradient, memo, out)
        start = stop
    if gradient:
        by_phi, by_p = out[2], out[3]
        for i in range(y.size):
            by_p[i] += log_y[i] * by_phi[i]  # p moves u as well.


def _density(
    mode: int, y: Any, n: int, mu: Any, n_mu: int, phi: Any, n_phi: int, p: Any, n_p: int, out: Any
) -> int:
    means, dispersions = numba.carray(mu, n_mu), numba.carray(phi, n_phi)
    results = numba.carray(out, (4 if mode == GRADIENT else 1, n))
    log_density(numba.carray(y, n), means, dispersions, numba.carray(p, n_p), results)
    return 1


DENSITY = Entry(_density, n_arrays=4)
