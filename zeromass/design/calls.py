"""A latent term as a formula calls it, such as ``s(x, k=20)``."""

import ast
import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from zeromass.design.evaluation import Vector
from zeromass.design.expressions import QUOTED, Expression
from zeromass.errors import FormulaError

KINDS: dict[str, Any] = {}
"""Each subclass of ``LatentTerm``, by the function that writes it."""


@dataclass(frozen=True)
class Call:
    """What stands between the brackets.

    Attributes
    ----------
    arguments
        The expressions of the data, by position or by keyword.
    settings
        The values of the other keywords, with their defaults filled in.
    neighbors
        The model's argument of that name, while the term is being learnt.
    """

    kind: Any
    arguments: dict[int | str, str]
    settings: dict[str, Any]
    legacy: bool = field(default=False, kw_only=True)
    neighbors: Any = field(default=None, kw_only=True, compare=False)

    @classmethod
    def parse(cls, function: str, text: str) -> Call:
        """Read a call, or refuse it with the term's usage."""
        kind, arguments, settings = KINDS[function], dict[int | str, str](), dict[Any, Any]()
        refusal = FormulaError(f"{function}({text}) can't be read. {kind.usage}")
        for place, piece in enumerate(_between_commas(text)):
            keyword = re.fullmatch(r"(\w+)\s*=(?!=)\s*(.*)", piece, re.DOTALL)
            key, code = keyword.groups() if keyword else (place, piece)
            if not code or key in arguments | settings:
                raise refusal
            if key not in kind.settings:
                arguments[key] = code
                continue
            try:
                settings[key] = int(code) if code.isdecimal() else ast.literal_eval(code)
            except ValueError, TypeError, SyntaxError, MemoryError, RecursionError:
                raise refusal from None
        call = cls(kind, arguments, kind.settings | settings)
        if not kind.accepts(call):
            raise refusal
        if kind.reads_columns and not all(isinstance(e.tree, ast.Name) for e in call.expressions):
            raise FormulaError(
                f"{function}({text}) takes the names of columns, and no computations. Put the "
                f"result in a column. {kind.usage}"
            )
        return call

    @property
    def name(self) -> str:
        """Its name in results, which has no settings."""
        shown = (x if isinstance(key, int) else f"{key}={x}" for key, x in self.arguments.items())
        return f"{self.kind.function}({', '.join(shown).replace('`', '')})"

    @property
    def expressions(self) -> tuple[Expression, ...]:
        """Its arguments, parsed."""
        return tuple(Expression.parse(code, self.legacy) for code in self.arguments.values())

    @property
    def meaning(self) -> tuple[Any, ...]:
        """What is the same for two calls that differ only in settings or in how they were typed."""
        return self.kind, *self.arguments, *(item.meaning for item in self.expressions)

    def __str__(self) -> str:
        changed = (f", {k}={v!r}" for k, v in self.settings.items() if v != self.kind.settings[k])
        return f"{self.name[:-1]}{''.join(changed)})"

    def column(self, key: int | str) -> str:
        """Return the column that an argument names."""
        return self.arguments[key].strip("`")

    @property
    def columns(self) -> list[str]:
        """Those that the term reads as they are."""
        return [self.column(key) for key in self.arguments] if self.kind.reads_columns else []

    def vector(self, frame: pd.DataFrame, key: int | str = 0) -> tuple[Vector, np.ndarray]:
        """Return a numeric argument, frozen on the training rows, and its values there."""
        return Vector.learn(self.arguments[key], frame, self.legacy)


def _between_commas(text: str) -> list[str]:
    cuts, depth = [-1], 0
    for found in re.finditer(rf"{QUOTED}|[()\[\],]", text):
        depth += (found[0] in "([") - (found[0] in ")]")
        cuts += [found.start()] * (found[0] == "," and depth == 0)
    return [text[a + 1 : b].strip() for a, b in zip(cuts, [*cuts[1:], None], strict=True)]
