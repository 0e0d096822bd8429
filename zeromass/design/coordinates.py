"""Columns of coordinates, and whether they are degrees."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from zeromass.design.frames import read_numbers
from zeromass.errors import DataError

_MOST_DISTORTION = 0.1
# A transverse Mercator is true to 1% over this many degrees of longitude.
_WIDEST_ZONE = 14


def read_places(frame: pd.DataFrame, names: Sequence[str]) -> np.ndarray:
    """Return two columns of finite numbers, by (row, column)."""
    return np.column_stack([read_numbers(frame[name]) for name in names])


def _is_named(name: str, words: str, ending: str) -> bool:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    return ending in spaced or bool(
        re.search(rf"(?<![a-z])(?:{words})(?:d|dd|deg)?(?![a-z])", spaced)
    )


def refuse_degrees(term: str, names: Sequence[str], places: np.ndarray) -> None:
    """Refuse a longitude and latitude whose distances on a plane would be off by over a tenth."""
    east = [_is_named(name, "lon|long|lng", "longitud") for name in names]
    north = [_is_named(name, "lat", "latitud") for name in names]
    if not ((east[0] and north[1]) or (east[1] and north[0])):
        return
    (lon, lat), names = (places.T, names) if east[0] else (places.T[::-1], names[::-1])
    if np.abs(lat).max() > 90 or np.abs(lon).max() > 360:
        return
    middle = np.degrees(np.angle(np.exp(1j * np.radians(lon)).mean()))
    around = (lon - middle + 180) % 360 - 180
    stretch = 1 / np.cos(np.radians(np.abs(lat).max())) - 1
    is_split = np.ptp(lon - around) > 1 or np.ptp(around) > 340
    if stretch <= _MOST_DISTORTION and not is_split:
        return
    cause = f"stretch distances from east to west by up to {min(stretch, 99):.0%}"
    cause = "part places that are close, where the longitude wraps around" if is_split else cause
    if np.ptp(around) <= _WIDEST_ZONE and np.abs(lat).max() <= 80:
        zone = int((middle + 180) // 6) % 60 + 1
        projection = f"EPSG:{(32600 if lat.mean() >= 0 else 32700) + zone}"
    else:
        projection = f"+proj=aeqd +lon_0={middle:.0f} +lat_0={lat.mean():.0f}"
    raise DataError(
        f"{term} takes its coordinates for a plane's, and {names[0]!r} and {names[1]!r} look like "
        f"degrees, which would {cause}. Project them first, as with x, y = "
        f'pyproj.Proj("{projection}")(data[{names[0]!r}], data[{names[1]!r}]).'
    )
