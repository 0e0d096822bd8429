"""Place the two correlated normals of each group by their joint distribution given the globals.

At the centre the likelihood has information J in a group's normals z, whose mean is m. Other sds
and another correlation multiply z by a triangular A before it meets the data. Then z has precision
P = I + A'JA and mean P^-1 A' (I + J) m. Each array holds the first normals and then the second.
"""

import math

from zeromass.distributions.kernel.compiler import Floats, inlined, internal
from zeromass.distributions.kernel.elementary import accumulate, log

type Three = tuple[float, float, float]
type _Slopes = tuple[Three, Three, Three]


@internal
def loading(one: float, other: float, logit: float, centre: float) -> tuple[Three, _Slopes]:
    """Return A's entries by rows, and their slopes in the log sds and the correlation's logit."""
    rho, stretch = math.tanh(logit / 2), math.cosh(centre / 2)
    rest, a, scale = 1.0 / math.cosh(logit / 2), math.exp(one), math.exp(other) * stretch
    gained, lost, c = scale * rho, a * math.tanh(centre / 2) * stretch, scale * rest
    slopes = (a, -lost, 0.0), (0.0, gained, c), (0.0, c * rest / 2, -c * rho / 2)
    return (a, gained - lost, c), slopes


@inlined
def _conditional(
    entries: Three, information: Three, mean: tuple[float, float]
) -> tuple[float, ...]:
    """Return the first's variance, the second's given it and its slope on it, and the pieces."""
    (a, b, c), (j11, j12, j22) = entries, information
    h1, h2 = (1.0 + j11) * mean[0] + j12 * mean[1], j12 * mean[0] + (1.0 + j22) * mean[1]
    m11, m21, v2 = j11 * a + j12 * b, j12 * a + j22 * b, 1.0 / (1.0 + c * c * j22)
    t = c * m21 * v2
    return (
        1.0 / (1.0 + a * m11 + (b - c * t) * m21),
        v2,
        t,
        a * h1 + b * h2,
        c * h2,
        h1,
        h2,
        m11,
        m21,
    )


@internal
def forward(
    entries: Three, diagonal: Floats, mixed: Floats, means: Floats, noise: Floats, normals: Floats
) -> float:
    """Write the normals, and return the log of the map's Jacobian."""
    n, jacobian = mixed.size, 0.0
    j22, other_means, other_noise, others = diagonal[n:], means[n:], noise[n:], normals[n:]
    for i in range(n):
        own = (diagonal[i], mixed[i], j22[i]), (means[i], other_means[i])
        v1, v2, t, g1, g2 = _conditional(entries, own[0], own[1])[:5]
        normals[i] = z1 = v1 * (g1 - t * g2) + math.sqrt(v1) * noise[i]
        others[i] = v2 * g2 - t * z1 + math.sqrt(v2) * other_noise[i]
        jacobian = accumulate(jacobian, 0.5 * log(v1 * v2))
    return jacobian


@internal
def backward(
    entries: Three,
    moves: _Slopes,
    diagonal: Floats,
    mixed: Floats,
    means: Floats,
    noise: Floats,
    slopes: Floats,
) -> Three:
    """Pass the normals' slopes to the noise and the means, in place, and return the globals'."""
    (a, b, c), n, by_a, by_b, by_c = entries, mixed.size, 0.0, 0.0, 0.0
    last, other_means, other_noise, others = diagonal[n:], means[n:], noise[n:], slopes[n:]
    for i in range(n):
        j11, j12, j22, d2 = diagonal[i], mixed[i], last[i], others[i]
        found = _conditional(entries, (j11, j12, j22), (means[i], other_means[i]))
        v1, v2, t, g1, g2, h1, h2, m11, m21 = found
        s1, s2, d1 = math.sqrt(v1), math.sqrt(v2), slopes[i] - t * d2
        centre, by_g1 = v1 * (g1 - t * g2), d1 * v1
        by_g2, by_p11 = d2 * v2 - by_g1 * t, -v1 * (d1 * (centre + 0.5 * s1 * noise[i]) + 0.5)
        by_t = -d2 * (centre + s1 * noise[i]) - by_g1 * g2 - by_p11 * c * m21
        by_p12 = by_t * v2 - by_p11 * t
        by_p22 = -v2 * (d2 * (v2 * g2 + 0.5 * s2 * other_noise[i]) + 0.5 + by_t * t)
        by_a = accumulate(by_a, 2.0 * by_p11 * m11 + by_p12 * c * j12 + by_g1 * h1)
        by_b = accumulate(by_b, 2.0 * by_p11 * m21 + by_p12 * c * j22 + by_g1 * h2)
        by_c = accumulate(by_c, by_p12 * m21 + 2.0 * by_p22 * c * j22 + by_g2 * h2)
        by_h1, by_h2 = by_g1 * a, by_g1 * b + by_g2 * c
        means[i] = (1.0 + j11) * by_h1 + j12 * by_h2
        other_means[i] = j12 * by_h1 + (1.0 + j22) * by_h2
        slopes[i], others[i] = d1 * s1, d2 * s2
    one, other, logit = moves
    return (
        one[0] * by_a + one[1] * by_b,
        other[1] * by_b + other[2] * by_c,
        logit[1] * by_b + logit[2] * by_c,
    )
