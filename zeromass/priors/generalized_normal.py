"""The half generalised normal as a PyMC distribution, which PyMC lacks."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.continuous import PositiveContinuous
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.distributions.shape_utils import implicit_size_from_params, rv_size_is_none
from pymc.pytensorf import normalize_rng_param
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.utils import normalize_size_param


class HalfGeneralizedNormalRV(SymbolicRandomVariable):
    """A root of a Gamma variable."""

    name = "half_generalized_normal"
    extended_signature = "[rng],[size],(),()->[rng],()"
    _print_name = ("HalfGeneralizedNormal", "\\operatorname{HalfGeneralizedNormal}")

    @classmethod
    def rv_op(cls, scale: Any, power: Any, *, rng: Any = None, size: Any = None) -> Any:
        """Return the next generator and the draws."""
        rng, size = normalize_rng_param(rng), normalize_size_param(size)
        if rv_size_is_none(size):
            size = implicit_size_from_params(scale, power, ndims_params=cls.ndims_params)
        after, gamma = pt.random.gamma(1 / power, scale=1, size=size, rng=rng, return_next_rng=True)
        inputs = [rng, size, scale, power]
        return cls(inputs=inputs, outputs=[after, scale * gamma ** (1 / power)])(*inputs)


class HalfGeneralizedNormal(PositiveContinuous):
    """A density on x > 0 in proportion to exp(-(x / scale)^power)."""

    rv_type = HalfGeneralizedNormalRV
    rv_op = HalfGeneralizedNormalRV.rv_op

    @classmethod
    def dist(cls, scale: Any, power: Any, **kwargs: Any) -> TensorVariable:
        """Create a variable outside a model."""
        return super().dist([pt.as_tensor(scale), pt.as_tensor(power)], **kwargs)

    def support_point(rv: Any, size: Any, scale: Any, power: Any) -> TensorVariable:
        """Return about the mean."""
        return pt.zeros_like(rv) + scale / 2

    def logp(value: Any, scale: Any, power: Any) -> TensorVariable:
        """Return the log density."""
        inside = -((value / scale) ** power) - pt.log(scale) - pt.gammaln(1 + 1 / power)
        return pt.switch(value >= 0, inside, -np.inf)

    def logcdf(value: Any, scale: Any, power: Any) -> TensorVariable:
        """Return log P(X <= value)."""
        return pt.log(pt.gammainc(1 / power, (pt.maximum(value, 0) / scale) ** power))
