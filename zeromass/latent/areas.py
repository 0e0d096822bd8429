"""Areal effects: BYM2 (Riebler and others 2016) over a table of neighbours."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from zeromass.design.adjacency import read_adjacency
from zeromass.design.calls import Call
from zeromass.errors import refuse_rows
from zeromass.latent.base import Values
from zeromass.latent.sequential.conditionals import Axis, Conditionals
from zeromass.latent.sequential.intrinsic import Intrinsic
from zeromass.latent.sequential.term import Sequential
from zeromass.priors import Uniform
from zeromass.priors.resolution import PriorSlot
from zeromass.priors.variables import Variables

# In a region of this many areas, one moves the region's mean too little to matter.
_LARGE_REGION = 30


class Areas(Sequential):
    """An intrinsic CAR with a ``share`` of the variance, and independent effects with the rest.

    The CAR sums to 0 over each connected region, and is scaled there to a typical variance of 1.
    An island's is a standard normal (Freni-Sterrantino and others 2018).

    Attributes
    ----------
    areas, adjacency
        All that the table names, with rows or without, and which of them are neighbours.
    """

    function = "car"
    usage = 'It takes a column of areas: car(area), with zm.Model(..., neighbors={"area": pairs}).'

    def __init__(self, call: Call, part: str, frame: pd.DataFrame, weights: np.ndarray) -> None:
        super().__init__(call, part, frame, weights)
        self.areas, self.adjacency = read_adjacency(call.neighbors, frame[call.column(0)])
        self.size = len(self.areas)
        self.hidden = self.size + Intrinsic.count_regions(self.adjacency)

    @property
    def parameters(self) -> dict[str, str]:
        return {"share": self.variable("share")}

    @property
    def labels(self) -> pd.Index:
        return self.areas.labels.rename("area")

    def parameter_priors(self) -> list[PriorSlot]:
        note = "of the variance that neighbours have in common"
        return [PriorSlot(self.variable("share"), None, Uniform(0, 1), note, (0, 1))]

    def encode(self, frame: pd.DataFrame) -> np.ndarray:
        area, column = self.areas.encode(frame), frame[self.areas.name]
        problem = f"{column.name!r} has an area that neighbors= did not name"
        refuse_rows(
            column, area >= self.size, problem, "Correct it, or add it there and fit again."
        )
        return 1.0 * area[:, None]

    def conditionals(self) -> Conditionals:
        car = Intrinsic(self.adjacency)
        weights = sparse.vstack([car.weights, car.scaled], "csr")
        at = partial(_weigh, car.spreads, *np.split(weights.data, [-2 * self.size]))
        return Conditionals(weights.indptr, weights.indices, [Axis(0, 1, 1, 0.25)], at)

    def given_the_rest(self, values: Values) -> tuple[np.ndarray, np.ndarray]:
        """Hold the other areas' two parts, and in a small region this one's CAR too."""
        car, (sd, share) = Intrinsic(self.adjacency), self._scales(values)
        structured, degrees = values[self.variable("spatial_effect")], self.adjacency.sum(axis=1)
        free = np.bincount(car.region)[car.region] >= _LARGE_REGION
        means = np.where(free, structured @ self.adjacency / np.maximum(degrees, 1), structured)
        variances = np.where(degrees > 0, free / car.scaling / np.maximum(degrees, 1), 1)
        gaps = values[self.variable("effect")] - means * (degrees > 0)
        return gaps, sd * np.sqrt(1 - share + share * variances)

    def whitening(self, values: Values) -> sparse.csr_array:
        """Take the areas as independent, as their true precision is dense."""
        return sparse.eye_array(self.size, format="csr") / values[self.variable("sd")].mean()

    @property
    def pairs(self) -> pd.DataFrame:
        """A table of neighbours that gives the same term."""
        ends = (self.adjacency + sparse.eye_array(self.size)).nonzero()
        return pd.DataFrame({k: self.areas.labels[own] for k, own in enumerate(ends)})

    def _scales(self, values: Values) -> list[np.ndarray]:
        return [values[self.variable(suffix)][:, None] for suffix in ("sd", "share")]

    def report(
        self, variables: Variables, sds: Mapping, effects: Mapping, parameters: Mapping[str, Any]
    ) -> None:
        super().report(variables, sds, effects, parameters)
        hidden, car = effects[self.components[0]], Intrinsic(self.adjacency)
        own, mean = hidden[np.argsort(car.order)], hidden[self.size + car.region]
        structured = (own - mean) * (parameters[self.variable("share")] / car.scaling) ** 0.5
        labels = {self.variable("area"): self.labels}
        variables.report(self.variable("spatial_effect"), structured, **labels)


def _weigh(spreads: np.ndarray, hidden: np.ndarray, scaled: np.ndarray, share: float) -> np.ndarray:
    own = np.full(len(scaled) // 2, np.sqrt(1 - share))
    return np.concatenate([spreads, own, hidden, np.sqrt(share) * scaled])
