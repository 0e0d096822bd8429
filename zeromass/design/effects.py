"""Which group effects are drawn together, and what their posterior variables are called."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from zeromass.design.formula import RightSide
from zeromass.design.groups import Grouping
from zeromass.design.matrices import block_diag
from zeromass.design.parts import Part, Varying
from zeromass.errors import FormulaError

_RESERVED = ("row", "chain", "draw")


def variable_name(text: str) -> str:
    """Return a name that a DataTree accepts for a column or an expression."""
    name = text.replace("/", "_over_")
    return f"{name}_" if name in _RESERVED else name


def refuse_namesakes(formulas: Collection[RightSide]) -> None:
    """Refuse two groupings or smooths that would have one name, as a:b and `a:b` would."""
    groups = [(term.group, term.columns) for formula in formulas for term in formula.groups]
    for formula in formulas:
        meanings: dict[str, object] = {}
        for name, meaning in (*groups, *((s.name, s.expression) for s in formula.smooths)):
            if meanings.setdefault(variable_name(name), meaning) != meaning:
                raise FormulaError(
                    f"Two different groupings or smooths would be named {name!r}. Rename a column."
                )


@dataclass(frozen=True)
class Member:
    """One column that varies by group, or one smooth."""

    part: str
    group: str
    label: str | None
    column: int

    @property
    def stem(self) -> str:
        """The start of its variables' names."""
        return variable_name(f"{self.part}_{self.group}")


@dataclass(frozen=True)
class EffectBlock:
    """Effects that are jointly normal within a level, and independent between levels.

    Attributes
    ----------
    size
        The number of levels, or of a smooth's coefficients.
    to_standard
        Maps raw effects to those of centred and scaled columns.
    reaches
        Each column's largest size, which is its scale where it can't be centred.
    owner
        The id that ties it across parts, or else its part.
    """

    members: tuple[Member, ...]
    size: int
    to_standard: np.ndarray
    reaches: np.ndarray
    owner: str

    @property
    def group(self) -> str:
        """Its grouping's or smooth's name."""
        return self.members[0].group

    @property
    def is_smooth(self) -> bool:
        """Whether its levels are a smooth's coefficients."""
        return self.members[0].label is None

    @property
    def correlation_name(self) -> str:
        """The variable that holds its correlations, if it has several members."""
        return variable_name(f"{self.owner}_{self.group}_corr")

    @property
    def pairs(self) -> dict[str, tuple[int, int]]:
        """The members behind each correlation, by its label."""
        tied = any(member.part != self.owner for member in self.members)
        names = [f"{m.part}:{m.label}" if tied else m.label for m in self.members]
        return {f"{names[a]}, {names[b]}": (a, b) for a, b in combinations(range(len(names)), 2)}


def effect_blocks(
    parts: Mapping[str, Part], groupings: Mapping[str, Grouping]
) -> list[EffectBlock]:
    """Return a model's blocks, smallest first."""
    blocks: list[EffectBlock] = []
    joint: dict[tuple[str, str, object], list[tuple[list[Member], Varying]]] = {}
    for name, part in parts.items():
        for smooth in part.smooths:
            member = Member(name, smooth.name, None, 0)
            blocks.append(EffectBlock((member,), len(smooth), np.eye(1), np.ones(1), name))
        for varying in part.varying:
            term, labels = varying.term, part.varying_labels[varying.term.group]
            members = [
                Member(name, term.group, k, labels.index(k)) for k in varying.encoding.labels
            ]
            if term.correlated:
                key = term.tie or name, term.group, None if term.tie else term
                joint.setdefault(key, []).append((members, varying))
                continue
            for member, reach in zip(members, varying.scaling.reaches[:, None], strict=True):
                size = len(groupings[term.group])
                blocks.append(EffectBlock((member,), size, np.diag(reach), reach, name))
    for (owner, group, _), terms in joint.items():
        blocks.append(
            EffectBlock(
                tuple(member for members, _ in terms for member in members),
                len(groupings[group]),
                block_diag(*(varying.scaling.to_standard for _, varying in terms)),
                np.concatenate([varying.scaling.reaches for _, varying in terms]),
                owner,
            )
        )
    return sorted(blocks, key=lambda block: block.size)
