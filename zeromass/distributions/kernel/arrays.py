"""The kernel's functions on NumPy arrays that broadcast."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from zeromass.distributions.kernel import density, quantile
from zeromass.distributions.kernel.compiler import Entry, Floats
from zeromass.distributions.kernel.draws import draw_many
from zeromass.distributions.kernel.mass import MASS


@dataclass(frozen=True)
class RowFunction:
    """A function of (x, mu, phi, p), row by row, with one or more results for each row.

    ``log_mass`` takes the interval's lower end as a fifth argument, and x as its upper end.
    """

    entry: Entry
    mode: int
    n_outputs: int = 1

    def __call__(self, *inputs: ArrayLike) -> Floats:
        """Return the results, stacked on a new first axis."""
        arrays = [np.asarray(value, dtype=np.float64) for value in inputs]
        shape = np.broadcast(*arrays).shape
        for position, array in enumerate(arrays):
            if array.shape != shape and (position == 0 or array.size != 1):
                arrays[position] = np.broadcast_to(array, shape)
        out = np.empty((self.n_outputs, *shape))
        self.entry(self.mode, arrays, out)
        return out


# These give the value, and its derivatives in log mu, log phi and p.
WITH_GRADIENT = "_with_gradient"
ROW_FUNCTIONS = {
    "logpdf": RowFunction(density.DENSITY, density.VALUE),
    "logpdf_with_gradient": RowFunction(density.DENSITY, density.GRADIENT, n_outputs=4),
    "log_mass": RowFunction(MASS, density.VALUE),
    "log_mass_with_gradient": RowFunction(MASS, density.GRADIENT, n_outputs=4),
    "logcdf": RowFunction(quantile.PROBABILITY, quantile.LOG_CDF),
    "logsf": RowFunction(quantile.PROBABILITY, quantile.LOG_SF),
    "ppf": RowFunction(quantile.PROBABILITY, quantile.PPF),
    "isf": RowFunction(quantile.PROBABILITY, quantile.ISF),
}


def draw_array(
    rng: np.random.Generator,
    mu: ArrayLike,
    phi: ArrayLike,
    p: ArrayLike,
    size: int | tuple[int, ...] | None,
    positive: bool = False,
) -> Floats:
    """Draw an array of shape ``size``, or else of the parameters' shape."""
    shape = np.broadcast(mu, phi, p).shape if size is None else size
    full = [np.broadcast_to(np.asarray(value, dtype=np.float64), shape) for value in (mu, phi, p)]
    mus, phis, ps = (array.flatten() for array in full)
    return draw_many(rng, mus, phis, ps, positive).reshape(shape)
