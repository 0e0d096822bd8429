"""Adaptive integration over groups' standard normal effects, with an estimate of the error.

The grid is centred and scaled by each integrand's mode and curvature, and stretched by sinh so
that few nodes also cover a much wider integrand: the group's likelihood without some rows.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations, product
from typing import Any

import numpy as np

# Takes effects by (dimension, draw, group). Returns log-likelihoods by (draw, column), where the
# first columns are the groups' own.
type Integrand = Callable[[np.ndarray], np.ndarray]
# Takes the chance, by (draw, column), that the node just evaluated replaces the one chosen so far.
type Chooser = Callable[[np.ndarray], None]

_STEPS = (1.0, 0.5, 0.25)
_STRETCH = 3.0
# The log integral from every second node must be this close. The error of the full grid is
# about the square of that.
_AGREEMENT = 0.05
UNTRUSTED_ERROR = 0.2
_NEGLIGIBLE_SHELL, _CUT_SHELL = 1e-4, 1e-3
_LARGEST_LOG = 600
_PROBE = 0.5
# Effects at which the shares must add up, to within this.
_CORNERS, _ADDITIVE = (-2.0, 1.5), 1e-7


def _apply(axes: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.einsum("ab...,b...->a...", axes, vectors)


def _along(integrand: Integrand, axis: np.ndarray, effect: np.ndarray) -> np.ndarray:
    return integrand(axis * effect)


class Quadrature:
    """Integrates one set of groups again and again, starting from where it last ended.

    Attributes
    ----------
    error
        For each column, the largest difference seen between the grid and every second node. It
        is infinite if the integrand went beyond the grid.
    """

    def __init__(self, dimension: int, group_of_column: np.ndarray) -> None:
        self._owner, self._n_groups = group_of_column, group_of_column.max() + 1
        self._mode = np.zeros((dimension, 1, self._n_groups))
        self._axes = np.eye(dimension)[..., None, None] * np.full((1, self._n_groups), 0.5)
        self._steps = list(_STEPS)
        self.error = np.zeros(len(group_of_column))
        self._lines = [Quadrature(1, group_of_column) for _ in range(dimension * (dimension > 1))]

    def _by_lines(self, integrand: Integrand, n_draws: int) -> np.ndarray | None:
        """Integrate each effect alone, if their shares add, as a hurdle's independent ones do."""
        unit = np.eye(len(self._lines))[..., None, None] * np.ones((n_draws, self._n_groups))
        surplus = (len(unit) - 1) * integrand(0 * unit[0])
        for corner in _CORNERS:
            added = sum(integrand(corner * axis) for axis in unit) - surplus
            if not np.allclose(integrand(corner * unit.sum(axis=0)), added, 1e-10, _ADDITIVE):
                self._lines = []
                return None
        total = -surplus
        for line, axis in zip(self._lines, unit, strict=True):
            total += line.log_integral(partial(_along, integrand, axis), n_draws)
            self.error = np.maximum(self.error, line.error)
        return total

    def log_integral(
        self, integrand: Integrand, n_draws: int, shift: Any = 0.0, choose: Chooser | None = None
    ) -> np.ndarray:
        """Return log E[exp(integrand)] by (draw, column).

        ``shift`` moves the grid, in steps, by (dimension, draw, 1). If it is uniform over one
        step, the node that ``choose`` ends with is a draw from the normalised integrand.
        """
        if self._lines and not choose and (found := self._by_lines(integrand, n_draws)) is not None:
            return found

        def with_prior(effects: np.ndarray) -> np.ndarray:
            return integrand(effects) - 0.5 * np.take((effects**2).sum(axis=0), self._owner, axis=1)

        mode, axes = self._adapt(with_prior, n_draws)
        self._mode, self._axes = (found.mean(axis=-2, keepdims=True) for found in (mode, axes))
        while True:
            fine, coarse, beyond = self._sweep(with_prior, mode, axes, shift, choose)
            error = np.abs(fine - coarse).mean(axis=0)
            if error.max() < _AGREEMENT or len(self._steps) == 1:
                break
            self._steps.pop(0)
        self.error = np.maximum(self.error, np.where(beyond | np.isnan(error), np.inf, error))
        volume = axes[0, 0] if len(mode) == 1 else np.linalg.det(np.moveaxis(axes, (0, 1), (2, 3)))
        normaliser = np.log(np.abs(volume)) - len(mode) / 2 * np.log(2 * np.pi)
        return fine + np.take(normaliser, self._owner, axis=1)

    def _adapt(self, function: Integrand, n_draws: int) -> tuple[np.ndarray, np.ndarray]:
        """Take damped Newton steps, with differences over half a standard deviation."""
        mode, axes = (np.repeat(last, n_draws, axis=-2) for last in (self._mode, self._axes))
        size, radius = len(mode), 1.0
        for _ in range(40):

            def at(move: np.ndarray | float, mode: np.ndarray = mode) -> np.ndarray:
                return function(mode + _PROBE * move)[:, : self._n_groups]

            centre = at(0.0)
            up, down = (np.array([at(sign * axes[:, k]) for k in range(size)]) for sign in (1, -1))
            curvature = np.zeros((*centre.shape, size, size))
            curvature[..., range(size), range(size)] = np.moveaxis(2 * centre - up - down, 0, -1)
            for a, b in combinations(range(size), 2):
                twist = up[a] + up[b] - centre - at(axes[:, a] + axes[:, b])
                curvature[..., a, b] = curvature[..., b, a] = twist
            scalar = curvature[..., 0], np.ones_like(curvature)
            values, vectors = scalar if size == 1 else np.linalg.eigh(curvature)
            values = np.maximum(values / _PROBE**2, 0.25)
            slope = np.moveaxis(up - down, 0, -1) / (2 * _PROBE)
            along = np.einsum("...ab,...a->...b", vectors, slope) / values
            step = _apply(axes, np.einsum("...ab,...b->a...", vectors, along))
            mode = mode + step * radius / np.maximum(np.linalg.norm(step, axis=0), radius)
            widths = np.minimum(values, 100) ** -0.5
            rescale = np.einsum("...ab,...b,...cb->ac...", vectors, widths, vectors)
            axes = np.einsum("ab...,bc...->ac...", axes, rescale)
            axes /= np.maximum(np.linalg.norm(axes, axis=0), 1)  # No wider than the prior.
            radius *= 0.93  # Ends any cycle. A poor mode shows in the error, and refines the grid.
            unsettled = ((along**2 * values).sum(axis=-1) > 1) | (values.max(axis=-1) > 4)
            if unsettled.mean(axis=0).max() < 0.05:
                break
        return mode, axes

    def _sweep(
        self,
        function: Integrand,
        mode: np.ndarray,
        axes: np.ndarray,
        shift: Any,
        choose: Chooser | None,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the log sums over the grid and over every second node, in growing shells.

        Also say which columns overflowed or outlasted the grid, as both sums would then agree.
        """
        step = self._steps[0]

        def at(node: np.ndarray) -> np.ndarray:
            t = (node[:, None, None] + shift) * step / _STRETCH
            effects = mode + _apply(axes, _STRETCH * np.sinh(t))
            return function(effects) + np.log(np.cosh(t)).sum(axis=0)

        reference = at(np.zeros(len(mode)))
        fine, coarse = np.ones(reference.shape), np.ones(reference.shape)
        if choose:
            choose(fine)
        for radius in range(1, int(16 / step)):
            shell = np.zeros(reference.shape)
            for node in _shell(radius, len(mode)):
                term = at(node) - reference
                term = np.exp(np.minimum(term, _LARGEST_LOG, out=term), out=term)
                shell += term
                if choose:
                    choose(term / (fine + shell))
                if not np.any(node % 2):
                    coarse += term
            fine += shell
            added = (shell / fine).mean(axis=0)
            if added.max() < _NEGLIGIBLE_SHELL * step:
                break
        beyond = (added > _CUT_SHELL * step) | (fine.max(axis=0) >= np.exp(_LARGEST_LOG))
        fine, coarse = fine * step ** len(mode), coarse * (2 * step) ** len(mode)
        return reference + np.log(fine), reference + np.log(coarse), beyond


def _shell(radius: int, dimension: int) -> Iterator[np.ndarray]:
    """Yield the grid's nodes whose distance from the centre rounds to ``radius``."""
    for node in product(range(-radius, radius + 1), repeat=dimension):
        if round(np.linalg.norm(node)) == radius:
            yield np.array(node)
