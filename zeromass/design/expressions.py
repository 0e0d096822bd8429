"""The expressions that a formula may hold.

formulaic would evaluate any Python. Only functions that treat each row alone, or that
remember what they learnt from the training data, are let through: ``x - x.mean()`` would be
recomputed on new data and give a silently different predictor.
"""

import ast
from dataclasses import dataclass, field

import numpy as np
from formulaic.utils.code import sanitize_variable_names

from zeromass.errors import FormulaError, choices

_ROW_BY_ROW = {
    name: getattr(np, name)
    for name in (
        "abs ceil clip cos exp expm1 floor log log10 log1p log2 maximum minimum power round sign "
        "sin sqrt square tan tanh where"
    ).split()
}
_FROM_FORMULAIC = (
    "I C center scale standardize poly bs cr cc cs Treatment Sum Helmert Diff Poly "
    "contr.treatment contr.sum contr.helmert contr.diff contr.poly contr.SAS"
).split()
FUNCTIONS = [*_ROW_BY_ROW, *_FROM_FORMULAIC]
CONTEXT = _ROW_BY_ROW | {"pi": np.pi}

_BASES, _WIDEST = ("poly", "bs", "cr", "cc", "cs"), 200
_CALLABLE = {*FUNCTIONS, *(f"np.{name}" for name in _ROW_BY_ROW)}
_OPERATORS = (
    *(ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow, ast.UAdd, ast.USub),
    *(ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.BitAnd, ast.BitOr, ast.Invert),
)
_CONTAINERS = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.List, ast.Tuple, ast.Constant, ast.Load)


@dataclass
class Uses:
    """The columns that expressions read, and those among them that ``C()`` makes factors."""

    columns: dict[str, None] = field(default_factory=dict)
    factors: set[str] = field(default_factory=set)

    def update(self, other: "Uses") -> None:
        """Add another expression's uses."""
        self.columns |= other.columns
        self.factors |= other.factors


def _could_be_huge(node: ast.BinOp) -> bool:
    """Say whether it repeats text or a list, or is a tower of constants, as in 9**9**9."""
    if any(
        isinstance(side, ast.List | ast.Tuple) or isinstance(getattr(side, "value", 0), str | bytes)
        for side in (node.left, node.right)
    ):
        return True
    if not isinstance(node.op, ast.Pow) or any(
        isinstance(item, ast.Name) for item in ast.walk(node)
    ):
        return False
    sizes = [item.value for item in ast.walk(node.right) if isinstance(item, ast.Constant)]
    simple = len(sizes) == 1 and isinstance(sizes[0], int | float) and sizes[0] < 400
    return not (simple and isinstance(node.left, ast.Constant | ast.UnaryOp))


def _is_modest(call: ast.Call, position: int) -> bool:
    """Say whether a basis's argument leaves it a sensible number of columns."""
    named = [(None, argument) for argument in call.args] + [(k.arg, k.value) for k in call.keywords]
    name, value = named[position]
    if name not in ("df", "degree") and (name is not None or position != 1):
        return True
    return (
        isinstance(value, ast.Constant)
        and isinstance(value.value, int | None)
        and (value.value or 0) <= _WIDEST
    )


def inspect_expression(code: str, available: set[str]) -> Uses:
    """Check an expression, and return the columns that it reads."""
    aliases: dict[str, str] = {}
    try:
        tree = ast.parse(sanitize_variable_names(code, {}, aliases), mode="eval")
    except (SyntaxError, ValueError, IndexError, RecursionError) as error:
        raise FormulaError(f"{code!r} is not a valid expression: {error}.") from None
    uses = Uses()

    def visit(node: ast.AST) -> None:
        if isinstance(node, ast.Name):
            if node.id != "pi" or "pi" in available:
                uses.columns[aliases.get(node.id, node.id)] = None
        elif isinstance(node, ast.Call):
            function = ast.unparse(node.func)
            if function in ("factor", "as.factor"):
                raise FormulaError(f"In {code!r}, write C(...) to make a column a factor.")
            if function not in _CALLABLE:
                raise FormulaError(
                    f"{code!r} calls {function}(), which formulas don't allow. Compute it as a "
                    f"column of the data instead. {choices(function, FUNCTIONS, 60)}"
                )
            arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
            if function == "C" and arguments and isinstance(arguments[0], ast.Name):
                uses.factors.add(aliases.get(arguments[0].id, arguments[0].id))
                # A contrast may be named without being called: C(x, Sum).
                arguments[1:] = [a for a in arguments[1:] if ast.unparse(a) not in _CALLABLE]
            if function in _BASES and not all(
                _is_modest(node, k) for k in range(1, len(arguments))
            ):
                raise FormulaError(
                    f"In {code!r}, the degree and df must be numbers up to {_WIDEST}."
                )
            for argument in arguments:
                visit(argument)
        elif isinstance(node, ast.BinOp) and _could_be_huge(node):
            raise FormulaError(f"In {code!r}, write out the value of {ast.unparse(node)}.")
        elif isinstance(node, _CONTAINERS + _OPERATORS):
            for child in ast.iter_child_nodes(node):
                visit(child)
        elif isinstance(node, ast.BitXor):
            raise FormulaError(f"In {code!r}, ^ is not a power. Write ** instead.")
        elif ast.unparse(node) != "np.pi":
            raise FormulaError(
                f"{code!r} holds more than arithmetic, comparisons and functions of columns. "
                "Compute it as a column of the data, or if it holds a column's name, put that "
                "name in backticks."
            )

    visit(tree.body)
    return uses
