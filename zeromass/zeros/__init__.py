"""Zero mechanisms for ``zm.Model(zeros=...)``."""

from zeromass.zeros.base import Mechanism
from zeromass.zeros.hurdle import Hurdle

__all__ = ["Hurdle", "Mechanism"]
