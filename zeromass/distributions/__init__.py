"""The Tweedie distribution: numba kernel, PyTensor Ops and PyMC class."""

from zeromass.distributions.tweedie import Tweedie

__all__ = ["Tweedie"]
