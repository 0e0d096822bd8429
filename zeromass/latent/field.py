"""Matérn fields of smoothness 1, by Vecchia's approximation at the rows' own places."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from zeromass.design.calls import Call
from zeromass.design.coordinates import read_places, refuse_degrees
from zeromass.design.rows import number_distinct
from zeromass.errors import DataError
from zeromass.latent.base import LatentTerm
from zeromass.latent.sequential.conditionals import Axis
from zeromass.latent.sequential.ordering import coarse_to_fine, nearest_among, nearest_earlier
from zeromass.latent.sequential.process import COPY, PLACE, TIME, Process, keyword_column
from zeromass.priors import InverseGamma
from zeromass.priors.resolution import PriorSlot

_MOST_NEAREST, _FEW_PLACES = 60, 50
# The default prior gives this chance to a range under this share of the region's diagonal.
_SHORT_CHANCE, _SHORT_RANGE = 0.05, 0.02
# In diagonals. Beyond the longest a field is little but a second intercept.
_SHORTEST_RANGE, _LONGEST_RANGE = 1e-6, 2
_RANGE_SPACING = 0.25
# Places are rounded to this share of the diagonal, so that their units decide no ties.
_GRAIN = 2.0**-30
# A step of time counts as this share of the distance between one time's places. Parents are
# sought in so many times on each side.
_STEP_DISTANCE, _MOST_TIMES = 0.25, 12


class Field(Process):
    """One field, independent copies of it, or copies that follow each other in time.

    Attributes
    ----------
    coordinates, origin, diagonal
        The two columns, and the corner and size of the box that holds the fitted places. Points
        are relative to that box.
    range_variable
        The range that it has, which may be another field's.
    """

    function = "gp"
    settings: ClassVar[dict[str, Any]] = {"time": None, "nearest": 12, "own_range": False}
    usage = (
        "A field takes two columns of coordinates: gp(x, y), gp(x, y, by=g) for independent "
        'copies, or gp(x, y, by=t, time="ar1") or "rw" for copies that follow each other. It may '
        f"also take nearest=, from 1 to {_MOST_NEAREST}, and own_range=True."
    )
    rho_spacing = 0.5

    @classmethod
    def accepts(cls, call: Call) -> bool:
        time, nearest, own_range = (call.settings[name] for name in cls.settings)
        forms = [[0, 1, "by"]] + [[0, 1]] * (time is None)
        valid = time in (None, "ar1", "rw") and type(own_range) is bool and type(nearest) is int
        is_distinct = len(set(call.arguments.values())) == len(call.arguments)
        return (
            list(call.arguments) in forms and is_distinct and valid and 0 < nearest <= _MOST_NEAREST
        )

    def __init__(self, call: Call, part: str, frame: pd.DataFrame, weights: np.ndarray) -> None:
        super().__init__(call, part, frame, weights)
        self.coordinates = [call.column(0), call.column(1)]
        self.nearest, self.own_range = call.settings["nearest"], call.settings["own_range"]
        self.range_variable, places = self.variable("range"), read_places(frame, self.coordinates)
        self.origin, self.diagonal = places.min(axis=0), math.hypot(*np.ptp(places, axis=0))
        if not self.diagonal > 1e-12 * np.abs(places).max():
            raise DataError(
                f"Every row has the same {self.coordinates[0]!r} and {self.coordinates[1]!r}, so "
                f"{self.name} has no distances to work with. Check those columns, or drop the term."
            )
        refuse_degrees(self.name, self.coordinates, places)
        if call.settings["time"]:
            self.learn_time(call.column("by"), frame, call.settings["time"] == "rw")
        else:
            self.copies = keyword_column(call, frame)
        self.learn_points(frame)

    def share_with(self, earlier: Sequence[LatentTerm]) -> None:
        for other in earlier:
            alike = isinstance(other, Field) and {*other.coordinates} == {*self.coordinates}
            if alike and isinstance(other, Field) and not (self.own_range or other.own_range):
                self.range_variable = other.range_variable

    @property
    def parameters(self) -> dict[str, str]:
        return {"range": self.range_variable} | super().parameters

    def parameter_priors(self) -> list[PriorSlot]:
        """Give the range a prior of penalised complexity (Fuglstad and others 2019)."""
        short = _SHORT_RANGE * self.diagonal
        prior = InverseGamma(1, -math.log(_SHORT_CHANCE) * short)
        bounds = _SHORTEST_RANGE * self.diagonal, _LONGEST_RANGE * self.diagonal
        note = f"about {_SHORT_CHANCE:.0%} below {short:.4g}, and truncated at {bounds[1]:.4g}"
        own = PriorSlot(self.range_variable, None, prior, note, bounds, start=0.15 * self.diagonal)
        return [own] * (self.range_variable == self.variable("range")) + super().parameter_priors()

    def axes(self) -> dict[str, Axis]:
        return {"range": Axis(0, np.inf, self.diagonal, _RANGE_SPACING)} | super().axes()

    def locate(self, frame: pd.DataFrame) -> np.ndarray:
        points, places = super().locate(frame), read_places(frame, self.coordinates)
        points[:, PLACE] = np.rint((places - self.origin) / self.diagonal / _GRAIN) * _GRAIN + 0.0
        return points

    @property
    def places(self) -> np.ndarray:
        """Those of its effects, in the data's units."""
        return self.origin + self.diagonal * self.points[:, PLACE]

    @property
    def labels(self) -> pd.Index:
        digits = max(8 - math.ceil(math.log10(self.diagonal)), 0)
        pieces = [(self.places[:, k].round(digits) + 0.0).astype(str) for k in (0, 1)]
        if self.copies is not None:
            pieces.append(self.copies.labels[self.points[:, COPY].astype(np.intp)].astype(str))
        if self.clock is not None:
            pieces.append(self.clock.labels(self.points[:, TIME]).astype(str))
        return pd.Index(map(", ".join, zip(*pieces, strict=True)), name="place")

    def arrange(self, given: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Return the copies in turn, each from coarse to fine."""
        both = np.vstack([given, points])
        sets = both[:, COPY] + both[:, TIME]
        order = coarse_to_fine(sets, both[:, PLACE], len(given))
        return order[np.argsort(sets[order], kind="stable")] - len(given)

    def choose_parents(self, given: np.ndarray, points: np.ndarray, joint: bool) -> np.ndarray:
        """Return the nearest places of a point's own copy, and as many from other times.

        New places may lie far out, and get twice as many until they outnumber the fitted ones.
        """
        both, count = np.vstack([given, points]), self.nearest * (2 if len(given) else 1)
        members = pd.Series(sets := both[:, COPY] + both[:, TIME]).groupby(sets).indices
        parents = np.full((len(both), 3 if self.clock else 1, count), -1)
        metric = self._metric
        for key in np.unique(sets[len(given) :]):
            own = members[key]
            old, new = np.split(own, [np.searchsorted(own, len(given))])
            if joint:
                found = nearest_earlier(both[own, PLACE], len(old), count)
            else:
                found = nearest_among(both[old, PLACE], both[new, PLACE], count)
            parents[new, 0] = np.append(own, -1)[found]
            # Fitted and new points are searched apart, or a fine grid would hide the data.
            pools = (0, len(given)), (len(given), new[0] if joint else 0)
            for k, (first, last) in enumerate(pools if self.clock else (), 1):
                others = _at_other_times(both, members, key, range(first, last))
                found = nearest_among(both[others, 1:] * metric, both[new, 1:] * metric, count)
                parents[new, k] = np.append(others, -1)[found]
            if joint:
                parents[new[len(old) + _FEW_PLACES :], :, self.nearest :] = -1
        return parents[len(given) :].reshape(len(points), -1)

    @property
    def _metric(self) -> list[float]:
        """The scales of time and of the two coordinates, in a distance between points."""
        spacing = (len(pd.unique(self.points[:, TIME])) / self.size / 2) ** 0.5
        return [_STEP_DISTANCE * spacing, 1, 1]


def _at_other_times(points: np.ndarray, members: dict, time: float, pool: range) -> np.ndarray:
    """Return those of a pool of points that may be parents of some at a time."""
    reaching = (t for t, own in members.items() if own[0] < pool.stop and own[-1] >= pool.start)
    times, sides = np.fromiter(reaching, float), []
    for side in (times[times < time][::-1], times[times > time]):
        own = np.concatenate([np.zeros(0, np.intp), *(members[t] for t in side[:_MOST_TIMES])])
        own = own[(pool.start <= own) & (own < pool.stop)]
        # A place's nearest time says all that its further ones would.
        sides.append(own[number_distinct(points[own, PLACE].T, len(own))[1]])
    return np.concatenate(sides)
