"""A model's parameters and priors as PyMC variables."""

import math
from collections import defaultdict
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.tensor import TensorVariable

from zeromass.design.effects import variable_name
from zeromass.design.matrices import block_diag
from zeromass.distributions.evaluation import AsData
from zeromass.latent.graph import EffectGraph
from zeromass.priors.defaults import WIDTH
from zeromass.priors.distributions import create_together
from zeromass.priors.resolution import PriorSlot
from zeromass.specification.specification import Specification
from zeromass.specification.uninformed import Uninformed


def _within(slot: PriorSlot, start: float, step: float) -> float:
    """Return the start, or a value just inside the prior's support if it lies outside."""
    lower, upper = slot.prior.within(slot.bounds)
    if lower < start < upper:
        return start
    margin = min(0.1 * step, (upper - lower) / 2)
    return lower + margin if start <= lower else upper - margin


class ParameterGraph:
    """Adds the parameters to the current PyMC model.

    All parts share each vector, and whatever depends on the data comes in through ``data``. So
    most models have the same graph here, and share its machine code.

    Attributes
    ----------
    extra
        The family's extra parameters, fixed or estimated.
    working
        All parts' coefficients, for the columns of ``Scaling.working_to_raw``.
    first_coefficient
        Where each part begins in that vector.
    effects
        The group effects and smooths, if there are any.
    reported
        The posterior variables, in the data's units, with their dimensions.
    starts
        For each free variable, a plausible value and a small step from it.
    places
        For each coefficient, its free variable, its index there, and the sign of their relation.
    """

    def __init__(self, spec: Specification, data: AsData) -> None:
        self.spec, self.data = spec, data
        self.reported: dict[str, tuple[TensorVariable, tuple[str, ...]]] = {}
        self.coords: dict[str, list[Any]] = {}
        self.starts: dict[TensorVariable, tuple[np.ndarray, Any]] = {}
        self.places: dict[Any, tuple[TensorVariable, int, int]] = {}
        family = spec.likelihood.family
        estimated = [spec.priors[slot.name] for slot in family.extra_priors()]
        self._extra_starts = family.fixed_parameters()
        self.extra = {name: data(value) for name, value in self._extra_starts.items()}
        for slot in estimated:
            self.extra[slot.name] = self.scalar(slot, sum(slot.prior.within(slot.bounds)) / 2)
            self._extra_starts[slot.name] = float(self.starts[self.extra[slot.name]][0])
        sizes = [len(part.labels) for part in spec.design.parts.values()]
        self.first_coefficient = dict(zip(spec.design.parts, np.cumsum([0, *sizes]), strict=False))
        self._add_coefficients()
        self.reported |= {slot.name: (self.extra[slot.name], ()) for slot in estimated}
        self.effects = EffectGraph(self) if spec.design.blocks else None

    def scalar(self, slot: PriorSlot, start: float, step: float = 1.0) -> TensorVariable:
        """Add a variable with a slot's own prior."""
        variable = slot.prior.create(variable_name(slot.name), slot.bounds, self.data)
        self.starts[variable] = np.array(_within(slot, start, step)), step
        return variable

    def _add_coefficients(self) -> None:
        """Add every part's coefficients.

        A default prior is on a standardised coefficient and a user's is on a raw one. Either
        set is a triangular map of the other, so any mixture determines both.
        """
        spec, family = self.spec, self.spec.likelihood.family
        scalings = {name: part.scaling for name, part in spec.design.parts.items()}
        slots = [slot for name in scalings for slot in spec.coefficient_slots(name)]
        given = np.array([slot.given for slot in slots], bool)
        spreads = np.concatenate([s.spreads for s in scalings.values()])
        reaches = np.concatenate([s.reaches for s in scalings.values()])
        centres = np.concatenate([s.intercepts * spec.centres[n] for n, s in scalings.items()])
        has_unit = np.concatenate([s.intercepts & (n == "dispersion") for n, s in scalings.items()])
        sizes = spec.log_y, spec.log_exposure
        unit = family.dispersion_unit(self.data(sizes[0]), self.data(sizes[1]), self.extra)
        starts = centres + has_unit * family.dispersion_unit(*sizes, self._extra_starts)

        free, uninformed = [], spec.uninformed
        if not given.all():
            means = centres[~given]
            if uninformed is not None:  # The mean's coefficients come first.
                own, axes = slice(len(uninformed.standard)), uninformed.standard
                along = np.linalg.solve(uninformed.narrowing, uninformed.typical)
                means[own] += axes @ (along - means[own] @ axes)
            variable = pm.Normal("standardised", self.data(means), WIDTH)
            self.starts[variable] = means, 1.0
            self.places |= {k: (variable, at, 1) for at, k in enumerate(np.flatnonzero(~given))}
            if isinstance(unit, TensorVariable):
                variable = variable + unit * self.data(has_unit[~given] * 1.0)
            free.append(variable)
        # The user's priors share a vector for each class, so that the graph stays small.
        order, by_class = list(np.flatnonzero(~given)), defaultdict(list)
        for k in np.flatnonzero(given):
            by_class[slots[k].label and type(slots[k].prior).__name__].append(k)
        for kind, members in by_class.items():
            order += members
            if kind is None:  # A constant dispersion, on its own scale.
                sign, (k,) = family.dispersion_sign, members
                natural = self.scalar(slots[k], math.exp(sign * starts[k]))
                self.places[k] = natural, 0, sign
                free.append(sign * pt.log(natural)[None])
                continue
            free.append(
                create_together(f"coef_{kind}", [slots[k].prior for k in members], self.data)
            )
            values = [_within(slots[k], starts[k], 1 / reaches[k]) for k in members]
            self.starts[free[-1]] = np.array(values), 1 / reaches[members]
            self.places |= {k: (free[-1], at, 1) for at, k in enumerate(members)}

        # Inverted with a unit diagonal, so that the columns' units can't harm its accuracy.
        to_standard = block_diag(*(s.to_standard for s in scalings.values())) / spreads
        from_free = np.linalg.inv(np.where(given[:, None], np.eye(len(slots)), to_standard)[order])
        from_free *= np.where(given, spreads, 1.0)[order]
        if uninformed is not None:
            self._replace_uninformed(uninformed, from_free, spreads)
        joined = pt.concatenate(free) if free else pt.zeros(0)
        to_working = block_diag(*(s.standard_to_working for s in scalings.values()))
        standard = to_standard @ from_free if given.any() or uninformed else np.eye(len(slots))
        self.working = self.data(to_working @ standard) @ joined
        self._report(self.data(from_free / spreads[:, None]) @ joined)

    def _replace_uninformed(
        self, uninformed: Uninformed, from_free: np.ndarray, spreads: np.ndarray
    ) -> None:
        """Make the uninformed amounts a narrow copy of the free variable in their directions."""
        change = np.zeros((len(uninformed.typical), len(from_free)))
        change[:, : len(uninformed.standard)] = uninformed.narrowing @ uninformed.standard.T
        for name, level in uninformed.levels.items():
            own = self.first_coefficient[name] + np.arange(level.shape[1])
            change -= (level / spreads[own]) @ from_free[own]
        size = len(uninformed.raw)
        from_free[:size] += (uninformed.raw * spreads[:size, None]) @ change

    def _report(self, coefficients: TensorVariable) -> None:
        family = self.spec.likelihood.family
        for name, part in self.spec.design.parts.items():
            if not part.labels:
                continue
            own = coefficients[self.first_coefficient[name] :][: len(part.labels)]
            self.coords[f"{name}_term"] = part.labels
            self.reported[f"{name}_coef"] = own, (f"{name}_term",)
            if name == "dispersion" and part.is_constant:
                natural = pt.exp(family.dispersion_sign * own[0])
                self.reported[str(family.dispersion_name)] = natural, ()

    def dataset(self, values: list[np.ndarray]) -> xr.Dataset:
        """Label draws of the reported variables, each by (chain, draw, ...)."""
        variables = {
            name: (("chain", "draw", *dims), array)
            for (name, (_, dims)), array in zip(self.reported.items(), values, strict=True)
        }
        chains, draws = values[0].shape[:2]
        return xr.Dataset(variables, {"chain": range(chains), "draw": range(draws), **self.coords})
