"""Take in rows to predict, whose numbers must mean what the fitted ones did."""

from typing import Any

import pandas as pd

from zeromass.design.design import Design
from zeromass.design.frames import as_frame, is_missing, kind_of
from zeromass.errors import DataError

_REMEDIES = {
    "dates": 'Convert it with pd.to_datetime, as in pd.to_datetime(["2020-01-01"]).',
    "durations": 'Convert it with pd.to_timedelta, as in pd.to_timedelta([30], unit="D").',
    "numbers": "Convert it to numbers in the unit of the fitted ones.",
}


def as_new_rows(new: Any, fitted: pd.DataFrame, design: Design) -> pd.DataFrame:
    """Return the user's rows, or refuse one of numbers, dates and durations given for another."""
    frame, roles = as_frame(new, "new"), design.roles
    read = {column.name for column in design.columns} | {roles.exposure, roles.state_time}
    read |= set(roles.recording_columns)
    read |= {name for grouping in design.groupings.values() for name in grouping.columns}
    for name, column in frame.items():
        if name not in read:
            continue
        if isinstance(column.dtype, pd.CategoricalDtype):
            column = column.cat.categories.to_series()
        before, now = kind_of(fitted[name]), kind_of(column)
        if name == roles.exposure and (before, now) == ("durations", "numbers"):
            continue  # An exposure of 1 asks for the rate, which is by the day.
        if before and now and before != now:
            raise DataError(
                f"Column {name!r} held {before} when the model was fitted, but holds {now} in the "
                f"new rows. {_REMEDIES[before]}"
            )
        if before == now == "dates":
            _require_same_clock(str(name), fitted[name], column)
    return frame


def _require_same_clock(name: str, fitted: pd.Series, new: pd.Series) -> None:
    """Refuse local times beside times with no zone, which are read as UTC."""
    offsets = [pd.Timestamp(own[~is_missing(own)].iloc[0]).utcoffset() for own in (fitted, new)]
    if None in offsets and any(offsets):
        raise DataError(
            f"Column {name!r} has a time zone in only one of the fitted rows and the new ones. "
            "Make the new ones match, with .dt.tz_localize."
        )
