"""Which rows are next to which, in time and in space."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from zeromass.design.clock import as_dates
from zeromass.design.frames import is_missing, kind_of, read_numbers, require_columns
from zeromass.design.periods import Periods
from zeromass.design.rows import number_distinct
from zeromass.errors import DataError, ModelError, refuse_rows
from zeromass.specification.specification import Specification

_NEAREST = 5
# A step of more than this many usual ones is a gap.
_GAP = 1.5
# Factors tell series apart if they leave at least this share of the rows a time of their own.
UNTIED = 0.9
_DEGREES = "lon|long|lng|longitude", "lat|latitude"
_COORDINATES = _DEGREES, ("easting", "northing")


@dataclass(frozen=True)
class Neighbours:
    """Pairs of neighbouring units. A unit is the rows of one place, or of one series at one time.

    Attributes
    ----------
    within
        ``"time"``, ``"space"`` or ``"group"``.
    columns
        Those that the pairs come from.
    unit
        Each row's.
    series
        The columns that tell series apart.
    """

    within: str
    columns: tuple[str, ...]
    unit: np.ndarray
    later: np.ndarray
    earlier: np.ndarray
    series: tuple[str, ...] = ()

    def take(self, rows: np.ndarray) -> Neighbours:
        """Return the same pairs, for copies of the rows."""
        return replace(self, unit=self.unit[rows])


def in_sequence(
    series: np.ndarray, time: np.ndarray, most: int = 1
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's unit, and the later and earlier of units up to ``most`` steps apart.

    Single steps stop at a gap, and at a missing time.
    """
    periods = Periods.of(series, time)
    assert periods.time is not None
    steps = [(np.flatnonzero(periods.rank >= k), k) for k in range(1, most + 1)]
    later, earlier = np.hstack([(own, own - k) for own, k in steps])
    elapsed = periods.time[later] - periods.time[earlier]
    kept = np.isfinite(elapsed)
    if most == 1 and kept.any():
        kept = elapsed <= _GAP * np.median(elapsed[kept])
    return periods.of_row, later[kept], earlier[kept]


def _numbers(frame: pd.DataFrame, argument: str, name: str, given: bool) -> np.ndarray:
    """Read a column of times or coordinates. One that the user didn't name may have holes."""
    require_columns(frame, [name], f"{argument}=")
    column = as_dates(frame[name])
    missing = is_missing(column)
    problem = f"{argument}= needs a value in every row, but {name!r} is missing or unreadable"
    refuse_rows(frame[name], missing & given, problem, "Fill them in, and fit again.")
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    if kind_of(column) is None:
        kinds = "numbers or dates" if argument == "time" else "numbers"
        raise DataError(
            f"{argument}= needs {kinds}, but {name!r} holds text. Convert it with pd.to_numeric or "
            "pd.to_datetime, and fit again."
        )
    values = np.full(len(column), np.nan)
    values[~missing] = read_numbers(column[~missing])
    return values


def _series(
    spec: Specification, frame: pd.DataFrame, name: str, time: np.ndarray
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return each row's series: its own group, split by the fewest factors that untie its times."""

    def distinct(*keys: np.ndarray) -> int:
        return len(number_distinct(keys, len(time))[1])

    factors = {c.name: pd.factorize(frame[c.name])[0] for c in spec.design.columns if c.levels}
    copies = (term.copies for term in spec.processes if term.time == name)
    factors = {own.name: own.encode(frame) for own in copies if own} | factors
    # One whose levels each have a single time makes no series.
    keys = {
        k: codes
        for k, codes in {**spec.rows.codes, **factors}.items()
        if k != name and distinct(codes) < distinct(codes, time)
    }
    own = [spec.own_group] if spec.own_group in keys else []
    chosen, count = list(own), distinct(time, *(keys[k] for k in own))
    while count < len(time) and keys.keys() - chosen:
        counts = {k: distinct(time, keys[k], *map(keys.__getitem__, chosen)) for k in keys}
        best = max(counts, key=lambda k: (counts[k], -keys[k].max()))
        if counts[best] < count / UNTIED:
            break
        chosen, count = [*chosen, best], counts[best]
    chosen = chosen if count >= UNTIED * len(time) else own
    return number_distinct([keys[k] for k in chosen], len(time))[0], tuple(chosen)


def read_time(
    spec: Specification, frame: pd.DataFrame, given: Any
) -> tuple[str, np.ndarray] | None:
    """Return the column of times and its values: as given, the model's, or the only dates."""
    if not isinstance(given, str | None):
        raise ModelError(f"time= takes a column's name, not a {type(given).__name__}.")
    own = spec.design.roles.state_time, *(term.time for term in spec.processes)
    name = next(filter(None, own), None) if given is None else given
    if name is None:
        heads = ((k, column.dropna().iloc[:100]) for k, column in frame.items())
        dates = [k for k, head in heads if kind_of(as_dates(head)) == "dates"]
        if len(dates) != 1 or not isinstance(dates[0], str) or not frame.columns.is_unique:
            return None
        name = dates[0]
    return name, _numbers(frame, "time", name, given is not None)


def in_time(
    spec: Specification, frame: pd.DataFrame, name: str, time: np.ndarray, given: bool
) -> Neighbours | None:
    """Pair each time of each series with the one before."""
    series, columns = _series(spec, frame, name, time)
    unit, later, earlier = in_sequence(series, time)
    if given and not len(later):
        raise DataError(
            f"time={name!r} has one value, so no row follows another. Name another column."
        )
    return Neighbours("time", (name,), unit, later, earlier, columns) if len(later) else None


def _named(names: Any, patterns: tuple[str, str]) -> list[str]:
    """Return the two columns with these names, if there is just one of each."""
    found = [[k for k in names if re.fullmatch(p, str(k), re.IGNORECASE)] for p in patterns]
    return [own[0] for own in found] if all(len(own) == 1 for own in found) else []


def in_space(frame: pd.DataFrame, given: Any) -> Neighbours | None:
    """Pair each place with its nearest ones, by the columns given or by those named as such."""
    names = given
    if given is None:
        names = next(filter(None, (_named(frame.columns, own) for own in _COORDINATES)), None)
        if not names or any(frame[k].dtype.kind not in "fiu" for k in names):
            return None
        frame = frame[names].replace([np.inf, -np.inf], np.nan)
    named = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    if not named or len(names) != 2 or names[0] == names[1]:
        raise ModelError(f'space= takes the names of two columns, as in ["X", "Y"], not {names!r}.')
    names = (degrees := _named(names, _DEGREES)) or names
    x, y = (_numbers(frame, "space", name, given is not None) for name in names)
    unit, first = number_distinct([x, y], len(frame))
    known = np.flatnonzero(np.isfinite(x + y)[first])
    if len(known) < 3:
        if given is None:
            return None
        raise DataError(f"space={given!r} has fewer than three places. Name other columns.")
    points = np.column_stack([x, y])[first[known]]
    if degrees and np.abs(points[:, 1]).max() <= 90:  # Then they lie on a sphere.
        lon, lat = np.radians(points).T
        points = np.column_stack([np.cos(lon), np.sin(lon), np.tan(lat)]) * np.cos(lat)[:, None]
    count = min(_NEAREST, len(known) // 2)
    nearest = KDTree(points).query(points, range(2, count + 2))[1]
    pairs = np.sort([known.repeat(count), known[nearest.ravel()]], axis=0)
    earlier, later = pairs[:, number_distinct(pairs, pairs.shape[1])[1]]
    return Neighbours("space", tuple(names), unit, later, earlier)
