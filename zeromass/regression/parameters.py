"""A model's parameters and priors as PyMC variables."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from zeromass.design.rows import PartRows, Rows
from zeromass.distributions.evaluation import AsData
from zeromass.priors.defaults import WIDTH
from zeromass.priors.resolution import PriorSlot
from zeromass.regression.specification import Specification


@dataclass
class ParameterGraph:
    """Adds the parameters to the current PyMC model, and forms linear predictors from them.

    Attributes
    ----------
    reported
        The posterior variables, in the data's units, with their dimensions.
    starts
        For each free variable, a plausible value and a small step from it.
    """

    spec: Specification
    data: AsData
    reported: dict[str, tuple[TensorVariable, tuple[str, ...]]] = field(default_factory=dict)
    coords: dict[str, list[Any]] = field(default_factory=dict)
    starts: dict[TensorVariable, tuple[np.ndarray, float]] = field(default_factory=dict)
    _extra: dict[str, TensorVariable] = field(default_factory=dict)
    _standard: dict[str, TensorVariable] = field(default_factory=dict)

    def __post_init__(self) -> None:
        family = self.spec.likelihood.family
        self._extra = {name: self.data(value) for name, value in family.fixed_parameters().items()}
        estimated = [self.spec.priors[slot.name] for slot in family.extra_priors()]
        for slot in estimated:
            self._extra[slot.name] = self._scalar(slot, sum(slot.bounds) / 2)
        for name, part in self.spec.design.parts.items():
            if part.labels:
                self._add_coefficients(name)
        self.reported |= {slot.name: (self._extra[slot.name], ()) for slot in estimated}

    def _scalar(self, slot: PriorSlot, start: float, step: float = 1.0) -> TensorVariable:
        variable = slot.prior.create(slot.name, slot.bounds, self.data)
        lower, upper = slot.prior.within(slot.bounds)
        if not lower < start < upper:
            margin = min(0.1 * step, (upper - lower) / 2)
            start = lower + margin if math.isfinite(lower) else min(upper - margin, 0.0)
        self.starts[variable] = np.array(start), step
        return variable

    def _add_coefficients(self, name: str) -> None:
        """Add one part's coefficients.

        A default prior is on a standardised coefficient and a user's is on a raw one. Either
        set is a triangular map of the other, so any mixture determines both.
        """
        spec, family = self.spec, self.spec.likelihood.family
        part, slots = spec.design.parts[name], spec.coefficient_slots(name)
        spreads, intercepts = part.scaling.spreads, part.scaling.intercepts
        given = np.array([slot.given for slot in slots])
        centres, unit, rough_unit = intercepts * spec.centres[name], 0.0, 0.0
        if name == "dispersion":
            sizes = spec.log_y, spec.log_exposure
            unit = family.dispersion_unit(*map(self.data, sizes), self._extra)
            at_start = {key: self.starts.get(v, [None])[0] for key, v in self._extra.items()}
            rough_unit = family.dispersion_unit(*sizes, at_start | family.fixed_parameters())

        free = []
        if not given.all():
            variable = pm.Normal(f"{name}_standardised", self.data(centres[~given]), WIDTH)
            self.starts[variable] = centres[~given], 1.0
            if isinstance(unit, TensorVariable):
                variable = variable + unit * self.data(intercepts[~given] * 1.0)
            free.append(variable)
        for column in np.flatnonzero(given):
            slot, start = slots[column], centres[column] + rough_unit * intercepts[column]
            if slot.label is None:
                sign = family.dispersion_sign
                raw = sign * pt.log(self._scalar(slot, math.exp(sign * start)))
            else:
                reach = np.abs(spec.rows.parts[name].matrix[:, column]).max()
                raw = self._scalar(slot, start, 1 / reach)
            free.append((raw * self.data(spreads[column]))[None])

        to_standard = part.scaling.to_standard / spreads
        to_free = np.where(given[:, None], np.eye(len(slots)), to_standard)
        from_free = np.linalg.inv(to_free[np.argsort(given, kind="stable")])
        joined = pt.concatenate(free)
        self._standard[name] = (
            self.data(to_standard @ from_free) @ joined if given.any() else joined
        )
        coefficients = self.data(from_free / spreads[:, None]) @ joined
        self.coords[f"{name}_term"] = part.labels
        self.reported[f"{name}_coef"] = coefficients, (f"{name}_term",)
        if name == "dispersion" and part.is_constant:
            natural = pt.exp(family.dispersion_sign * coefficients[0])
            self.reported[str(family.dispersion_name)] = natural, ()

    def _predictor(self, name: str, rows: PartRows) -> TensorVariable:
        part = self.spec.design.parts[name]
        if part.labels == ["Intercept"]:
            predictor = self._standard[name][0]
        elif part.labels:
            predictor = self._standard[name] @ self.data(part.scaling.standardise(rows.matrix).T)
        else:
            predictor = pt.constant(np.float64(0.0))
        return predictor if rows.offset is None else predictor + self.data(rows.offset)

    def inputs(self, rows: Rows) -> dict[str, TensorVariable]:
        """Return the likelihood's inputs for these rows. A constant predictor is a scalar."""
        inputs = {name: self._predictor(name, part) for name, part in rows.parts.items()}
        if rows.log_exposure is not None:
            inputs["log_exposure"] = self.data(rows.log_exposure)
        return inputs | self._extra
