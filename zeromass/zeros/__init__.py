"""Zero mechanisms for ``zm.Model(zeros=...)``."""

from zeromass.zeros.base import Mechanism
from zeromass.zeros.group_state import GroupState
from zeromass.zeros.hurdle import Hurdle
from zeromass.zeros.inflated import Inflated

__all__ = ["GroupState", "Hurdle", "Inflated", "Mechanism"]
