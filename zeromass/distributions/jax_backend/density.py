"""The log density on JAX arrays: the kernel's formulas, with loops that all rows take together."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from zeromass.distributions.jax_backend.sharing import shared
from zeromass.distributions.kernel import density, elementary, series

_TABULATED = 256


def _add_up(terms: Callable[[Any], Any], summands: Callable[..., tuple[Any, Array]]) -> Any:
    """Add ``summands(*terms(k))`` for k = 0, 1, ..., while any row says that it needs more.

    The terms are carried into the next round, or XLA would compute them again for each sum.
    """

    def add(state: tuple[Any, ...]) -> tuple[Any, ...]:
        k, current, sums, _ = state
        new, more = summands(*current)
        return k + 1, terms(k + 1), [a + b for a, b in zip(sums, new, strict=True)], more.any()

    first = terms(0.0)
    start = jnp.float64(0), first, [jnp.zeros_like(first[0])] * 4, jnp.bool(True)
    return jax.lax.while_loop(lambda state: state[3], add, start)[2]


def _of_counts(n: Array, p: Array) -> tuple[Array, Array, Array]:
    """Return log n, the Stirling errors of the count and the shape, and the shape's slope."""
    shape_error, shape_slope = shared(elementary.stirling_error)(n * (2 - p) / (p - 1))
    return jnp.log(n), shared(elementary.stirling_error)(n)[0] + shape_error, shape_slope


def _sum_counts(log_m: Array, p: Array, tabulate: bool) -> tuple[Array, ...]:
    m, sides = jnp.exp(log_m), jnp.array([[0.0], [1.0]])
    start = jnp.maximum(1.0, jnp.floor(m))
    table = _of_counts(jnp.arange(1.0, _TABULATED + 1), p.max()) if tabulate else None

    def terms(k: Any) -> tuple[Array, ...]:
        offset = sides + (2 * sides - 1) * k
        n, gap = jnp.maximum(start + offset, 1.0), (start - m) + offset
        at = jnp.minimum(n, _TABULATED).astype(int) - 1
        log_n, error, slope = (part[at] for part in table) if table else _of_counts(n, p)
        deviance = shared(elementary.poisson_deviance)(n, m, gap, log_n - log_m)
        value = jnp.where(start + offset >= 1, -deviance / (p - 1) - error, -jnp.inf)
        return value, gap, deviance, slope

    peak = terms(0.0)[0].max(axis=0)

    def summands(value: Array, *factors: Array) -> tuple[list[Array], Array]:
        weight = jnp.exp(value - peak)
        return [weight, *(weight * f for f in factors)], value > peak - series.NEGLIGIBLE

    total, *sums = (item.sum(axis=0) for item in _add_up(terms, summands))
    return shared(series.h_of_sum)(peak, total, *(item / total for item in sums), p)


def _integrate_counts(m: Array, p: Array) -> tuple[Array, ...]:
    spacing, (below, above) = shared(series.node_spacing)(m, p), shared(series.integral_nodes)(m, p)

    def terms(k: Any) -> tuple[Array, ...]:
        return *shared(series.integrand)((k - below) * spacing, m, p), k < below + above

    def summands(weight: Array, exponent: Array, *rest: Array) -> tuple[list[Array], Array]:
        return [weight, weight * (exponent - 0.5), weight * rest[0], weight * rest[1]], rest[2]

    total, *sums = _add_up(terms, summands)
    return shared(series.h_of_integral)(total * spacing, *(item / total for item in sums), p)


def _count_sum(u: Array, p: Array) -> list[Array]:
    log_m, far = u - jnp.log(2 - p), u > series.SADDLEPOINT_FROM
    wide = shared(series.is_wide)(jnp.exp(log_m), p) & ~far
    # A row gets harmless values in the routes that it doesn't take, so that they end at once.
    narrow = jnp.where(wide | far, -100.0, log_m)
    # With one p and at most 100 events, every count that matters is in a table that all rows share.
    alike = (p == p.max()).all() & (narrow < jnp.log(100.0)).all()
    summed = jax.lax.cond(alike, *(partial(_sum_counts, narrow, p, way) for way in (True, False)))
    integrate = partial(_integrate_counts, jnp.where(wide, jnp.exp(log_m), 1e4), p)
    integrated = jax.lax.cond(wide.any(), integrate, lambda: summed)
    routes = zip(shared(series.saddlepoint)(u), integrated, summed, strict=True)
    return [jnp.select([far, wide], [limit, integral], total) for limit, integral, total in routes]


@jax.jit
def log_density(y: Array, mu: Array, phi: Array, p: Array) -> tuple[Array, ...]:
    """Return the log density and its derivatives in log mu, log phi and p, for vectors."""
    if y.size == 0:
        return (y,) * 4
    valid, positive = shared(density.is_valid)(mu, phi, p) & (y == y), y > 0
    anchor = jnp.where(positive, y, mu)
    log_y = jnp.log(anchor)
    u = (2 - p) * log_y - jnp.log(phi)
    ratio = shared(elementary.log_ratio)(mu, anchor)
    deviance, by_mu, by_p = shared(density.deviance_terms)(u, ratio, p, y == 0)
    possible = valid & (y >= 0) & (y < jnp.inf) & (deviance < jnp.inf)
    needed = possible & positive
    count_sum = _count_sum(jnp.where(needed, u, -100.0), jnp.where(valid, p, 1.5))
    h, h_by_u, h_by_p = (jnp.where(needed, item, 0.0) for item in count_sum)
    value, by_phi = -deviance - jnp.where(positive, log_y, 0.0) + h, deviance - h_by_u
    slopes = (jnp.where(possible, s, 0.0) for s in (by_mu, by_phi, by_p + h_by_p + log_y * by_phi))
    return jnp.where(possible, value, jnp.where(valid, -jnp.inf, jnp.nan)), *slopes
