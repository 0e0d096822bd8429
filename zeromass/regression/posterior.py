"""Posterior draws as the likelihood's inputs, a block of rows at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from zeromass.design.rows import Rows
from zeromass.regression.specification import Specification

# Values in one block of draws by rows: small enough that NumPy's temporaries stay in cache.
BLOCK_VALUES = 1_000_000


def row_blocks(n_rows: int, n_draws: int, values: int = BLOCK_VALUES) -> Iterator[slice]:
    """Cut the rows into blocks."""
    step = max(1, values // n_draws)
    return (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))


@dataclass(frozen=True)
class Draws:
    """Parameter values with chains and draws on one first axis."""

    spec: Specification
    values: dict[str, np.ndarray]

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
        return self.take(np.linspace(0, len(self) - 1, min(count, len(self))).astype(int))

    def inputs(self, rows: Rows) -> dict[str, np.ndarray]:
        """Return the likelihood's inputs, as arrays that broadcast to (draw, row)."""
        family = self.spec.likelihood.family
        inputs = {name: np.array([[value]]) for name, value in family.fixed_parameters().items()}
        inputs |= {slot.name: self.values[slot.name][:, None] for slot in family.extra_priors()}
        for name, part in rows.parts.items():
            coefficients = self.values.get(f"{name}_coef", np.empty((len(self), 0)))
            # The mean always spans the rows, so that every result does.
            constant = name != "mean" and self.spec.design.parts[name].is_constant
            inputs[name] = coefficients if constant else coefficients @ part.matrix.T
            if part.offset is not None:
                inputs[name] += part.offset
        if rows.log_exposure is not None:
            inputs["log_exposure"] = rows.log_exposure[None]
        return inputs

    def evaluate(self, quantity: str, rows: Rows) -> np.ndarray:
        """Return a quantity of ``Outcome`` that takes no y, by (draw, row)."""
        return self.spec.likelihood.evaluate(quantity, self.inputs(rows))

    def log_likelihood(self, rows: Rows) -> np.ndarray:
        """Return the log-likelihood of one copy of each row, by (draw, row)."""
        likelihood, result = self.spec.likelihood, np.empty((len(self), len(rows)))
        for quantity, among in (("log_prob_zero", rows.y == 0), ("log_density", rows.y > 0)):
            if among.any():
                some = rows.take(among)
                result[:, among] = likelihood.evaluate(
                    quantity, self.inputs(some) | {"y": some.y[None]}
                )
        return result

    def simulate(self, rows: Rows, rng: np.random.Generator) -> np.ndarray:
        """Return one new y for each (draw, row)."""
        return self.spec.likelihood.draw(rng, self.inputs(rows))
