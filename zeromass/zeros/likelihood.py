"""A family and its mechanisms, as expressions and as functions of arrays."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pytensor.tensor as pt

from zeromass.distributions.evaluation import numpy_function
from zeromass.families.base import Family, Parameters
from zeromass.zeros.base import Mechanism
from zeromass.zeros.outcome import Outcome

type Inputs = Mapping[str, Any]
"""Each part's linear predictor, the family's extra parameters and ``log_exposure``, by name."""


@dataclass(frozen=True)
class Likelihood:
    """The map from linear predictors to a row's distribution."""

    family: Family
    mechanisms: tuple[Mechanism, ...] = ()

    @property
    def extra_names(self) -> list[str]:
        """The names of the family's extra parameters, fixed or estimated."""
        return [*self.family.fixed_parameters(), *(s.name for s in self.family.extra_priors())]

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
        return outcome

    def _run(self, quantity: str, inputs: Inputs) -> tuple[Any, tuple[int, ...]]:
        arrays = {name: np.asarray(value, dtype=np.float64) for name, value in inputs.items()}
        layout = tuple(
            (name, tuple(1 if size == 1 else None for size in array.shape))
            for name, array in arrays.items()
        )
        shape = np.broadcast_shapes(*(array.shape for array in arrays.values()))
        return _function(self, quantity, layout)(*arrays.values()), shape

    def evaluate(self, quantity: str, inputs: Inputs) -> np.ndarray:
        """Evaluate a member of ``Outcome`` on arrays. One that takes y finds it in ``inputs``."""
        return np.broadcast_to(*self._run(quantity, inputs))

    def draw(self, rng: np.random.Generator, inputs: Inputs) -> np.ndarray:
        """Draw y for each element of the arrays."""
        (prob_zero, *values), shape = self._run("draw", inputs)
        positive = rng.random(shape) >= prob_zero
        location, log_dispersion, *extra = (np.broadcast_to(v, shape)[positive] for v in values)
        named = dict(zip(self.extra_names, extra, strict=True))
        y = np.zeros(shape)
        y[positive] = self.family.draw_positive(rng, Parameters(location, log_dispersion, named))
        return y


@lru_cache(maxsize=256)
def _function(likelihood: Likelihood, quantity: str, layout: tuple[Any, ...]) -> Callable[..., Any]:
    inputs = {name: pt.tensor(name, dtype="float64", shape=shape) for name, shape in layout}
    outcome = likelihood.outcome(inputs)
    if quantity == "draw":
        base = outcome.parameters
        outputs = [outcome.prob_zero(), base.location, base.log_dispersion, *base.extra.values()]
    else:
        outputs = getattr(outcome, quantity)
        if callable(outputs):
            outputs = outputs(*([inputs["y"]] if "y" in inputs else []))
    return numpy_function(list(inputs.values()), outputs)
