"""The log density on JAX arrays: the kernel's formulas, with loops that all rows take together."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from zeromass.distributions.jax_backend.sharing import shared
from zeromass.distributions.kernel import density, elementary, series


def _add_up(step: Callable[[Array], tuple[Array, Array]], shape: tuple[int, ...]) -> Array:
    """Add ``step(0)``, ``step(1)`` and so on, while any row says that it needs more."""

    def add(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        terms, more = step(state[0])
        return state[0] + 1, state[1] + terms, more.any()

    start = jnp.float64(0), jnp.zeros((4, *shape)), jnp.bool(True)
    return jax.lax.while_loop(lambda state: state[2], add, start)[1]


def _sum_counts(log_m: Array, p: Array) -> tuple[Array, ...]:
    m = jnp.exp(log_m)
    start = jnp.maximum(1.0, jnp.floor(m))

    def term(offset: Any) -> tuple[Array, Array, Array, Array]:
        n, gap = jnp.maximum(start + offset, 1.0), (start - m) + offset
        deviance = shared(elementary.poisson_deviance)(n, m, gap, jnp.log(n) - log_m)
        shape_error, shape_slope = shared(elementary.stirling_error)(n * (2 - p) / (p - 1))
        value = -deviance / (p - 1) - (shared(elementary.stirling_error)(n)[0] + shape_error)
        return jnp.where(start + offset >= 1, value, -jnp.inf), gap, deviance, shape_slope

    sides = jnp.arange(2.0).reshape(2, *[1] * m.ndim)
    peak = term(sides)[0].max(axis=0)

    def step(k: Array) -> tuple[Array, Array]:
        value, *factors = term(sides + (2 * sides - 1) * k)
        weight = jnp.exp(value - peak)
        terms = jnp.stack([weight, *(weight * factor for factor in factors)])
        return terms.sum(axis=1), value > peak - series.NEGLIGIBLE

    total, *sums = _add_up(step, m.shape)
    return shared(series.h_of_sum)(peak, total, *(item / total for item in sums), p)


def _integrate_counts(m: Array, p: Array, needed: Array) -> tuple[Array, ...]:
    spacing, (below, above) = shared(series.node_spacing)(m, p), shared(series.integral_nodes)(m, p)

    def step(k: Array) -> tuple[Array, Array]:
        weight, exponent, *slopes = shared(series.integrand)((k - below) * spacing, m, p)
        terms = weight * jnp.stack([jnp.ones_like(m), exponent - 0.5, *slopes])
        return terms, needed & (k < below + above)

    total, *sums = _add_up(step, m.shape)
    return shared(series.h_of_integral)(total * spacing, *(item / total for item in sums), p)


def _count_sum(u: Array, p: Array) -> list[Array]:
    log_m, far = u - jnp.log(2 - p), u > series.SADDLEPOINT_FROM
    wide = shared(series.is_wide)(jnp.exp(log_m), p) & ~far
    # A row gets harmless values in the routes that it doesn't take, so that they end at once.
    summed = _sum_counts(jnp.where(wide | far, -100.0, log_m), p)
    integrated = _integrate_counts(jnp.where(wide, jnp.exp(log_m), 1e4), p, wide)
    routes = zip(shared(series.saddlepoint)(u), integrated, summed, strict=True)
    return [jnp.select([far, wide], [limit, integral], total) for limit, integral, total in routes]


@jax.jit
def log_density(y: Array, mu: Array, phi: Array, p: Array) -> Array:
    """Return the log density and its derivatives in log mu, log phi and p, stacked."""
    y, mu, phi, p = jnp.broadcast_arrays(y, mu, phi, p)
    valid, positive = shared(density.is_valid)(mu, phi, p) & (y == y), y > 0
    anchor = jnp.where(positive, y, mu)
    log_y = jnp.log(anchor)
    u = (2 - p) * log_y - jnp.log(phi)
    ratio = shared(elementary.log_ratio)(mu, anchor)
    deviance, by_mu, by_p = shared(density.deviance_terms)(u, ratio, p, y == 0)
    possible = valid & (y >= 0) & (y < jnp.inf) & (deviance < jnp.inf)
    needed = possible & positive
    count_sum = _count_sum(jnp.where(needed, u, -100.0), jnp.where(needed, p, 1.5))
    h, h_by_u, h_by_p = (jnp.where(needed, item, 0.0) for item in count_sum)
    value, by_phi = -deviance - jnp.where(positive, log_y, 0.0) + h, deviance - h_by_u
    slopes = (jnp.where(possible, s, 0.0) for s in (by_mu, by_phi, by_p + h_by_p + log_y * by_phi))
    return jnp.stack([jnp.where(possible, value, jnp.where(valid, -jnp.inf, jnp.nan)), *slopes])
