"""Parameter draws as the likelihood's inputs, a block of rows at a time."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from zeromass.design.matrices import as_dense
from zeromass.design.recording import is_at_limit
from zeromass.design.rows import Rows
from zeromass.latent.components import Component
from zeromass.specification.predictor import Coefficients, linear_predictor, summands
from zeromass.specification.specification import Specification
from zeromass.zeros.likelihood import Inputs, Likelihood, Quantity

# From this many values on, a second's compilation is repaid even with nothing cached.
_WORTH_COMPILING = 20_000_000
_FEW_DRAWS, _DRAWS_TO_MATCH = 64, 4
# The members of ``Outcome`` for positive rows, for zeros, and for rows at an upper limit.
_EVENTS = {
    "y": ("log_density", "log_recorded_zero", "log_at_limit"),
    "joint": ("log_joint", "log_recorded_zero", "log_joint_at_limit"),
    "survival": ("log_survival", "log_recorded_positive", "log_at_limit"),
}


@dataclass(frozen=True)
class Draws:
    """Parameter values with chains and draws on one first axis.

    Attributes
    ----------
    compiled
        Whether to evaluate with compiled loops. Otherwise NumPy does it.
    """

    spec: Specification
    values: dict[str, np.ndarray]
    compiled: bool = False

    @classmethod
    def of(cls, spec: Specification, posterior: xr.Dataset) -> Draws:
        """Flatten an ArviZ group."""
        arrays = {str(name): variable.to_numpy() for name, variable in posterior.items()}
        return cls(spec, {name: a.reshape(-1, *a.shape[2:]) for name, a in arrays.items()})

    def __len__(self) -> int:
        return len(next(iter(self.values.values())))

    def take(self, draws: np.ndarray | slice) -> Draws:
        """Return some of the draws."""
        return replace(self, values={name: array[draws] for name, array in self.values.items()})

    def thin(self, count: int) -> Draws:
        """Return at most ``count`` evenly spaced draws."""
        if count >= len(self):
            return self
        return self.take(np.linspace(0, len(self) - 1, count).astype(int))

    def representative(self, count: int) -> Draws:
        """Return those of ``thin``, with the mean and covariance that all give the coefficients.

        That takes most of the error of thinning out of a prediction. Latent terms trade off against
        the coefficients, so with any of those the draws stay as they are.
        """
        few, mechanisms = self.thin(count), self.spec.likelihood.mechanisms
        parts = "mean", *(part for own in mechanisms for part in own.formulas())
        names = [name for name in (f"{part}_coef" for part in parts) if name in self.values]
        sizes = [self.values[name].shape[1] for name in names]
        if few is self or self.spec.latent or not 0 < _DRAWS_TO_MATCH * sum(sizes) <= count:
            return few
        every, some = (np.hstack([own.values[name] for name in names]) for own in (self, few))
        with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):  # Draws may be all equal.
            root = np.linalg.cholesky(np.atleast_2d(np.cov(every.T)))
            standard = np.linalg.solve(root, (some - some.mean(axis=0)).T)
            variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(standard)))
            moved = every.mean(axis=0) + (root @ (axes / variances**0.5) @ axes.T @ standard).T
            if np.isfinite(moved).all():
                pieces = np.split(moved, np.cumsum(sizes)[:-1], axis=1)
                return replace(few, values=few.values | dict(zip(names, pieces, strict=True)))
        return few

    def singly(self, count: int) -> list[Draws]:
        """Return those of ``thin`` one by one."""
        few = self.thin(count)
        return [few.take(slice(k, k + 1)) for k in range(len(few))]

    def mean(self) -> Draws:
        """Return one draw, at the mean."""
        means = {name: values.mean(axis=0, keepdims=True) for name, values in self.values.items()}
        return replace(self, values=means)

    def sized_for(self, evaluations: float) -> Draws:
        """Return the draws, set up for this many evaluations of each."""
        return replace(self, compiled=len(self) * evaluations >= _WORTH_COMPILING)

    def evaluate(
        self, quantity: Quantity, inputs: Inputs, likelihood: Likelihood | None = None
    ) -> Any:
        """Evaluate a quantity of the model's likelihood, or of another."""
        return (likelihood or self.spec.likelihood).evaluate(quantity, inputs, self.compiled)

    def _vector(self, key: Coefficients) -> np.ndarray:
        if isinstance(key, Component):
            return key.draws(self.values, "effect")
        return self.values.get(f"{key}_coef", np.empty((len(self), 0))) if key else np.ones((1, 1))

    def predictor(self, name: str, rows: Rows, without: Collection[str] = ()) -> np.ndarray:
        """Return a part's linear predictor, as in ``inputs``."""
        if self.spec.is_constant(name):
            return self._vector(name)
        if len(self) > _FEW_DRAWS:  # Filling in a sparse block's zeros then repays itself.
            part = rows.parts[name]
            rows = replace(rows, parts={name: replace(part, matrix=as_dense(part.matrix))})
        parts = summands(self.spec, name, rows, without=without)
        return np.ascontiguousarray(linear_predictor(parts, self._vector))

    def inputs(self, rows: Rows, without: Collection[str] = ()) -> dict[str, np.ndarray]:
        """Return the likelihood's inputs, as arrays that broadcast to (draw, row).

        Effects are those of known levels. New levels, absent groupings and the groupings in
        ``without`` get none. A state's predictors are those before its group's data.
        """
        inputs = {
            name: self.values[name][:, None] if own.value is None else np.array([[own.value]])
            for name, own in self.spec.likelihood.constants.items()
        }
        inputs |= {name: self.predictor(name, rows, without) for name in rows.parts}
        return inputs | {name: vector[None] for name, vector in rows.data.items()}

    def log_likelihood(self, inputs: Inputs, of: str = "y", alone: bool = False) -> np.ndarray:
        """Return each row's log-likelihood were its group capable. Positive rows must come first.

        It is that of ``"y"``, of the ``"joint"`` outcomes that were fitted, or of ``"survival"``:
        the event of a value above y, or at an upper limit. With ``alone``, the state is summed out
        of each row.
        """
        whole = self.spec.likelihood
        likelihood = (whole if alone else whole.by_row).suited_to(inputs["y"])
        count = int(np.sum(inputs["y"] > 0))
        result, capped = np.empty(inputs["mean"].shape), np.flatnonzero(is_at_limit(inputs))
        kinds: list[Any] = [slice(count), slice(count, None), capped]
        for quantity, rows in zip(_EVENTS[of], kinds, strict=True):
            if result[:, rows].size:
                wide = inputs["y"].shape[1]
                some = {k: v[:, rows] if v.shape[1] == wide else v for k, v in inputs.items()}
                result[:, rows] = self.evaluate(quantity, some, likelihood)
        return result
