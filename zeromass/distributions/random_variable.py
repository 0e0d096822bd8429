"""The Tweedie's random variable in PyTensor."""

from typing import Any

import numpy as np
from pytensor.link.numba.dispatch.basic import numba_njit
from pytensor.link.numba.dispatch.random import numba_core_rv_funcify
from pytensor.tensor.random.op import RandomVariable

from zeromass.distributions.kernel.arrays import draw_array
from zeromass.distributions.kernel.compiler import SOURCE_HASH
from zeromass.distributions.kernel.draws import draw


class TweedieRV(RandomVariable):
    """The random variable behind ``Tweedie``."""

    name = "tweedie"
    signature = "(),(),()->()"
    dtype = "floatX"
    _print_name = ("Tweedie", "\\operatorname{Tweedie}")

    @classmethod
    def rng_fn(cls, rng: np.random.Generator, mu: Any, phi: Any, p: Any, size: Any) -> np.ndarray:
        """Draw values for backends other than numba."""
        return draw_array(rng, mu, phi, p, size)


@numba_core_rv_funcify.register(TweedieRV)
def _draw_in_numba(op: TweedieRV, node: Any) -> tuple[Any, int]:
    @numba_njit
    def tweedie(rng: np.random.Generator, mu: float, phi: float, p: float) -> float:
        return draw(rng, np.float64(mu), np.float64(phi), np.float64(p))

    return tweedie, int(SOURCE_HASH, 16)
