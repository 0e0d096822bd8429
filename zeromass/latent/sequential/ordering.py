"""Order places from coarse to fine, and find each one's nearest earlier places."""

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from zeromass.design.rows import number_distinct

_FINEST = 1e-9


def coarse_to_fine(sets: np.ndarray, places: np.ndarray, n_given: int = 0) -> np.ndarray:
    """Return an order of the places after the first ``n_given``, spread out within each set.

    It is nearly farthest first: on ever finer grids, each empty cell gets its most central place.
    """
    done, order = np.arange(len(places)) < n_given, [np.zeros(0, np.intp)]
    width, rng = 2 * max(np.ptp(places, axis=0).max(), _FINEST), np.random.default_rng(0)
    middle = (places.min(axis=0) + places.max(axis=0)) / 2
    while not done.all() and width > _FINEST:
        scaled = (places - middle) / width
        cells = np.rint(scaled)
        cell, first = number_distinct([sets, *cells.T], len(places))
        free = np.flatnonzero(np.bincount(cell, done, len(first))[cell] == 0)
        offsets = pd.Series(np.square(scaled[free] - cells[free]).sum(axis=1), free)
        chosen = offsets.groupby(cell[free]).idxmin().to_numpy(np.intp)
        order.append(chosen[rng.permutation(len(chosen))])
        done[chosen], width = True, width / np.sqrt(2)
    return np.concatenate([*order, np.flatnonzero(~done)])


def nearest_among(candidates: np.ndarray, places: np.ndarray, count: int) -> np.ndarray:
    """Return each place's nearest candidates, with -1 where there are too few."""
    found = KDTree(candidates).query(places, range(1, count + 1))[1]
    return np.where(found < len(candidates), found, -1)


def nearest_earlier(places: np.ndarray, n_given: int, count: int) -> np.ndarray:
    """Return the same among the places before each, for those after the first ``n_given``."""
    parents, end = np.full((len(places), count), -1), len(places)
    while end > n_given:
        # Half or more of these are before any place that is asked about.
        tree, left, asked = KDTree(places[:end]), np.arange(max(end // 2, n_given), end), count
        while len(left):
            asked = min(2 * asked, end)
            found = tree.query(places[left], range(1, asked + 1))[1]
            earlier = found < left[:, None]
            rank = earlier.cumsum(axis=1)
            row, column = np.nonzero(earlier & (rank <= count))
            parents[left[row], rank[row, column] - 1] = found[row, column]
            left = left[rank[:, -1] < np.minimum(count, left)]
        end //= 2
    return parents[n_given:]
