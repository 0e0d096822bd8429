"""The Tweedie as a PyMC distribution."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_icdf_parameters, check_icdf_value, check_parameters
from pymc.distributions.distribution import Continuous
from pymc.distributions.shape_utils import rv_size_is_none
from pytensor.tensor import TensorVariable

from zeromass.distributions import point_mass  # noqa: F401  It registers its rules with PyMC.
from zeromass.distributions.ops import kernel_rows
from zeromass.distributions.random_variable import TweedieRV

_DOMAIN = "0 < mu < inf, 0 < phi < inf, 1 < p < 2"


def _conditions(mu: Any, phi: Any, p: Any) -> list[TensorVariable]:
    return [(mu > 0) & (mu < np.inf), (phi > 0) & (phi < np.inf), (p > 1) & (p < 2)]


def _checked(function: str, value: Any, *parameters: Any) -> TensorVariable:
    result = kernel_rows(function, value, *parameters)
    return check_parameters(result, *_conditions(*parameters), msg=_DOMAIN)


class Tweedie(Continuous):
    r"""Tweedie distribution with 1 < p < 2: a Poisson number of Gamma amounts.

    It has a point mass at 0 and a density above 0, so ``pm.logp`` is a log probability at 0
    and a log density elsewhere. The Poisson count is summed out exactly.

    .. math::

        Y = \sum_{i=1}^{N} X_i, \quad
        N \sim \mathrm{Poisson}\left(\frac{\mu^{2-p}}{\phi (2-p)}\right), \quad
        X_i \sim \mathrm{Gamma}\left(\frac{2-p}{p-1}, \text{scale} = \phi (p-1) \mu^{p-1}\right)

    ========  ==========================================
    Support   :math:`y \in [0, \infty)`
    Mean      :math:`\mu`
    Variance  :math:`\phi \mu^p`
    P(Y = 0)  :math:`\exp(-\mu^{2-p} / (\phi (2-p)))`
    ========  ==========================================

    Parameters
    ----------
    mu : tensor_like of float
        Mean, above 0.
    phi : tensor_like of float
        Dispersion, above 0, in units of y^(2 - p).
    p : tensor_like of float
        Variance power, between 1 and 2.

    Notes
    -----
    Use it as a likelihood, with ``observed=``. No sampler for continuous variables can visit
    the point mass, so an unobserved Tweedie can be drawn forward, but a model that holds one
    has no ``logp``.

    Examples
    --------
    >>> import pymc as pm
    >>> import zeromass as zm
    >>> with pm.Model():
    ...     mu = pm.LogNormal("mu")
    ...     p = pm.Uniform("p", 1.05, 1.95)
    ...     y = zm.Tweedie("y", mu=mu, phi=2.0, p=p, observed=[0.0, 1.3, 0.0, 4.1])
    """

    rv_op = TweedieRV()

    @classmethod
    def dist(cls, mu: Any, phi: Any, p: Any, **kwargs: Any) -> TensorVariable:
        """Create a Tweedie variable outside a model."""
        # PyTensor would give a Python float the smallest type that holds it.
        return super().dist([pt.as_tensor(x).astype("float64") for x in (mu, phi, p)], **kwargs)

    def support_point(rv: Any, size: Any, mu: Any, phi: Any, p: Any) -> TensorVariable:
        """Return the mean."""
        return pt.broadcast_arrays(mu, phi, p)[0] if rv_size_is_none(size) else pt.full(size, mu)

    def logp(value: Any, mu: Any, phi: Any, p: Any) -> TensorVariable:
        """Return the log probability at 0 and the log density elsewhere."""
        return _checked("logpdf", value, mu, phi, p)

    def logcdf(value: Any, mu: Any, phi: Any, p: Any) -> TensorVariable:
        """Return log P(Y <= value)."""
        return _checked("logcdf", value, mu, phi, p)

    def logccdf(value: Any, mu: Any, phi: Any, p: Any) -> TensorVariable:
        """Return log P(Y > value)."""
        return _checked("logsf", value, mu, phi, p)

    def icdf(value: Any, mu: Any, phi: Any, p: Any) -> TensorVariable:
        """Return the least y with P(Y <= y) >= value."""
        result = check_icdf_value(kernel_rows("ppf", value, mu, phi, p), value)
        return check_icdf_parameters(result, *_conditions(mu, phi, p), msg=_DOMAIN)
