"""What a latent term must say about itself."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from pytensor.tensor import TensorVariable

from zeromass.design.calls import KINDS, Call
from zeromass.design.evaluation import Vector
from zeromass.design.expressions import FUNCTIONS
from zeromass.design.matrices import Basis
from zeromass.design.rows import Rows
from zeromass.errors import ModelError
from zeromass.latent.components import Block, Component
from zeromass.priors.resolution import PriorSlot
from zeromass.priors.variables import Variables

type Values = Mapping[str, np.ndarray]
"""The posterior variables by name, with the draws on their first axis."""

type Normals = Callable[[np.ndarray, int], np.ndarray]
"""From whole numbers and a count to that many standard normals for each, by (normal, draw, number).

A number gets the same ones throughout a prediction, in whichever block of rows it comes.
"""


class Profile(NamedTuple):
    """A curve's variable, a grid over its range, and the basis there.

    The curve of one ``level`` of a factor ``by`` comes with that level's contrasts.
    """

    variable: Vector
    grid: np.ndarray
    basis: np.ndarray
    by: Vector | None = None
    level: Any = None
    contrasts: np.ndarray = np.ones(1)


class LatentTerm:
    """Effects ``sd * correlate(z)``, for standard normal z, that rows read through a basis.

    A subclass that sets ``function`` can be written in any part's formula. It learns ``size``
    from the training rows, and gives ``encode``. All else has a default. What it learns is saved
    with a fit, if its attributes are numbers, text, arrays, ``Vector``s or SciPy's splines.

    Attributes
    ----------
    function, settings, usage
        Its name in formulas, its keywords with their defaults, and how to write it, in words.
    reads_columns
        Whether its arguments are columns that it reads as they are, so that they may hold dates or
        new labels. Otherwise they are expressions of the predictors.
    name, size
        Its name in results, and the number of effects in each of its components.
    sd_scale
        The typical size of its share of a predictor, at an sd of 1.
    hidden
        The number of further values that come before its effects, and that no row reads.
    """

    function: ClassVar[str]
    settings: ClassVar[dict[str, Any]] = {}
    usage: ClassVar[str] = "It takes one variable."
    reads_columns: ClassVar[bool] = False
    size: int
    sd_scale, hidden = 1.0, 0

    def __init_subclass__(cls) -> None:
        if "function" not in vars(cls):
            return
        taken = KINDS.get(cls.function, cls).__module__ != cls.__module__
        if taken or cls.function in (*FUNCTIONS, "offset"):
            raise ModelError(f"Formulas already have {cls.function}(). Choose another name.")
        KINDS[cls.function] = cls

    def __init__(self, call: Call, part: str, frame: pd.DataFrame, weights: np.ndarray) -> None:
        self.name, self.part = call.name, part

    def share_with(self, earlier: Sequence[LatentTerm]) -> None:
        """Take up any parameters that it has in common with its part's earlier terms."""

    @property
    def blocks(self) -> list[Block]:
        """Its variance components, with those that are correlated together."""
        return [Block.single(Component(self.part, self.name), self.sd_scale)]

    @classmethod
    def accepts(cls, call: Call) -> bool:
        """Say whether a call's arguments and settings are valid."""
        return list(call.arguments) == [0]

    @classmethod
    def kind_for(cls, call: Call) -> type[LatentTerm]:
        """Return the class that learns a call, if its function serves several."""
        return cls

    @classmethod
    def other_calls(cls, call: Call) -> list[Call]:
        """Return the latent terms that it adds to a formula that lacks them."""
        return []

    @classmethod
    def fixed_terms(cls, call: Call) -> list[tuple[str, ...]]:
        """Return the ordinary terms that it adds to the formula, each as the factors it crosses."""
        return []

    @property
    def components(self) -> list[Component]:
        """Those of all its blocks."""
        return [component for block in self.blocks for component in block.components]

    def variable(self, suffix: str) -> str:
        """Return the name of a posterior variable of its own, such as that of ``"rho"``."""
        return self.components[0].variable(suffix)

    def encode(self, frame: pd.DataFrame) -> np.ndarray:
        """Return all that it reads of some rows, by (row, column)."""
        raise NotImplementedError

    def columns(self, rows: Rows) -> np.ndarray:
        """Return what ``encode`` gave for these rows."""
        return rows.parts[self.part].latent[self.name]

    def basis(self, rows: Rows, component: Component) -> Basis | None:
        """Return how rows read its fitted effects, or None if they read none."""
        return Basis(self.columns(rows))

    def parameter_priors(self) -> list[PriorSlot]:
        """Return the default prior of each of its parameters, other than sds and correlations."""
        return []

    def correlate(self, z: TensorVariable, parameters: Mapping[str, Any]) -> TensorVariable:
        """Return a component's effects at an sd of 1. The parameters are by variable name."""
        return z

    def new_effects(self, values: Values, rows: Rows, normals: Normals) -> dict[str, np.ndarray]:
        """Draw what ``basis`` leaves out where rows have new levels, by part and (draw, row)."""
        return {}

    def profiles(self) -> list[Profile]:
        """Return its curves, if it has any."""
        return []

    def report(
        self, variables: Variables, sds: Mapping, effects: Mapping, parameters: Mapping[str, Any]
    ) -> None:
        """Add its posterior variables, from each component's tensors and the parameters."""
        (own,) = self.components
        variables.report(own.variable("sd"), sds[own])
        labels = {own.variable("basis"): range(self.size)}
        variables.report(own.variable("effect"), effects[own], **labels)
        for slot in self.parameter_priors():
            variables.report(slot.name, parameters[slot.name])
