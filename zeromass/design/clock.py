"""Times as steps since the first one."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from zeromass.design.frames import kind_of, read_numbers
from zeromass.errors import DataError, refuse_rows

_ISO_DATE = r"\d{4}-\d\d-\d\d(?:[ T].*)?"
_SECONDS = {"day": 86_400, "hour": 3600, "minute": 60, "second": 1}


def as_dates(column: pd.Series) -> pd.Series:
    """Return periods as dates, and ISO dates that were left as text, as read_csv leaves them."""
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    first = column.dropna().iloc[:100]
    if len(first) and all(isinstance(v, str) and re.fullmatch(_ISO_DATE, v) for v in first):
        return pd.to_datetime(column.astype(object), format="ISO8601", errors="coerce", utc=True)
    return column


def _plain(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(column.cat.categories.dtype)
    dates, problem = as_dates(column), f"{column.name!r} is not a date"
    refuse_rows(column, dates.isna(), problem, "Correct or drop them.")
    return dates


def _months(dates: pd.DatetimeIndex) -> np.ndarray:
    return (12 * dates.year + dates.month).to_numpy(float)


def _day_of_month(dates: pd.DatetimeIndex) -> int | None:
    """Return the day that all share, with -1 for the last."""
    if dates.is_month_end.all():
        return -1
    return int(dates.day[0]) if dates.day.nunique() == 1 else None


def _on_the_wall(column: pd.Series) -> pd.DatetimeIndex:
    """Return local dates, which summer time leaves whole days apart."""
    if column.dtype == object:  # Each may have its own offset.
        column = column.map(lambda value: pd.Timestamp(value).tz_localize(None))
    return pd.DatetimeIndex(column).tz_localize(None)


class Clock(NamedTuple):
    """How a column's values count steps.

    Attributes
    ----------
    unit
        ``"month"`` or ``"day"`` of the calendar, ``"second"``, ``"number"`` for whole numbers, or
        None for any times, with dates as days.
    first, step
        The earliest time and the length of a step, in that unit.
    day
        Under months, the day of each. Under seconds, 0 for dates and None for durations.
    """

    unit: str | None
    first: float = 0
    step: float = 1
    day: int | None = None

    @classmethod
    def learn(cls, column: pd.Series, whole: bool) -> Clock:
        """Return it. With ``whole``, its step is the longest that divides every gap."""
        if not whole:
            return cls(None, float(read_numbers(column).min()))
        column, unit, day = _plain(column), "number", None
        if (kind := kind_of(column)) == "dates":
            dates = _on_the_wall(column)
            daily = (dates - dates.normalize()).nunique() == 1
            day = _day_of_month(dates) if daily else None
            unit = "month" if day else "day" if daily else "second"
            day = day if daily else 0
        elif kind == "durations":
            unit = "second"
        values = cls(unit, day=day)._read(column)
        if len(gaps := np.diff(np.unique(values))) == 0:
            raise DataError(f"{column.name!r} has one value, so nothing can change over it.")
        problem = f"Times must be whole steps apart, but {column.name!r} is not"
        remedy = "Number the steps with whole numbers, or round dates with .dt.floor."
        refuse_rows(column, ~((values - values.min()) % 1 == 0), problem, remedy)
        step = float(np.gcd.reduce(gaps.astype(np.int64)))
        if unit == "second" and step < min(gaps.min(), _SECONDS["hour"]):  # Stamps of the moment.
            refuse_rows(column, (values - values.min()) % gaps.min() != 0, problem, remedy)
        return cls(unit, float(values.min()), step, day)

    def _read(self, column: pd.Series) -> np.ndarray:
        if self.unit in (None, "number"):
            return read_numbers(column).to_numpy()
        if self.unit == "second":
            return (read_numbers(column).to_numpy() * _SECONDS["day"]).round(3)
        if kind_of(column) != "dates":
            raise DataError(f"{column.name!r} must hold dates. Convert it with pd.to_datetime.")
        dates = _on_the_wall(column)
        if self.unit == "day":
            return (dates.normalize() - pd.Timestamp(0).as_unit("s")).days.to_numpy(float)
        on_the_day = dates.is_month_end if self.day == -1 else dates.day == self.day
        return np.where(on_the_day, _months(dates), np.nan)

    def steps(self, column: pd.Series) -> np.ndarray:
        """Return how many steps each value lies after the first fitted one."""
        steps = (self._read(_plain(column) if self.unit else column) - self.first) / self.step
        if self.unit is not None:
            problem = f"{column.name!r} is not a whole number of steps of {self} from the fitted"
            refuse_rows(column, ~(steps % 1 == 0), f"{problem} times", "Move or drop them.")
        return steps

    def times(self, steps: np.ndarray) -> pd.Index:
        """Return the times of some steps, as dates if they were dates."""
        counts = self.first + self.step * steps
        if self.unit == "month":
            months = pd.PeriodIndex.from_ordinals((counts - 12 * 1970 - 1).astype(int), freq="M")
            days = months.days_in_month if self.day == -1 else np.full(len(steps), self.day)
            return months.to_timestamp() + pd.to_timedelta(days - 1, "D")
        if self.unit == "day" or (self.unit == "second" and self.day is not None):
            return pd.to_datetime(counts, unit="D" if self.unit == "day" else "s")
        if self.unit == "second":
            return pd.to_timedelta(counts, "s")
        return pd.Index(counts if self.first % 1 else counts.astype(np.int64))

    def labels(self, steps: np.ndarray) -> pd.Index:
        """Return the same as numbers or text."""
        return self.times(steps) if self.unit == "number" else self.times(steps).astype(str)

    def __str__(self) -> str:
        count, unit = self.step, self.unit
        if unit == "second":
            unit = next(name for name, size in _SECONDS.items() if count % size == 0)
            count /= _SECONDS[unit]
        return f"{count:.0f}" + f" {unit}{'s' * (count != 1)}" * (unit != "number")
