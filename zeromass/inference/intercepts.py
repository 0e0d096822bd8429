"""Integrate one grouping's intercepts out of the posterior, and draw them given the rest.

Where the variance is a power p of the mean, moving a group's log mean by u changes its
log-likelihood by A (e^((1-p)u) - 1) / (1 - p) - B (e^((2-p)u) - 1) / (2 - p). Two gradients of the
model give every group's A and B, so an integral costs a few exponentials a group, and none a row.
"""

import math
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from zeromass.compiler.target import Target
from zeromass.inference.curvature import whitening
from zeromass.inference.intercept_integrals import draw_moves, gauss_hermite, log_integrals
from zeromass.inference.modes import Mode
from zeromass.inference.proposals import UntrustedError

# Its curvature takes evaluations in their square.
_MOST_GLOBALS = 80
# The first rule serves whose error in the log posterior varies less than this, around the mode.
_NODES, _FINEST, _MOST_ERROR = (5, 7, 11, 17, 27), 60, 0.01


@dataclass(frozen=True)
class Integrated:
    """The posterior of the global parameters. Each evaluation also draws the intercepts.

    Attributes
    ----------
    effects
        The intercepts at the joint mode, where every gradient is taken.
    """

    target: Target
    centre: np.ndarray
    axes: np.ndarray
    effects: np.ndarray
    rule: np.ndarray

    @classmethod
    def of(cls, target: Target, mode: Mode) -> Integrated | None:
        """Return it about its own mode, or None if the model is not of this form."""
        spec, family = target.layout.spec, target.layout.spec.likelihood.family
        components = [own for term in spec.latent for own in term.components]
        if [(own.part, own.label) for own in components] != [("mean", "Intercept")]:
            return None
        is_plain = not spec.likelihood.mechanisms or not (
            family.has_zeros or spec.zeros_inform_mean
        )
        is_plain &= not (spec.design.roles.recording or spec.likelihood.process)
        if not (is_plain and spec.group_effects and len(mode.centre) <= _MOST_GLOBALS):
            return None
        axes = np.linalg.cholesky(mode.covariance).T
        normals = mode.coordinates.centre[len(axes) :]
        found = cls(target, mode.centre, axes, normals, gauss_hermite(_FINEST))
        sd, a = found._sds_and_powers(mode.coordinates.centre[None])[0]
        found = replace(found, effects=normals * sd)
        if np.isnan(a) or not found._has_its_form(sd, a):
            return None
        return found._with_fewest_nodes()._moved(False)._moved(True)._with_fewest_nodes()

    def _sds_and_powers(self, positions: np.ndarray) -> np.ndarray:
        """Return rows of the sd and of 1 - p, which is NaN if the family has no p."""
        spec, values = self.target.layout.spec, self.target.parameters(positions)
        constants = spec.likelihood.constants.items()
        extra = {name: values.get(name, own.value) for name, own in constants}
        sds = spec.latent[0].components[0].draws(values, "sd")
        a = np.minimum(1 - spec.likelihood.family.variance_power(extra), -1e-100)
        return np.column_stack([sds, a + 0 * sds])

    def _slopes(self, parameters: np.ndarray, sd: float, move: float) -> tuple[float, np.ndarray]:
        """Return the log posterior, and the likelihood's slopes, with all the effects moved."""
        normals = (self.effects + move) / sd
        value, gradient = self.target.log_posterior(np.append(parameters, normals))
        return value, (gradient[len(parameters) :] + normals) / sd

    def _groups(self, parameters: np.ndarray, sd: float, a: float) -> tuple[float, np.ndarray]:
        (value, here), (_, there) = (self._slopes(parameters, sd, move) for move in (0, 1))
        losses = np.maximum((here - there * math.exp(-a)) / math.expm1(1), 0)
        return value, np.array([np.maximum(here + losses, 0), losses, self.effects])

    def _has_its_form(self, sd: float, a: float) -> bool:
        """Test a third gradient, since a user's family may change what it inherits."""
        gains, losses = self._groups(self.centre, sd, a)[1][:2] * np.exp([[-a], [-a - 1]])
        errors = self._slopes(self.centre, sd, -1)[1] - (gains - losses)
        return bool(np.all(np.abs(errors) < 1e-8 * (1 + gains + losses)))

    def evaluate(self, points: np.ndarray, seed: int | None) -> tuple[np.ndarray, np.ndarray]:
        """Return the log posterior at some points, and positions with effects if given a seed."""
        rng, size = np.random.default_rng(seed), len(self.centre)
        values, positions = np.empty(len(points)), np.zeros((len(points), size + len(self.effects)))
        positions[:, :size] = self.centre + points @ self.axes
        for k, (sd, a) in enumerate(self._sds_and_powers(positions)):
            value, groups = self._groups(positions[k, :size], sd, a)
            integral, modes = log_integrals(groups, a, sd**-2, self.rule)
            values[k] = value + integral - len(self.effects) * math.log(sd)
            if seed is not None and np.isfinite(values[k]):
                moves = draw_moves(rng, groups, a, sd**-2, modes)
                positions[k, size:] = (self.effects + moves) / sd
        return np.where(np.isfinite(values), values, -np.inf), positions

    def _values(self, *points: np.ndarray) -> np.ndarray:
        values = self.evaluate(np.vstack(points), None)[0]
        if not np.isfinite(values).all():
            raise UntrustedError("the posterior is far from normal")
        return values

    def _with_fewest_nodes(self) -> Integrated:
        # Its error changes most along the sd, so that is among the directions.
        along = self.axes[:, int(self.target.components[0, 2])]
        points = np.random.default_rng(0).standard_normal((6, len(along)))
        points = np.vstack([points, np.outer([-2, 2], along / np.linalg.norm(along))])
        exact = replace(self, rule=gauss_hermite(_FINEST))._values(points)
        for own in (replace(self, rule=gauss_hermite(count)) for count in _NODES):
            if np.std(own._values(points) - exact) < _MOST_ERROR:
                return own
        raise UntrustedError("the groups' integrals need too many nodes")

    def _moved(self, crossed: bool) -> Integrated:
        """Take Newton's step by differences over an sd, with or without the cross terms."""
        unit = np.eye(len(self.centre))
        (middle,), up, down = np.split(self._values(0 * unit[0], unit, -unit), [1, len(unit) + 1])
        hessian = np.diag(2 * middle - up - down)
        if crossed and len(unit) > 1:
            i, j = np.transpose(list(combinations(range(len(unit)), 2)))
            hessian[i, j] = hessian[j, i] = up[i] + up[j] - middle - self._values(unit[i] + unit[j])
        root = whitening(hessian)
        step = (up - down) / 2 @ root @ root
        return replace(self, centre=self.centre + step @ self.axes, axes=root @ self.axes)
