"""The posterior of fields on a grid, and of series along their times."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from zeromass.inference.posterior import Draws
from zeromass.latent import AR1, Field, Process
from zeromass.latent.sequential.process import COPY, PLACE, TIME
from zeromass.prediction.terms import Reported, summarise_term

_CELLS, _MAP_DRAWS = 80, 200
_MOST_MAPS, _MOST_SERIES = 10, 6


class Copy(NamedTuple):
    """One of a term's fields or series, with its title and its points' numbers."""

    title: str
    points: np.ndarray


def _copies(term: Process, most: int) -> list[Copy]:
    """Return an even selection of them. A field has one at each of its times."""
    column = TIME if isinstance(term, Field) and term.clock else COPY
    members = list(pd.Series(key := term.points[:, column]).groupby(key).indices.items())
    chosen = np.unique(np.linspace(0, len(members) - 1, most).round().astype(int))
    name = f"{term.part}: {term.name}"
    name += f" ({len(chosen)} of {len(members):,})" * (len(chosen) < len(members))
    keys = np.array([members[k][0] for k in chosen])
    if term.clock and column == TIME:
        labels = term.clock.labels(keys)
    elif term.copies:
        labels = term.copies.labels[keys.astype(np.intp)]
    else:
        return [Copy(name, members[0][1])]
    return [
        Copy(f"{name}\n{label}", members[k][1]) for k, label in zip(chosen, labels, strict=True)
    ]


def _cells(term: Field) -> np.ndarray:
    """Return the centres of a grid's cells that lie near the fitted places."""
    places, step = np.unique(term.points[:, PLACE], axis=0), 1 / _CELLS
    tree = KDTree(places)
    reach = max(2 * np.quantile(tree.query(places, [2])[0], 0.9), step)
    axes = (np.arange(-2 * step, end + 3 * step, step) for end in places.max(axis=0))
    cells = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
    return cells[tree.query(cells)[0] <= reach]


def fields(reported: Reported, prob: float) -> dict[str, pd.DataFrame]:
    """Return each field's mean and sd, by the two coordinates."""
    own, wide = (draws.thin(_MAP_DRAWS) for draws in (reported[0], reported[1] or reported[0]))
    tables = {}
    for term in (term for term in own.spec.processes if isinstance(term, Field)):
        cells = _cells(term)
        places = (term.origin + term.diagonal * cells).T
        index = pd.MultiIndex.from_arrays(list(places), names=term.coordinates)
        for title, members in _copies(term, _MOST_MAPS):
            points = np.tile(term.points[members[0]], (len(cells), 1))
            points[:, PLACE] = cells
            beyond = term.beyond(points, joint=False)
            means, sds = beyond.moments(wide.values)
            sd = np.sqrt(means.var(axis=0) + np.square(sds).mean(axis=0))
            mean = beyond.draw(own.values, None).mean(axis=0)
            tables[title] = pd.DataFrame({"mean": mean, "sd": sd}, index)
    return tables


def series(reported: Reported, prob: float) -> dict[str, pd.DataFrame]:
    """Summarise each series at its fitted times, about its average."""

    def of(term: AR1, members: np.ndarray) -> pd.DataFrame:
        def centred(draws: Draws) -> np.ndarray:
            effects = draws.values[term.variable("effect")][:, members]
            return effects - effects.mean(axis=1, keepdims=True)

        assert term.clock is not None
        times = term.clock.times(term.points[members, TIME]).rename(term.time)
        return summarise_term(reported, centred, times, prob)

    terms = (term for term in reported[0].spec.processes if isinstance(term, AR1))
    return {
        own.title: of(term, own.points) for term in terms for own in _copies(term, _MOST_SERIES)
    }
