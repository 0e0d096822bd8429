"""Rank-normalised split R-hat and effective sample sizes (Vehtari et al. 2021), as in ArviZ.

ArviZ takes milliseconds for a parameter, and a fit may have thousands. Here one sort serves all
three statistics, and autocorrelations are computed only as far as they are used.
"""

import math

import numpy as np
from scipy.special import ndtri

from zeromass.distributions.kernel.compiler import Floats, cached, internal
from zeromass.distributions.kernel.elementary import accumulate, dot
from zeromass.parallel import in_threads

# The quantiles of the tail's sample size, which are ArviZ's by default.
_TAILS = 0.055, 0.945
_FEWEST_DRAWS = 4
# A block this small is transposed within the processor's cache.
_BLOCK_VALUES = 128_000


def convergence(values: np.ndarray) -> Floats:
    """Return rows of R-hat, bulk ESS and tail ESS, from draws by (chain, draw, parameter).

    A lone chain's R-hat compares its halves. A parameter with a missing draw gets NaN.
    """
    chains, draws, size = values.shape
    if draws < _FEWEST_DRAWS or not size:
        return np.full((3, size), np.nan)
    half, flat = draws // 2, values.reshape(-1, size)
    count = 2 * chains * half
    # Each draw's place in the split chains. The middle one of an odd number has none.
    place = np.full((chains, draws), -1)
    place[:, :half], place[:, -half:] = np.hsplit(np.arange(count).reshape(chains, -1), 2)
    # Ties share their mean rank, which may be a half.
    normal = ndtri((np.arange(2, 2 * count + 1) / 2 - 3 / 8) / (count + 1 / 4))
    step = max(8, _BLOCK_VALUES // len(flat))

    def of_block(first: int) -> Floats:
        block = np.array(flat[:, first : first + step].T, np.float64, order="C")
        return _statistics(block, block.argsort(axis=1), place.ravel(), normal, half)

    return np.hstack(list(in_threads(of_block, range(0, size, step))))


@cached
def _statistics(
    block: Floats, orders: np.ndarray, place: np.ndarray, normal: Floats, half: int
) -> Floats:
    count = (normal.size + 1) // 2
    found, series = np.empty((3, len(block))), np.empty(count)
    ordered, folded = np.empty(count), np.empty(count)
    at, folded_at = np.empty(count, np.uint32), np.empty(count, np.uint32)
    for k in range(len(block)):
        values, order, n = block[k], orders[k], 0
        if math.isnan(values[order[-1]]):
            found[0, k] = found[1, k] = found[2, k] = np.nan
            continue
        for i in order:
            if place[i] >= 0:
                ordered[n], at[n] = values[i], place[i]
                n += 1
        _rank_normalise(ordered, at, normal, series)
        within, between = _centre(series, half)
        ratio, found[1, k] = between / within, _sample_size(series, half, within, between)
        _fold(ordered, at, folded, folded_at)
        _rank_normalise(folded, folded_at, normal, series)
        within, between = _centre(series, half)
        ratio = between / within if between / within > ratio else ratio
        found[0, k], found[2, k] = math.sqrt(ratio + (half - 1) / half), np.inf
        for tail in _TAILS:
            quantile = values[order[int(tail * (order.size - 1))]]
            for i in range(count):
                series[at[i]] = ordered[i] <= quantile
            within, between = _centre(series, half)
            found[2, k] = min(found[2, k], _sample_size(series, half, within, between))
    return found


@internal
def _rank_normalise(ordered: Floats, at: np.ndarray, normal: Floats, series: Floats) -> None:
    """Write the normal scores of sorted values to their places."""
    first = 0
    for last in range(ordered.size):
        if last + 1 == ordered.size or ordered[last + 1] != ordered[last]:
            for i in range(first, last + 1):
                series[at[i]] = normal[first + last]
            first = last + 1


@internal
def _fold(ordered: Floats, at: np.ndarray, folded: Floats, folded_at: np.ndarray) -> None:
    """Sort the distances from the median, by merging inwards from the two ends."""
    low, high = 0, ordered.size - 1
    median = (ordered[high // 2] + ordered[high // 2 + 1]) / 2
    for i in range(high, -1, -1):
        below, above = abs(ordered[low] - median), abs(ordered[high] - median)
        is_low = below > above
        folded[i], folded_at[i] = max(below, above), at[low if is_low else high]
        low, high = low + is_low, high - 1 + is_low


@internal
def _centre(series: Floats, length: int) -> tuple[float, float]:
    """Take out each chain's mean. Return the variances within chains and between their means."""
    chains, total, squares = series.size // length, 0.0, 0.0
    for first in range(0, series.size, length):
        chain, mean = series[first : first + length], 0.0
        for i in range(length):
            mean = accumulate(mean, chain[i])
        mean /= length
        for i in range(length):
            chain[i] -= mean
        total, squares = total + mean, squares + mean * mean
    return dot(series, series) / (series.size - chains), (squares - total**2 / chains) / (
        chains - 1
    )


@internal
def _sample_size(centred: Floats, length: int, within: float, between: float) -> float:
    """Sum pairs of autocorrelations while they are positive, and keep them from rising."""
    count, variance = centred.size, within * (length - 1) / length + between
    if variance <= 0:
        return float(count)
    even, odd = 1.0, 1 - (within - _autocovariance(centred, length, 1)) / variance
    lag, total, pair = 2, 0.0, np.inf
    while lag < length - 2 and even + odd > 0:
        pair = min(pair, even + odd)
        even = 1 - (within - _autocovariance(centred, length, lag)) / variance
        odd = 1 - (within - _autocovariance(centred, length, lag + 1)) / variance
        lag, total = lag + 2, total + pair
    last = even if even > 0 or even + odd >= 0 else 0.0
    return count / max(2 * total - 1 + last, 1 / math.log10(count))


@internal
def _autocovariance(centred: Floats, length: int, lag: int) -> float:
    total = 0.0
    for first in range(0, centred.size, length):
        total += dot(centred[first + lag : first + length], centred[first:])
    return total / centred.size
