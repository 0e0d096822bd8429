"""The Tweedie family."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from zeromass.distributions.elementwise import log_any_event, log_poisson
from zeromass.distributions.kernel.arrays import draw_array
from zeromass.distributions.kernel.compiler import Entry
from zeromass.distributions.kernel.draws import draw_events
from zeromass.distributions.kernel.total import TOTAL, pack
from zeromass.distributions.ops import kernel_rows
from zeromass.errors import ModelError, refuse_rows
from zeromass.families.base import CompoundFamily, Parameters, Positives
from zeromass.families.parameter import Parameter
from zeromass.priors import Uniform
from zeromass.priors.resolution import PriorSlot

# Short of 1, where the likelihood of data on a grid is unbounded.
_ESTIMATED = 1.01, 1.99
_COLLAPSED = 1.025
_LIMITS: dict[Any, str] = {
    1: 'At 1 it is the Poisson: use family="poisson". ',
    2: 'At 2 it is the Gamma: use family="gamma", with zeros=zm.Hurdle() if there are zeros. ',
}


def _natural(parameters: Parameters) -> tuple[Any, Any, Any]:
    return pt.exp(parameters.location), pt.exp(parameters.log_dispersion), parameters.extra["p"]


@dataclass(frozen=True)
class Tweedie(CompoundFamily):
    """A Poisson number of Gamma amounts: mean mu, variance phi mu^p, and zeros of its own.

    Parameters
    ----------
    p : float or str, optional
        Fix the power at this value between 1 and 2, or give it a formula such as ``"~ location"``.
        ``p_coef`` is then the logit of its place between 1.01 and 1.99. The dispersion gets those
        terms too, as phi's units depend on p. By default p is one estimated number.
    events : str, optional
        A column of observed event counts, such as numbers of claims. The likelihood is then
        that of the count and the amount together.
    """

    name = "tweedie"
    has_zeros = True
    divisible = True
    exponential = True
    dispersion_name = "phi"
    dispersion_unit_note = "for y over its mean"

    p: float | str | None = None
    events: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.p, str) and "~" in self.p:
            return
        if self.p is not None and not (isinstance(self.p, Real) and 1 < self.p < 2):
            limit = _LIMITS.get(self.p, "") if isinstance(self.p, Real) else ""
            raise ModelError(
                f"The Tweedie's p must lie strictly between 1 and 2, not {self.p!r}. "
                f"{limit}Leave p out to estimate it, or give a formula such as '~ x'."
            )

    def log_density(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        return kernel_rows("logpdf", y, *_natural(parameters))

    def observed_columns(self) -> dict[str, str]:
        return {} if self.events is None else {"events": self.events}

    def log_joint(
        self, y: TensorVariable, parameters: Parameters, observed: Mapping[str, TensorVariable]
    ) -> TensorVariable:
        if self.events is None:
            return self.log_density(y, parameters)
        count, p = observed["events"], parameters.extra["p"]
        log_rate = self.log_event_rate(parameters)
        alpha = (2 - p) / (p - 1)
        log_scaled = pt.log(y) - parameters.location + log_rate + pt.log(alpha)
        of_count = count * log_rate - pt.exp(log_rate) - pt.gammaln(count + 1)
        of_amount = count * alpha * log_scaled - pt.exp(log_scaled) - pt.gammaln(count * alpha)
        return of_count + of_amount - pt.log(y)

    def log_joint_tail(
        self, y: TensorVariable, parameters: Parameters, observed: Mapping[str, TensorVariable]
    ) -> TensorVariable:
        if self.events is None:
            return self.log_tail(y, parameters)
        count, p = observed["events"], parameters.extra["p"]
        log_rate = self.log_event_rate(parameters)
        mean, phi = count * pt.exp(parameters.location - log_rate), (p - 1) / (2 - p) / count
        return log_poisson(count, log_rate) + kernel_rows("log_mass", np.inf, mean, phi, 2.0, y)

    def check_data(self, y: pd.Series, observed: Mapping[str, pd.Series]) -> None:
        for count in observed.values():
            subject = f"The event count {count.name!r}"
            remedy = "Count only the events that have an amount, or drop those rows."
            bad = (count < 0) | (count % 1 != 0)
            problem = f"{subject} is not a whole number of 0 or more"
            refuse_rows(count, bad, problem, "Correct them.")
            problem = f"{subject} is 0 but {y.name!r} is positive"
            refuse_rows(y, (count == 0) & (y > 0), problem, "Correct or drop them.")
            problem = f"{subject} is positive but {y.name!r} is 0"
            refuse_rows(count, (count > 0) & (y == 0), problem, remedy)

    def log_survival(self, y: TensorVariable, parameters: Parameters) -> TensorVariable:
        return kernel_rows("logsf", y, *_natural(parameters))

    def log_between(self, low: Any, high: Any, parameters: Parameters) -> TensorVariable:
        if self.events is not None:
            raise ModelError(
                "events= needs exact amounts, so it can't go with detection_limit= or resolution=. "
                "Drop one or the other."
            )
        return kernel_rows("log_mass", high, *_natural(parameters), low)

    def check_estimates(self, y: np.ndarray, extra: Mapping[str, float]) -> None:
        if not extra.get("p", 2) < _COLLAPSED:
            return
        values = np.unique(np.append(y, 0))
        step = np.diff(values).min()
        # At p near 1 each event has one size. On a grid whose step is that size, or a simple
        # fraction of it, the likelihood has no maximum.
        on_grid = np.allclose(values / step, np.rint(values / step), rtol=0, atol=1e-3)
        if on_grid and values[1] < 20 * step:
            raise ModelError(
                f"p has collapsed towards 1, because every value is a multiple of {step:.6g}. A "
                "Tweedie density is unbounded there, so the fit would mean nothing. If the values "
                f"are rounded amounts, pass resolution={step:.6g}. If they are counts, use "
                'family="negative_binomial" or "poisson".'
            )

    def log_event_rate(self, parameters: Parameters) -> TensorVariable:
        power = 2 - parameters.extra["p"]
        return power * parameters.location - (parameters.log_dispersion + pt.log(power))

    def draw_events(
        self, rng: np.random.Generator, y: np.ndarray, parameters: Parameters
    ) -> np.ndarray:
        p = parameters.extra["p"]
        return draw_events(rng, (2 - p) * np.log(y) - parameters.log_dispersion - np.log(2 - p), p)

    def log_prob_zero(self, parameters: Parameters) -> TensorVariable:
        return -pt.exp(self.log_event_rate(parameters))

    def log_prob_positive(self, parameters: Parameters) -> TensorVariable:
        return log_any_event(self.log_event_rate(parameters))

    def variance(self, parameters: Parameters) -> TensorVariable:
        return pt.exp(parameters.log_dispersion + parameters.extra["p"] * parameters.location)

    def variance_power(self, extra: Mapping[str, Any]) -> Any:
        return extra.get("p", np.nan)

    def draw_positive(self, rng: np.random.Generator, parameters: Parameters) -> np.ndarray:
        mu, phi = np.exp(parameters.location), np.exp(parameters.log_dispersion)
        return draw_array(rng, mu, phi, parameters.extra["p"], None, positive=True)

    def expose(self, parameters: Parameters, log_exposure: TensorVariable) -> Parameters:
        # Exposure multiplies the number of events and leaves their size alone.
        log_dispersion = parameters.log_dispersion + (1 - parameters.extra["p"]) * log_exposure
        return replace(super().expose(parameters, log_exposure), log_dispersion=log_dispersion)

    def named_parameters(self, mean: str, dispersion: str) -> dict[str, Parameter]:
        if isinstance(self.p, str):  # Or else the fit would change with the units of y.
            terms = self.p.partition("~")[2].strip()
            own = dispersion.rpartition("~")[2].strip()
            dispersion = f"~ {terms}" if own in ("1", terms) else f"~ {own} + {terms}"
        return super().named_parameters(mean, dispersion)

    def extra_parameters(self) -> list[Parameter]:
        if isinstance(self.p, str):
            return [Parameter("p", _ESTIMATED, formula=self.p)]
        return super().extra_parameters()

    def extra_priors(self) -> list[PriorSlot]:
        return [] if self.p else [PriorSlot("p", None, Uniform(*_ESTIMATED), bounds=(1.0, 2.0))]

    def fixed_parameters(self) -> dict[str, float]:
        return {"p": float(self.p)} if self.p else {}

    def dispersion_unit(self, log_y: Any, log_exposure: Any, extra: Mapping[str, Any]) -> Any:
        return (2 - extra["p"]) * log_y + (extra["p"] - 1) * log_exposure

    def total(self, positives: Positives) -> tuple[Entry, np.ndarray] | None:
        return TOTAL, pack(positives.y, positives.weights, positives.cell)
