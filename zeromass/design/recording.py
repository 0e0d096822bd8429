"""How the response was recorded: a detection limit and a resolution, each a number or a column."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from zeromass.design.frames import read_numbers
from zeromass.errors import ModelError, refuse_rows

type Recording = Mapping[str, float | str]


def read_recording(detection_limit: Any, resolution: Any) -> Recording:
    """Return those of the two arguments that are in force."""
    recording: dict[str, float | str] = {}
    for name, given in (("detection_limit", detection_limit), ("resolution", resolution)):
        number = isinstance(given, Real) and not isinstance(given, bool)
        if isinstance(given, str) or (number and 0 < given < np.inf):
            recording[name] = given if isinstance(given, str) else float(given)
        elif given is not None and not (number and given == 0 and name == "detection_limit"):
            raise ModelError(f"{name}= takes a number above 0 or a column's name, not {given!r}.")
    return recording


def recording_data(recording: Recording, frame: pd.DataFrame) -> dict[str, np.ndarray]:
    """Return each row's limit and resolution. One whose column is absent is left out."""
    data = {}
    for name, source in recording.items():
        if not isinstance(source, str):
            data[name] = np.full(len(frame), source)
        elif source in frame:
            values = read_numbers(frame[source])
            is_step = name == "resolution"
            bad, kind = (values <= 0, "not above 0") if is_step else (values < 0, "negative")
            refuse_rows(values, bad, f"{name}={source!r} is {kind}", "Correct or drop them.")
            data[name] = values.to_numpy()
    return data


def check_recorded(y: pd.Series, data: Mapping[str, np.ndarray]) -> None:
    """Refuse values that this recording could not have given."""
    step = data.get("resolution")
    if step is not None:
        steps = y / step
        off = (np.abs(steps - np.rint(steps)) > 1e-4 + 2e-7 * steps) | ((y > 0) & (steps < 0.5))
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
    return np.rint(y / data["resolution"]) * data["resolution"] if "resolution" in data else y
