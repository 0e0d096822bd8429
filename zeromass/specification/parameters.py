"""A model's parameters and priors as PyMC variables."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.tensor import TensorVariable

from zeromass.design.matrices import block_diag
from zeromass.distributions.evaluation import AsData
from zeromass.latent.components import Component
from zeromass.latent.graph import LatentGraph
from zeromass.priors.distributions import create_together, middle_of
from zeromass.priors.variables import Variables
from zeromass.specification.predictor import Coefficients
from zeromass.specification.specification import Specification
from zeromass.specification.uninformed import Uninformed


class ParameterGraph(Variables):
    """Adds the parameters to the current PyMC model, and maps them to the reported ones.

    All parts share each vector, and whatever depends on the data comes in through ``data``. So
    most models have the same graph here, and share its machine code.

    Attributes
    ----------
    constants
        The family's extra parameters that have no formula, fixed or estimated.
    working
        All parts' coefficients, for the columns of ``Scaling.working_to_raw``.
    first_coefficient
        Where each part begins in that vector.
    latent
        The latent terms, if there are any.
    places
        For each coefficient, its free variable, its index there, and the sign of their relation.
    """

    def __init__(self, spec: Specification, data: AsData) -> None:
        super().__init__(data)
        self.spec, self.places = spec, dict[Any, tuple[TensorVariable, int, int]]()
        self.constants = {
            name: self.scalar(spec.priors[name]) if given.value is None else data(given.value)
            for name, given in spec.likelihood.constants.items()
        }
        sizes = [len(part.labels) for part in spec.design.parts.values()]
        self.first_coefficient = dict(zip(spec.design.parts, np.cumsum([0, *sizes]), strict=False))
        self._add_coefficients()
        for name in spec.likelihood.estimated:
            self.report(name, self.constants[name])
        # The sampler gives the first, and so the smallest, a dense map.
        terms = sorted(spec.latent, key=lambda term: (term in spec.sequential, term.size))
        self.latent = LatentGraph(terms, spec.priors, self, self._level) if terms else None

    def _level(self, part: str) -> TensorVariable:
        rows = self.spec.rows
        if not self.spec.design.parts[part].labels:
            return pt.zeros(())
        means = rows.repeats @ rows.parts[part].matrix / rows.repeats.sum()
        return (self.reported[f"{part}_coef"][0] * self.data(means)).sum()

    def vector(self, key: Coefficients) -> TensorVariable:
        """Return a vector that the working ``summands`` multiply."""
        if isinstance(key, Component) and self.latent:
            return self.latent.values[self.latent.effects(key)]
        return self.working[self.first_coefficient[key] :] if isinstance(key, str) else pt.ones(1)

    def _dispersion_unit(self, typical: Mapping[str, Any]) -> tuple[Any, float]:
        """Return the log dispersion that its default prior is relative to, and its start.

        ``typical`` has the values of parameters with formulas, at the mean of their predictors.
        """
        spec, starts = self.spec, {}
        for own in spec.likelihood.extra:
            estimated = own.name in spec.likelihood.estimated
            start = self.starts[self.constants[own.name]][0] if estimated else own.value
            starts[own.name] = middle_of(own.bounds) if start is None else float(start)
        unit, y, t = spec.likelihood.family.dispersion_unit, spec.log_y, spec.log_exposure
        return unit(self.data(y), self.data(t), starts | self.constants | dict(typical)), unit(
            y, t, starts
        )

    def _add_coefficients(self) -> None:
        """Add every part's coefficients.

        A default prior is on a standardised coefficient and a user's is on a raw one. Either
        set is a triangular map of the other, so any mixture determines both.
        """
        spec = self.spec
        scalings = {name: part.scaling for name, part in spec.design.parts.items()}
        slots = [slot for name in scalings for slot in spec.coefficient_slots(name)]
        given = np.array([slot.given for slot in slots], bool)
        spreads = np.concatenate([s.spreads for s in scalings.values()])
        max_abs = np.concatenate([s.max_abs for s in scalings.values()])
        centres = np.concatenate([s.intercepts * spec.centres[n] for n, s in scalings.items()])
        has_unit = np.concatenate([s.intercepts & (n == "dispersion") for n, s in scalings.items()])
        starts = centres + has_unit * self._dispersion_unit({})[1]

        free, uninformed = [], spec.uninformed
        if not given.all():
            defaults = [slot.prior.parameters for slot in slots if not slot.given]
            means, sds = (spreads[~given] * [own[k] for own in defaults] for k in ("mu", "sigma"))
            if uninformed is not None:  # The mean's coefficients come first.
                own, axes = slice(len(uninformed.standard)), uninformed.standard
                along = np.linalg.solve(uninformed.narrowing, uninformed.typical)
                means[own] += axes @ (along - means[own] @ axes)
            variable = pm.Normal("standardised", self.data(means), self.data(sds))
            self.starts[variable] = means, 1.0
            self.places |= {k: (variable, at, 1) for at, k in enumerate(np.flatnonzero(~given))}
            typical = {}
            for extra in (extra for extra in spec.likelihood.extra if extra.formula):
                among = np.concatenate(
                    [s.intercepts & (n == extra.name) for n, s in scalings.items()]
                )
                shares = self.data(among[~given] / max(among[~given].sum(), 1))
                typical[extra.name] = extra.inverse_link((variable * shares).sum())
            if isinstance(unit := self._dispersion_unit(typical)[0], TensorVariable):
                variable = variable + unit * self.data(has_unit[~given] * 1.0)
            free.append(variable)
        # The user's priors share a vector for each class, so that the graph stays small.
        order, by_class = list(np.flatnonzero(~given)), defaultdict(list)
        for k in np.flatnonzero(given):
            by_class[slots[k].label and type(slots[k].prior).__name__].append(k)
        for kind, members in by_class.items():
            order += members
            if kind is None:  # A constant dispersion, on its own scale.
                sign, (k,) = spec.parameters["dispersion"].sign, members
                natural = self.scalar(slots[k], math.exp(sign * starts[k]))
                self.places[k] = natural, 0, sign
                free.append(sign * pt.log(natural)[None])
                continue
            priors = [slots[k].prior for k in members]
            free.append(create_together(f"coef_{kind}", priors, self.data))
            values = [slots[k].start_near(starts[k], 1 / max_abs[k]) for k in members]
            self.starts[free[-1]] = np.array(values), 1 / max_abs[members]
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
        for name, part in self.spec.design.parts.items():
            own = coefficients[self.first_coefficient[name] :][: len(part.labels)]
            if part.labels:
                self.report(f"{name}_coef", own, **{f"{name}_term": part.labels})
            if constant := self.spec.constant_name(name):
                self.report(constant, self.spec.parameters[name].inverse_link(own[0]))

    def dataset(self, values: list[np.ndarray]) -> xr.Dataset:
        """Label draws of the reported variables, each by (chain, draw, ...)."""
        variables = {
            name: (("chain", "draw", *dims), array)
            for (name, (_, dims)), array in zip(self.reported.items(), values, strict=True)
        }
        chains, draws = values[0].shape[:2]
        return xr.Dataset(variables, {"chain": range(chains), "draw": range(draws), **self.coords})
