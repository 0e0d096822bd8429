"""How the response was recorded: its limits and its resolution, each a number or a column."""

from collections.abc import Container, Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from zeromass.design.frames import read_numbers
from zeromass.errors import ModelError, refuse_rows

type Recording = Mapping[str, float | str]


NO_LIMIT = 1e300
_IDLE = {"detection_limit": 0, "upper_limit": np.inf}


def read_recording(**arguments: Any) -> Recording:
    """Return those of the arguments that are in force."""
    recording: dict[str, float | str] = {}
    for name, given in arguments.items():
        number = isinstance(given, Real) and not isinstance(given, bool)
        if isinstance(given, str) or (number and 0 < given < np.inf):
            recording[name] = given if isinstance(given, str) else float(given)
        elif given is not None and not (number and given == _IDLE.get(name)):
            raise ModelError(f"{name}= takes a number above 0 or a column's name, not {given!r}.")
    return recording


def recording_data(recording: Recording, frame: pd.DataFrame) -> dict[str, np.ndarray]:
    """Return each row's limits and resolution. One whose column is absent is left out."""
    data = {}
    for name, source in recording.items():
        if not isinstance(source, str):
            data[name] = np.full(len(frame), source)
        elif source in frame:
            column = frame[source]
            values = read_numbers(
                column.replace(np.inf, NO_LIMIT) if name == "upper_limit" else column
            )
            may_be_zero = name == "detection_limit"
            bad, kind = (values < 0, "negative") if may_be_zero else (values <= 0, "not above 0")
            refuse_rows(values, bad, f"{name}={source!r} is {kind}", "Correct or drop them.")
            data[name] = values.to_numpy()
    if data.keys() >= {"detection_limit", "upper_limit"}:
        limits = pd.Series(data["upper_limit"], frame.index)
        problem = "upper_limit= is not above detection_limit="
        refuse_rows(limits, limits <= data["detection_limit"], problem, "Correct one of them.")
    return data


def hides_small_values(names: Container[str]) -> bool:
    """Say whether a recording with these rules turns some positives into zeros."""
    return "detection_limit" in names or "resolution" in names


def is_at_limit(data: Mapping[str, Any]) -> np.ndarray:
    """Say which values of y are censored. A copy of a limit in single precision is."""
    return data["y"] >= data.get("upper_limit", np.inf) * (1 - 2e-7)


def with_largest_at_limit(data: Mapping[str, np.ndarray], largest: float) -> dict[str, np.ndarray]:
    """Return the data with any y that the family can only approach put at the upper limit."""
    y = data["y"]
    return {**data, "y": np.where(y == largest, np.minimum(data.get("upper_limit", y), y), y)}


def check_recorded(y: pd.Series, data: Mapping[str, np.ndarray]) -> None:
    """Refuse values that this recording could not have given."""
    step, most = data.get("resolution"), data.get("upper_limit", np.inf)
    problem = f"Values above upper_limit= are recorded as the limit, but {y.name!r} is above it"
    refuse_rows(y, y > most * (1 + 2e-7), problem, "Raise the limit, or cap them with .clip().")
    if step is not None:
        steps = y / step
        off = (np.abs(steps - np.rint(steps)) > 1e-4 + 2e-7 * steps) | ((y > 0) & (steps < 0.5))
        off &= ~is_at_limit({**data, "y": y})
        remedy = "Give the step that it was rounded to, in its own units; a column, if that varies."
        refuse_rows(y, off, f"The response {y.name!r} is not a multiple of resolution=", remedy)
    if (limit := data.get("detection_limit")) is not None:
        below = y < limit * (1 - 2e-7) if step is None else y + step / 2 <= limit
        refuse_rows(
            y,
            (y > 0) & below,
            f"Values below detection_limit= are recorded as 0, but {y.name!r} is positive and "
            "below it",
            "If those are substitutes, such as half the limit, set them to 0. Or lower the limit.",
        )


def record(y: np.ndarray, data: Mapping[str, Any]) -> np.ndarray:
    """Return true values as they would be recorded."""
    if "detection_limit" in data:
        y = np.where(y < data["detection_limit"], 0.0, y)
    y = np.rint(y / data["resolution"]) * data["resolution"] if "resolution" in data else y
    return np.minimum(y, data["upper_limit"]) if "upper_limit" in data else y
