"""A family and its mechanisms, as expressions and as functions of arrays."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from inspect import signature
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import ancestors
from pytensor.tensor import TensorVariable

from zeromass.design.recording import record
from zeromass.distributions.bulk import bulk_function
from zeromass.distributions.evaluation import building, numpy_function
from zeromass.families.base import Family, Parameters
from zeromass.zeros.base import Mechanism
from zeromass.zeros.group_state import GroupState
from zeromass.zeros.outcome import Outcome

type Inputs = Mapping[str, Any]
"""By name: each part's linear predictor, the family's extra parameters, and the rows' data."""

type Quantity = str | Callable[[Likelihood, Inputs], Any]
"""The name of a member of ``Outcome``, or a function that builds tensors from the inputs."""


@dataclass(frozen=True)
class Likelihood:
    """The map from linear predictors to a row's distribution. A group state comes last.

    Attributes
    ----------
    family
        The family as its mechanisms adapt it.
    given_family
        The family as it was given.
    """

    family: Family
    mechanisms: tuple[Mechanism, ...] = ()
    given_family: Family = field(init=False, repr=False, compare=False)
    _settings: str = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "given_family", self.family)
        for mechanism in self.mechanisms:
            object.__setattr__(self, "family", mechanism.adapt(self.family))
        # Likelihoods key the caches below, and a user's family may hold more than its fields.
        settings = [vars(item) for item in (self.family, *self.mechanisms)]
        object.__setattr__(self, "_settings", repr(settings))

    @property
    def extra_names(self) -> list[str]:
        """The names of the family's extra parameters, fixed or estimated."""
        return [*self.family.fixed_parameters(), *(s.name for s in self.family.extra_priors())]

    @property
    def state(self) -> GroupState | None:
        """The group state, if there is one."""
        return next((m for m in self.mechanisms if isinstance(m, GroupState)), None)

    @property
    def by_row(self) -> "Likelihood":
        """The likelihood of rows whose group is capable, which are independent."""
        return Likelihood(self.family, tuple(m for m in self.mechanisms if m is not self.state))

    def outcome(self, inputs: Inputs) -> Outcome:
        """Return a row's distribution, from tensors."""
        extra = {name: inputs[name] for name in self.extra_names}
        log_dispersion = inputs.get("dispersion", pt.constant(np.float64(0.0)))
        parameters = Parameters(inputs["mean"], log_dispersion, extra)
        log_exposure = inputs.get("log_exposure")
        if log_exposure is not None:
            parameters = self.family.expose(parameters, log_exposure)
        outcome = Outcome.of(self.family, parameters)
        for mechanism in self.mechanisms:
            outcome = mechanism.wrap(outcome, inputs[mechanism.part], log_exposure)
        limit, resolution = inputs.get("detection_limit"), inputs.get("resolution")
        return replace(outcome, detection_limit=limit, resolution=resolution)

    def express(self, quantity: Quantity, inputs: Inputs) -> Any:
        """Return a quantity as a tensor."""
        if callable(quantity):
            return quantity(self, inputs)
        member = getattr(self.outcome(inputs), quantity)
        if not callable(member):
            return member
        available = {"observed": inputs, **inputs}
        return member(*(available[name] for name in signature(member).parameters))

    def reads(self, quantity: Quantity, names: tuple[str, ...]) -> list[str]:
        """Return those of the inputs on which a quantity depends."""
        return _reads(self, quantity, names)

    def evaluate(self, quantity: Quantity, inputs: Inputs, compiled: bool = False) -> Any:
        """Evaluate a quantity on arrays that broadcast. Compiled, they must have two axes."""
        shape = np.broadcast_shapes(*(np.shape(value) for value in inputs.values()))
        read = self.reads(quantity, tuple(inputs))
        arrays = {name: np.asarray(inputs[name], dtype=np.float64) for name in read}
        layout = tuple(
            (
                name,
                tuple(1 if size == 1 else None for size in arrays[name].shape)
                if name in read
                else (),
            )
            for name in inputs
        )
        results = _function(self, quantity, layout, compiled and bool(read))(arrays)
        results = [np.broadcast_to(result, shape) for result in results]
        return results if len(results) > 1 else results[0]

    def draw(self, rng: np.random.Generator, inputs: Inputs, compiled: bool = False) -> np.ndarray:
        """Draw y as it is recorded, for each element of the arrays, independently."""
        prob_zero, *values = self.evaluate(_for_drawing, inputs, compiled)
        # Positions are several times as quick as a mask, whose branches can't be predicted.
        positive = np.flatnonzero(rng.random(prob_zero.shape) >= prob_zero)
        location, log_dispersion, *extra = (value.ravel()[positive] for value in values)
        named = dict(zip(self.extra_names, extra, strict=True))
        y = np.zeros(prob_zero.size)
        y[positive] = self.family.draw_positive(rng, Parameters(location, log_dispersion, named))
        return record(y.reshape(prob_zero.shape), inputs)


def group_log_likelihood(likelihood: Likelihood, inputs: Inputs) -> TensorVariable:
    """Return a group's log-likelihood from ``state``, ``if_capable`` and ``all_zero``."""
    assert likelihood.state is not None
    all_zero = inputs["all_zero"] > 0
    return likelihood.state.log_likelihood(inputs["state"], inputs["if_capable"], all_zero)


def _for_drawing(likelihood: Likelihood, inputs: Inputs) -> list[TensorVariable]:
    outcome = likelihood.outcome(inputs)
    base = outcome.parameters
    # Draws from a wide prior can reach means and dispersions that overflow.
    # pt.clip has no NumPy function, so it would run in a Python loop.
    bounded = (pt.minimum(pt.maximum(x, -300), 300) for x in (base.location, base.log_dispersion))
    return [outcome.prob_zero(), *bounded, *base.extra.values()]


@building
@lru_cache(maxsize=512)
def _reads(likelihood: Likelihood, quantity: Quantity, names: tuple[str, ...]) -> list[str]:
    inputs = {name: pt.dscalar(name) for name in names}
    result = likelihood.express(quantity, inputs)
    reached = set(ancestors(result if isinstance(result, list) else [result]))
    return [name for name in names if inputs[name] in reached]


@building
@lru_cache(maxsize=512)
def _function(
    likelihood: Likelihood, quantity: Quantity, layout: tuple[Any, ...], compiled: bool
) -> Callable[[Inputs], Any]:
    inputs = {
        name: pt.tensor(name, dtype="float64", shape=() if compiled else shape)
        for name, shape in layout
    }
    results = likelihood.express(quantity, inputs)
    results = results if isinstance(results, list) else [results]
    read = {name: inputs[name] for name in likelihood.reads(quantity, tuple(inputs))}
    if compiled:
        return bulk_function(read, dict(layout), results)
    function = numpy_function(list(read.values()), results)
    return lambda arrays: function(*arrays.values())
