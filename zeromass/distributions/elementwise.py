"""Tensor functions for writing likelihoods: stable in the tails, and vectorised by numba.

numba lowers ``pt.exp`` and ``pt.softplus`` to scalar library calls, which keeps a loop over
rows from using SIMD. These give the same values.
"""

from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key
from pytensor.tensor import TensorVariable
from pytensor.tensor.elemwise import Elemwise

from zeromass.distributions.kernel import elementary
from zeromass.distributions.kernel.compiler import SOURCE_HASH


class _Vectorised(ps.UnaryScalarOp):
    kernel: Any

    def resolve_dtypes(self, input_dtypes: Any) -> tuple[tuple[str], tuple[str]]:
        return ("float64",), ("float64",)


class _Exp(_Vectorised):
    name = "simd_exp"
    nfunc_spec = ("exp", 1, 1)
    kernel = staticmethod(elementary.exp)
    impl, c_code = ps.Exp.impl, ps.Exp.c_code

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        return [cotangents[0] * outputs[0]]


class _Log1pSmall(_Vectorised):
    name = "simd_log1p"
    nfunc_spec = ("log1p", 1, 1)
    kernel = staticmethod(elementary.log1p_small)
    impl, c_code = ps.Log1p.impl, ps.Log1p.c_code

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        return [cotangents[0] / (1.0 + inputs[0])]


@register_funcify_and_cache_key(_Vectorised)
def _to_numba(op: _Vectorised, **kwargs: Any) -> tuple[Any, str]:
    return op.kernel, f"zeromass_{op.name}_{SOURCE_HASH}"


def exp(x: Any) -> TensorVariable:
    """Return exp(x)."""
    return Elemwise(_Exp())(x)


def softplus(x: Any) -> TensorVariable:
    """Return log(1 + exp(x))."""
    # One test for both parts: abs and maximum would give a wrong gradient at exactly 0.
    above = pt.gt(x, 0)
    return pt.switch(above, x, 0) + Elemwise(_Log1pSmall())(exp(pt.switch(above, -x, x)))


def log_sigmoid(x: Any) -> TensorVariable:
    """Return the log of the probability whose logit is x."""
    return -softplus(-x)


def log_add(a: Any, b: Any) -> TensorVariable:
    """Return log(exp(a) + exp(b)), where at most one is minus infinity."""
    first = pt.gt(a, b)
    gap = pt.switch(first, b - a, a - b)
    return pt.switch(first, a, b) + Elemwise(_Log1pSmall())(exp(gap))


def log_any_event(log_rate: Any) -> TensorVariable:
    """Return log(1 - exp(-rate)), the log probability that a Poisson count is above 0."""
    floor = np.float64(-40.0)  # Below this, 1 - exp(-rate) is the rate.
    inside = pt.clip(log_rate, floor, np.float64(10.0))
    return pt.log(-pt.expm1(-exp(inside))) + pt.switch(log_rate < floor, log_rate - floor, 0)
