"""The kernel's functions on NumPy arrays that broadcast."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from zeromass.distributions.kernel import com_poisson, density, quantile, special
from zeromass.distributions.kernel.compiler import Entry, Floats
from zeromass.distributions.kernel.draws import draw_many
from zeromass.distributions.kernel.mass import MASS


@dataclass(frozen=True)
class RowFunction:
    """A function of some arrays, row by row, with one or more results for each row.

    The Tweedie's take (x, mu, phi, p). ``log_mass`` takes the interval's lower end as a fifth
    argument, and x as its upper end.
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
TWEEDIE_FUNCTIONS = frozenset(ROW_FUNCTIONS)
# With a gradient, these give their derivatives in their first three arguments.
for _name, _entry, _mode in (
    ("log_beta_below", special.TAILS, special.BETA),  # Of logit x, log a, log b and nothing.
    ("log_beta_binomial_from", special.TAILS, special.BETA_BINOMIAL),  # Of k, log a, log b and n.
    ("log_generalized_gamma_above", special.TAILS, special.GENERALIZED_GAMMA),  # Of w and Q.
    ("com_poisson_mass", com_poisson.COM_POISSON, com_poisson.MASS),  # Of y, log mu and -log nu.
    ("com_poisson_from", com_poisson.COM_POISSON, com_poisson.LOG_FROM),
):
    ROW_FUNCTIONS[_name] = RowFunction(_entry, _mode)
    ROW_FUNCTIONS[_name + WITH_GRADIENT] = RowFunction(_entry, _mode + density.GRADIENT, 4)
ROW_FUNCTIONS["com_poisson_spread"] = RowFunction(com_poisson.COM_POISSON, com_poisson.LOG_VARIANCE)
ROW_FUNCTIONS["com_poisson_rate"] = RowFunction(com_poisson.COM_POISSON, com_poisson.LOG_RATE)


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
