"""Parameter draws as the likelihood's inputs, a block of rows at a time."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xarray as xr

from zeromass.design.effects import Member
from zeromass.design.matrices import as_dense
from zeromass.design.rows import Rows
from zeromass.specification.specification import Specification
from zeromass.zeros.likelihood import Inputs, Likelihood, Quantity
from zeromass.zeros.small_counts import suited_to

# From this many values on, a second's compilation is repaid even with nothing cached.
_WORTH_COMPILING = 20_000_000
_FEW_DRAWS = 64
# The members of ``Outcome`` for positive rows and for zeros.
_EVENTS = {
    "y": ("log_density", "log_recorded_zero"),
    "joint": ("log_joint", "log_recorded_zero"),
    "survival": ("log_survival", "log_recorded_positive"),
}


def matrix_root(covariance: np.ndarray) -> np.ndarray:
    """Return lower-triangular factors of a stack of covariances, which may be singular."""
    sds = np.sqrt(np.einsum("...ii->...i", covariance))
    if covariance.shape[-1] == 1:
        return sds[..., None]
    scale = np.maximum(sds[..., None] * sds[..., None, :], np.finfo(float).tiny)
    return sds[..., None] * np.linalg.cholesky(covariance / scale + 1e-12 * np.eye(sds.shape[-1]))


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
    _loadings: dict[str, np.ndarray] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, spec: Specification, posterior: xr.Dataset) -> "Draws":
        """Flatten an ArviZ group."""
        arrays = {str(name): variable.to_numpy() for name, variable in posterior.items()}
        return cls(spec, {name: a.reshape(-1, *a.shape[2:]) for name, a in arrays.items()})

    def __len__(self) -> int:
        return len(next(iter(self.values.values())))

    def take(self, draws: np.ndarray | slice) -> "Draws":
        """Return some of the draws."""
        return replace(self, values={name: array[draws] for name, array in self.values.items()})

    def thin(self, count: int) -> "Draws":
        """Return at most ``count`` evenly spaced draws."""
        return (
            self
            if count >= len(self)
            else self.take(np.linspace(0, len(self) - 1, count).astype(int))
        )

    def mean(self) -> "Draws":
        """Return one draw, at the mean."""
        return replace(
            self, values={k: v.mean(axis=0, keepdims=True) for k, v in self.values.items()}
        )

    def sized_for(self, evaluations: float) -> "Draws":
        """Return the draws, set up for this many evaluations of each."""
        return replace(self, compiled=len(self) * evaluations >= _WORTH_COMPILING)

    def evaluate(
        self, quantity: Quantity, inputs: Inputs, likelihood: Likelihood | None = None
    ) -> Any:
        """Evaluate a quantity of the model's likelihood, or of another."""
        return (likelihood or self.spec.likelihood).evaluate(quantity, inputs, self.compiled)

    def members(self, group: str) -> list[Member]:
        """Return the columns that vary by a grouping."""
        return [
            m for block in self.spec.design.blocks if block.group == group for m in block.members
        ]

    def loadings(self, group: str) -> np.ndarray:
        """Return, by draw, the matrix that turns standard normals into one level's effects."""
        if group not in self._loadings:
            members = self.members(group)
            correlation = np.tile(np.eye(len(members)), (len(self), 1, 1))
            taken: dict[str, int] = {}
            for block in (b for b in self.spec.design.blocks if b.group == group):
                name, at = block.correlation_name, members.index(block.members[0])
                for a, b in block.pairs.values():
                    value = self.values[name][:, taken.get(name, 0)]
                    correlation[:, at + a, at + b] = correlation[:, at + b, at + a] = value
                    taken[name] = taken.get(name, 0) + 1
            sds = np.transpose([self.values[f"{m.stem}_sd"][:, m.column] for m in members])
            self._loadings[group] = sds[..., None] * matrix_root(correlation)
        return self._loadings[group]

    def reach(self, rows: Rows, group: str) -> dict[str, np.ndarray]:
        """Return how each part moves with a level's standard normals, by (normal, draw, row)."""
        loadings = self.loadings(group)
        reach: dict[str, np.ndarray] = {}
        for k, member in enumerate(self.members(group)):
            column = rows.parts[member.part].varying[group][:, member.column]
            reach[member.part] = reach.get(member.part, 0) + loadings[:, k].T[..., None] * column
        return reach

    def inputs(self, rows: Rows, without: Collection[str] = ()) -> dict[str, np.ndarray]:
        """Return the likelihood's inputs, as arrays that broadcast to (draw, row).

        Effects are those of known levels. New levels, absent groupings and the groupings in
        ``without`` get none. ``state`` is the logit before the group's data.
        """
        family, design = self.spec.likelihood.family, self.spec.design
        inputs = {name: np.array([[value]]) for name, value in family.fixed_parameters().items()}
        inputs |= {slot.name: self.values[slot.name][:, None] for slot in family.extra_priors()}
        for name, part in rows.parts.items():
            coefficients = self.values.get(f"{name}_coef", np.empty((len(self), 0)))
            # The mean always spans the rows, so that every result does.
            constant = name != "mean" and design.parts[name].is_constant
            # With many draws, filling in a sparse block's zeros repays itself.
            matrix = as_dense(part.matrix) if len(self) > _FEW_DRAWS else part.matrix
            inputs[name] = (
                coefficients if constant else np.ascontiguousarray(coefficients @ matrix.T)
            )
            if part.offset is not None:
                inputs[name] += part.offset
        for member in (member for block in design.blocks for member in block.members):
            part, effects = rows.parts[member.part], self.values[f"{member.stem}_effect"]
            if member.label is None:
                inputs[member.part] += effects @ part.smooths[member.group].T
            elif member.group in rows.codes and member.group not in without:
                codes = rows.codes[member.group]
                known = codes < effects.shape[1]
                if known.any():
                    column = known * part.varying[member.group][:, member.column]
                    inputs[member.part] += effects[:, codes * known, member.column] * column
        return inputs | {name: vector[None] for name, vector in rows.data.items()}

    def log_likelihood(self, inputs: Inputs, of: str = "y") -> np.ndarray:
        """Return each row's log-likelihood were its group capable. Positive rows must come first.

        It is that of ``"y"``, of the ``"joint"`` outcomes that were fitted, or of ``"survival"``:
        the event of a value above y.
        """
        likelihood = suited_to(self.spec.likelihood.by_row, inputs["y"])
        count = int(np.sum(inputs["y"] > 0))
        result, (positive, zero) = np.empty(inputs["mean"].shape), _EVENTS[of]
        for quantity, rows in ((positive, slice(count)), (zero, slice(count, None))):
            if result[:, rows].size:
                wide = inputs["y"].shape[1]
                some = {k: v[:, rows] if v.shape[1] == wide else v for k, v in inputs.items()}
                result[:, rows] = self.evaluate(quantity, some, likelihood)
        return result
