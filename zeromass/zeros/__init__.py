"""Zero mechanisms for ``zm.Model(zeros=...)``."""

from zeromass.zeros.base import Mechanism
from zeromass.zeros.group_state import GroupState
from zeromass.zeros.hurdle import Hurdle
from zeromass.zeros.inflated import Inflated
from zeromass.zeros.markov_state import MarkovState
from zeromass.zeros.process import GroupProcess

__all__ = ["GroupProcess", "GroupState", "Hurdle", "Inflated", "MarkovState", "Mechanism"]
