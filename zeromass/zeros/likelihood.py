"""A family and its mechanisms, as expressions and as functions of arrays."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from inspect import signature
from operator import attrgetter
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import ancestors
from pytensor.tensor import TensorVariable

from zeromass.design.recording import record
from zeromass.distributions.bulk import bulk_function
from zeromass.distributions.evaluation import building, numpy_function
from zeromass.families.base import Family, Parameters
from zeromass.families.parameter import Parameter
from zeromass.zeros.base import Mechanism
from zeromass.zeros.outcome import Inputs, Outcome
from zeromass.zeros.process import GroupProcess

type Quantity = str | Callable[[Likelihood, Inputs], Any]
"""A member of ``Outcome``, one such as "process.initial", or a function of the inputs."""


@dataclass(frozen=True)
class Likelihood:
    """The map from linear predictors to a row's distribution. A group process comes last.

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

    @cached_property
    def extra(self) -> list[Parameter]:
        """The family's parameters other than its mean and dispersion."""
        return self.family.extra_parameters()

    @property
    def constants(self) -> dict[str, Parameter]:
        """Those of them that have no formula, by name."""
        return {parameter.name: parameter for parameter in self.extra if not parameter.formula}

    @property
    def estimated(self) -> list[str]:
        """The names of the constants that are not fixed."""
        return [name for name, parameter in self.constants.items() if parameter.value is None]

    @property
    def process(self) -> GroupProcess | None:
        """The group process, if there is one."""
        return next((m for m in self.mechanisms if isinstance(m, GroupProcess)), None)

    @cached_property
    def by_row(self) -> Likelihood:
        """The likelihood of rows whose group is capable, which are independent."""
        return Likelihood(self.family, tuple(m for m in self.mechanisms if m is not self.process))

    def suited_to(self, y: np.ndarray) -> Likelihood:
        """Return the same likelihood, in its quickest form that is accurate for these values."""
        family = self.family.suited_to(y)
        return self if family is self.family else Likelihood(family, self.mechanisms)

    def outcome(self, inputs: Inputs) -> Outcome:
        """Return a row's distribution, from tensors."""
        extra = {
            p.name: p.inverse_link(inputs[p.name]) if p.formula else inputs[p.name]
            for p in self.extra
        }
        log_dispersion = inputs.get("dispersion", pt.constant(np.float64(0.0)))
        parameters = Parameters(inputs["mean"], log_dispersion, extra, inputs.get("trials", 1.0))
        log_exposure = inputs.get("log_exposure")
        if log_exposure is not None:
            parameters = self.family.expose(parameters, log_exposure)
        outcome = Outcome.of(self.family, parameters)
        for mechanism in self.mechanisms:
            outcome = mechanism.wrap(outcome, mechanism.predictor(inputs), log_exposure)
        rules: dict[str, Any] = {
            name: inputs.get(name) for name in ("detection_limit", "resolution", "upper_limit")
        }
        return replace(outcome, **rules)

    def express(self, quantity: Quantity, inputs: Inputs) -> Any:
        """Return a quantity as a tensor."""
        if callable(quantity):
            return quantity(self, inputs)
        if quantity.startswith("process."):
            return attrgetter(quantity)(self)(inputs)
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
        kinds = {k: tuple(1 if size == 1 else None for size in v.shape) for k, v in arrays.items()}
        layout = tuple((name, kinds.get(name, ())) for name in inputs)
        results = _function(self, quantity, layout, compiled and bool(read))(arrays)
        results = [np.broadcast_to(result, shape) for result in results]
        return results if len(results) > 1 else results[0]

    def draw(
        self, rng: np.random.Generator, inputs: Inputs, compiled: bool = False, zeros: bool = True
    ) -> np.ndarray:
        """Draw y as it is recorded, for each element of the arrays, independently.

        Without ``zeros``, it is given that the true value is positive.
        """
        prob_zero, *values = self.evaluate(_for_drawing, inputs, compiled)
        # Positions are several times as quick as a mask, whose branches can't be predicted.
        positive = np.flatnonzero(rng.random(prob_zero.shape) >= (prob_zero if zeros else 0))
        location, log_dispersion, *extra = (value.ravel()[positive] for value in values)
        named = {parameter.name: v for parameter, v in zip(self.extra, extra, strict=True)}
        y = np.zeros(prob_zero.size)
        parameters = Parameters(location, log_dispersion, named)
        if "trials" in inputs:
            trials = np.broadcast_to(inputs["trials"], prob_zero.shape).ravel()[positive]
            parameters = replace(parameters, trials=trials)
        y[positive] = self.family.draw_positive(rng, parameters)
        return record(y.reshape(prob_zero.shape), inputs)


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
    inputs = {k: pt.tensor(k, dtype="float64", shape=() if compiled else own) for k, own in layout}
    results = likelihood.express(quantity, inputs)
    results = results if isinstance(results, list) else [results]
    read = {name: inputs[name] for name in likelihood.reads(quantity, tuple(inputs))}
    if compiled:
        return bulk_function(read, dict(layout), results)
    function = numpy_function(list(read.values()), results)
    return lambda arrays: function(*arrays.values())
