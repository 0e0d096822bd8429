"""The group state: a whole group can be incapable of a positive."""

from dataclasses import dataclass, field

from zeromass.zeros.process import GroupProcess


@dataclass(frozen=True)
class GroupState(GroupProcess):
    """With probability rho every row of a group is 0. The state is summed out.

    Parameters
    ----------
    formula : str
        The logit of rho. Its columns must be constant within each group.
    group : str
        The column that names each row's group, or several as in ``"site:species"``.
    """

    group: str = field(kw_only=True)
