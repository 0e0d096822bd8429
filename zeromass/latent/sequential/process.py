"""A Gaussian process at the rows' own times and places, and what it implies at others."""

from copy import copy
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from zeromass.design.calls import Call
from zeromass.design.clock import Clock
from zeromass.design.groups import Grouping
from zeromass.design.rows import Rows, number_distinct
from zeromass.errors import refuse_rows
from zeromass.latent.base import Normals, Values
from zeromass.latent.sequential.conditionals import Axis, Conditionals
from zeromass.latent.sequential.kriging import krige, matern_pieces
from zeromass.latent.sequential.term import Sequential
from zeromass.priors import Uniform
from zeromass.priors.resolution import PriorSlot

COPY, TIME, PLACE = 0, 1, slice(2, 4)


def distinct_points(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct points in sorted order, and each one's number among those."""
    same, first = number_distinct(points.T, len(points))
    order = np.lexsort(points[first].T[::-1])
    return points[first[order]], np.argsort(order)[same]


class Process(Sequential):
    """A subclass reads rows as points, orders those, and chooses their parents.

    Attributes
    ----------
    points
        Those of its effects, in order. A point is a copy's number, a step of time, and a place.
    copies, clock, time
        What tells independent copies apart; what counts steps; and the column that it reads.
    is_walk
        Whether it follows a random walk in time, and not an AR(1).
    """

    points: np.ndarray
    copies: Grouping | None = None
    clock: Clock | None = None
    time: str | None = None
    is_walk = False
    rho_spacing: ClassVar[float]

    def arrange(self, given: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Return an order for sorted points that follow some given ones."""
        return np.arange(len(points))

    def choose_parents(self, given: np.ndarray, points: np.ndarray, joint: bool) -> np.ndarray:
        """Return each point's, by number in both, or -1. Unless ``joint``, all are given ones."""
        raise NotImplementedError

    def learn_time(self, name: str, frame: pd.DataFrame, is_walk: bool) -> None:
        """Take a column for its times."""
        self.time, self.clock, self.is_walk = name, Clock.learn(frame[name], True), is_walk

    def learn_points(self, frame: pd.DataFrame) -> None:
        """Give an effect to each of the rows' points."""
        self._keep(self.locate(frame))
        if self.is_walk:  # The default prior of a step's sd then describes the whole walk.
            steps = float(self.points[:, TIME].max() + 1)
            self.sd_scale = steps**0.5

    def _keep(self, points: np.ndarray) -> None:
        points = distinct_points(points)[0]
        self.points, self.size = points[self.arrange(points[:0], points)], len(points)

    def locate(self, frame: pd.DataFrame) -> np.ndarray:
        """Return the rows' points."""
        points = np.zeros((len(frame), 4))
        if self.copies is not None:
            points[:, COPY] = self.copies.encode(frame)
        if self.clock is not None:
            points[:, TIME] = self.clock.steps(column := frame[self.time])
            problem = f"{self.name} starts at the first fitted time, but {self.time!r} is earlier"
            early = self.is_walk & (points[:, TIME] < 0)
            refuse_rows(column, early, problem, "Drop them, or fit with them.")
        return points

    def _numbered(self, points: np.ndarray) -> np.ndarray:
        both = np.vstack([self.points, points])
        effect = number_distinct(both.T, len(both))[0][self.size :]
        return np.column_stack([np.where(effect < self.size, effect, -1), points])

    def encode(self, frame: pd.DataFrame) -> np.ndarray:
        return self._numbered(self.locate(frame))

    def recode(self, rows: Rows) -> Rows:
        """Return rows that another term of this name coded, as this one would."""
        return rows.with_latent(self.part, self.name, self._numbered(self.columns(rows)[:, 1:]))

    def followed_by(self, points: np.ndarray) -> Self:
        """Return the same process with effects for these new points too."""
        term = copy(self)
        term.points, term.size = np.vstack([self.points, points]), self.size + len(points)
        return term

    def only_at(self, rows: Rows) -> Self:
        """Return the same process with effects for these rows alone."""
        term = copy(self)
        term._keep(self.columns(rows)[:, 1:])
        return term

    @property
    def parameters(self) -> dict[str, str]:
        return {"rho": self.variable("rho")} if self.clock and not self.is_walk else {}

    def parameter_priors(self) -> list[PriorSlot]:
        if "rho" not in self.parameters:
            return []
        note = f"from one step of {self.clock} to the next"
        return [PriorSlot(self.variable("rho"), None, Uniform(-1, 1), note, (-1, 1))]

    def axes(self) -> dict[str, Axis]:
        """Return the grid of each of its ``parameters``."""
        return {"rho": Axis(-1, 1, 1, self.rho_spacing)} if "rho" in self.parameters else {}

    def _conditionals(self, points: np.ndarray, parents: np.ndarray) -> Conditionals:
        """Return those of some points, of which the last have these parents."""
        n_given, axes = len(points) - len(parents), self.axes()
        parents = np.sort(parents, axis=1)  # A sweep then waits for its latest value last.
        starts = np.append(np.zeros(n_given + 1, np.intp), np.cumsum((parents >= 0).sum(axis=1)))
        graph = starts, parents[parents >= 0]
        at = partial(krige, np.ascontiguousarray(points[:, 1:]), *graph, matern_pieces(), n_given)
        grids = list(axes.values()) or [Axis(0, np.inf, 1, 1)]
        return Conditionals(*graph, grids, partial(_weigh, at, axes, self.is_walk))

    def conditionals(self) -> Conditionals:
        parents = self.choose_parents(self.points[:0], self.points, joint=True)
        return self._conditionals(self.points, parents)

    def beyond(self, points: np.ndarray, joint: bool) -> Beyond:
        """Return its distribution at distinct new points, or unless ``joint`` at each alone."""
        parents = self.choose_parents(self.points, points, joint)
        used = np.unique(parents[(parents >= 0) & (parents < self.size)])
        number = np.append(np.arange(self.size + len(points)) - self.size + len(used), -1)
        number[used] = np.arange(len(used))
        both = np.vstack([self.points[used], points])
        return Beyond(self, used, self._conditionals(both, number[parents]))

    def new_points(self, *sets: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows' distinct points that have no effect, and each row's, or else -1."""
        columns = np.vstack([self.columns(rows) for rows in sets])
        new, number = columns[:, 0] < 0, np.full(len(columns), -1)
        points, number[new] = distinct_points(columns[new, 1:])
        return points, number

    def new_moments(self, values: Values, rows: Rows) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the mean and sd of what ``basis`` leaves out, by (draw, row), if it leaves any."""
        points, number = self.new_points(rows)
        if not len(points):
            return None
        mean, sd = self.beyond(points, joint=False).moments(values)
        return mean[:, number] * (number >= 0), sd[:, number] * (number >= 0)

    def new_effects(self, values: Values, rows: Rows, normals: Normals) -> dict[str, np.ndarray]:
        if (moments := self.new_moments(values, rows)) is None:
            return {}
        points = pd.util.hash_pandas_object(pd.DataFrame(self.columns(rows)), index=False)
        return {self.part: moments[0] + moments[1] * normals(points.to_numpy(), 1)[0]}


def _weigh(at: Any, axes: dict[str, Axis], is_walk: bool, *parameters: float) -> np.ndarray:
    named = dict(zip(axes, parameters, strict=False))
    scale = named["range"] / axes["range"].unit if "range" in named else 1.0
    return at(scale, named.get("rho", 1.0 * is_walk))


class Beyond:
    """A process at new points, given the fitted effects that are ``used`` as their parents."""

    def __init__(self, term: Process, used: np.ndarray, conditionals: Conditionals) -> None:
        self._term, self._used, self._conditionals = term, used, conditionals

    def draw(self, values: Values, rng: np.random.Generator | None) -> np.ndarray:
        """Return effects by (draw, point), or without a generator their means."""
        term, count = self._term, len(self._used)
        sd = values[term.variable("sd")][:, None]
        shape = len(sd), self._conditionals.size
        normals = np.zeros(shape) if rng is None else rng.standard_normal(shape)
        normals *= sd
        normals[:, :count] = values[term.variable("effect")][:, self._used]
        return self._conditionals.draw(term.along_axes(values), normals)[:, count:]

    def moments(self, values: Values) -> tuple[np.ndarray, np.ndarray]:
        """Return their means and sds, if each has only fitted parents."""
        spreads = self._conditionals.spreads(self._term.along_axes(values))[:, len(self._used) :]
        return self.draw(values, None), spreads * values[self._term.variable("sd")][:, None]


def keyword_column(call: Call, frame: pd.DataFrame) -> Grouping | None:
    """Return the copies that ``by=`` asks for."""
    return Grouping.learn((call.column("by"),), frame)[0] if "by" in call.arguments else None
