"""The Tweedie distribution on NumPy arrays, in the manner of ``scipy.stats``."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from zeromass.distributions.kernel.arrays import ROW_FUNCTIONS, draw_array
from zeromass.distributions.kernel.compiler import Floats

__all__ = ["tweedie"]

_quiet = np.errstate(all="ignore")


def _floats(*values: ArrayLike) -> list[Floats]:
    return [np.array(value, dtype=np.float64) for value in values]


class tweedie:
    """A frozen Tweedie distribution with 1 < p < 2: a Poisson number of Gamma amounts.

    Parameters and arguments broadcast. As in SciPy, invalid parameters give NaN, except in
    ``rvs``, which raises ``ValueError``.

    Parameters
    ----------
    mu : array_like
        Mean, above 0.
    phi : array_like
        Dispersion, above 0. The variance is ``phi * mu**p``.
    p : array_like
        Variance power, between 1 and 2.

    Examples
    --------
    >>> import zeromass as zm
    >>> rain = zm.stats.tweedie(mu=2, phi=2, p=1.5)
    >>> rain.prob_zero().round(4), rain.ppf([0.2, 0.5]).round(4)
    (np.float64(0.2431), array([0.    , 1.2153]))
    """

    def __init__(self, mu: ArrayLike, phi: ArrayLike, p: ArrayLike) -> None:
        self.mu, self.phi, self.p = (array[()] for array in _floats(mu, phi, p))
        np.broadcast(self.mu, self.phi, self.p)

    def __repr__(self) -> str:
        return f"tweedie(mu={self.mu}, phi={self.phi}, p={self.p})"

    @classmethod
    @_quiet
    def from_compound(cls, rate: ArrayLike, shape: ArrayLike, scale: ArrayLike) -> Self:
        """Return the distribution of a Poisson(``rate``) number of Gamma(``shape``, ``scale``)."""
        rate, shape, scale = _floats(rate, shape, scale)
        mu, p = rate * shape * scale, (shape + 2) / (shape + 1)
        return cls(mu, mu ** (2 - p) / (rate * (2 - p)), p)

    @classmethod
    @_quiet
    def from_zero_fraction(cls, mean: ArrayLike, zero_fraction: ArrayLike, p: ArrayLike) -> Self:
        """Return the distribution with this mean, probability of 0 and power."""
        mean, zero_fraction, p = _floats(mean, zero_fraction, p)
        return cls(mean, mean ** (2 - p) / (-np.log(zero_fraction) * (2 - p)), p)

    def _where_valid(self, values: Any) -> Floats:
        finite = np.isfinite(self.mu) & np.isfinite(self.phi)
        valid = finite & (self.mu > 0) & (self.phi > 0) & (self.p > 1) & (self.p < 2)
        return np.where(valid, values, np.nan)[()]

    def _apply(self, function: str, x: ArrayLike) -> Floats:
        return ROW_FUNCTIONS[function](x, self.mu, self.phi, self.p)[0]

    @property
    @_quiet
    def rate(self) -> Floats:
        """The mean of the Poisson count."""
        return self._where_valid(self.mu ** (2 - self.p) / (self.phi * (2 - self.p)))

    @property
    @_quiet
    def shape(self) -> Floats:
        """The shape of each Gamma amount."""
        return self._where_valid((2 - self.p) / (self.p - 1))

    @property
    @_quiet
    def scale(self) -> Floats:
        """The scale of each Gamma amount."""
        return self._where_valid(self.phi * (self.p - 1) * self.mu ** (self.p - 1))

    def logpdf(self, x: ArrayLike) -> Floats:
        """Return the log probability at 0 and the log density elsewhere."""
        return self._apply("logpdf", x)

    def logpdf_gradient(self, x: ArrayLike) -> tuple[Floats, Floats, Floats]:
        """Return the derivatives of ``logpdf`` in mu, phi and p."""
        logp, *slopes = ROW_FUNCTIONS["logpdf_with_gradient"](x, self.mu, self.phi, self.p)
        by_log_mu, by_log_phi, by_p = np.where(np.isnan(logp), np.nan, slopes)
        return by_log_mu / self.mu, by_log_phi / self.phi, by_p

    def pdf(self, x: ArrayLike) -> Floats:
        """Return the probability at 0 and the density elsewhere."""
        return np.exp(self.logpdf(x))

    def logcdf(self, x: ArrayLike) -> Floats:
        """Return log P(Y <= x)."""
        return self._apply("logcdf", x)

    def cdf(self, x: ArrayLike) -> Floats:
        """Return P(Y <= x)."""
        return np.exp(self.logcdf(x))

    def logsf(self, x: ArrayLike) -> Floats:
        """Return log P(Y > x)."""
        return self._apply("logsf", x)

    def sf(self, x: ArrayLike) -> Floats:
        """Return P(Y > x)."""
        return np.exp(self.logsf(x))

    def ppf(self, q: ArrayLike) -> Floats:
        """Return the least y with P(Y <= y) >= q, which is 0 for q up to ``prob_zero()``."""
        return self._apply("ppf", q)

    def isf(self, q: ArrayLike) -> Floats:
        """Return the least y with P(Y > y) <= q."""
        return self._apply("isf", q)

    def median(self) -> Floats:
        """Return the median."""
        return self.ppf(0.5)

    def interval(self, confidence: ArrayLike) -> tuple[Floats, Floats]:
        """Return the equal-tailed interval that holds at least this probability."""
        if np.any((np.asarray(confidence) < 0) | (np.asarray(confidence) > 1)):
            raise ValueError("confidence must lie between 0 and 1.")
        tail = (1 - np.asarray(confidence)) / 2
        return self.ppf(tail), self.isf(tail)

    def rvs(self, size: int | tuple[int, ...] | None = None, random_state: Any = None) -> Floats:
        """Draw values. ``random_state`` is anything that ``numpy.random.default_rng`` takes."""
        rng = np.random.default_rng(random_state)
        return draw_array(rng, self.mu, self.phi, self.p, size)[()]

    def rvs_if_positive(
        self, size: int | tuple[int, ...] | None = None, random_state: Any = None
    ) -> Floats:
        """Draw values given that they are above 0."""
        rng = np.random.default_rng(random_state)
        return draw_array(rng, self.mu, self.phi, self.p, size, positive=True)[()]

    def mean(self) -> Floats:
        """Return E[Y]."""
        return self._where_valid(self.mu)

    @_quiet
    def var(self) -> Floats:
        """Return Var(Y)."""
        return self._where_valid(self.phi * self.mu**self.p)

    def std(self) -> Floats:
        """Return the standard deviation."""
        return np.sqrt(self.var())

    def prob_zero(self) -> Floats:
        """Return P(Y = 0)."""
        return self.pdf(0.0)

    def mean_if_positive(self) -> Floats:
        """Return E[Y | Y > 0]."""
        return self.mu / -np.expm1(-self.rate)

    def var_if_positive(self) -> Floats:
        """Return Var(Y | Y > 0)."""
        return self.var() / -np.expm1(-self.rate) - self.mean_if_positive() ** 2 * self.prob_zero()
