"""Take in rows to predict, whose numbers must mean what the fitted ones did."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import pandas as pd

from zeromass.design.frames import as_frame, is_missing, kind_of
from zeromass.errors import DataError

_REMEDIES = {
    "dates": 'Convert it with pd.to_datetime, as in pd.to_datetime(["2020-01-01"]).',
    "durations": 'Convert it with pd.to_timedelta, as in pd.to_timedelta([30], unit="D").',
    "numbers": "Convert it to numbers in the unit of the fitted ones.",
}


class Kind(NamedTuple):
    """What a column holds, as ``kind_of`` names it, and for dates the ``zone``, if any.

    That is ``"utc"`` or ``"local"``.
    """

    name: str | None
    zone: str | None = None

    @classmethod
    def of(cls, column: pd.Series) -> Kind:
        """Return a column's."""
        if (name := kind_of(column)) != "dates":
            return cls(name)
        offset = pd.Timestamp(column[~is_missing(column)].iloc[0]).utcoffset()
        return cls(name, None if offset is None else "local" if offset else "utc")


def as_new_rows(new: Any, fitted: Mapping[str, Kind], exposure: str | None) -> pd.DataFrame:
    """Return the user's rows, or refuse one of numbers, dates and durations given for another."""
    frame = as_frame(new, "new")
    for name, column in frame.items():
        if name not in fitted:
            continue
        if isinstance(column.dtype, pd.CategoricalDtype):
            column = column.cat.categories.to_series()
        (before, zone), (now, new_zone) = fitted[str(name)], Kind.of(column)
        if name == exposure and (before, now) == ("durations", "numbers"):
            continue  # An exposure of 1 asks for the rate, which is by the day.
        if before and now and before != now:
            raise DataError(
                f"Column {name!r} held {before} when the model was fitted, but holds {now} in the "
                f"new rows. {_REMEDIES[before]}"
            )
        if before == now and {zone, new_zone} == {None, "local"}:  # No zone is read as UTC.
            raise DataError(
                f"Column {name!r} has a time zone in only one of the fitted rows and the new ones. "
                "Make the new ones match, with .dt.tz_localize."
            )
    return frame
