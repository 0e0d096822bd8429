"""The group state: a whole group can be incapable of a positive."""

from dataclasses import dataclass, field
from typing import Any

import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from zeromass.errors import ModelError
from zeromass.families.base import Family
from zeromass.zeros.inflated import Inflated, mix_with_zero


@dataclass(frozen=True)
class GroupState(Inflated):
    """With probability rho every row of a group is 0. The state is summed out.

    Parameters
    ----------
    formula : str
        The logit of rho. Its columns must be constant within each group.
    group : str
        The column that names each row's group, or several as in ``"site:species"``.
    """

    part = "state"

    group: str = field(kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.group, str):
            raise ModelError(f"GroupState's group= takes a column's name, not {self.group!r}.")

    def log_likelihood(self, predictor: Any, if_capable: Any, all_zero: Any) -> TensorVariable:
        """Return a group's log-likelihood, from the sum over its rows were it capable.

        ``wrap`` gives the distribution of one row on its own, which is an inflated one.
        """
        if_all_zero, log_capable = mix_with_zero(predictor, if_capable)
        return pt.switch(all_zero, if_all_zero, log_capable + if_capable)

    def check(self, family: Family, has_exposure: bool) -> None:
        """Accept every family: repeated rows tell the state from the family's own zeros."""
