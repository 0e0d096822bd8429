"""The expressions that a formula may hold, read and checked.

Only functions that treat each row alone, or that remember what they learnt from the training
data, are let through: ``x - x.mean()`` would be recomputed on new data and give a silently
different predictor.
"""

import ast
import keyword
import re
from collections.abc import Container
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from zeromass.errors import FormulaError, choices

ROW_BY_ROW = (
    "abs ceil clip cos exp expm1 floor log log10 log1p log2 maximum minimum power round sign sin "
    "sqrt square tan tanh where"
).split()
BASES = "poly bs ns cr cc cs".split()
LEARNT = ["center", "scale", "standardize", "cut", *BASES]
CONTRASTS = (
    "Treatment Sum Helmert Diff Poly contr.treatment contr.sum contr.helmert contr.diff "
    "contr.poly contr.SAS"
).split()
FUNCTIONS = [*ROW_BY_ROW, "I", "C", *LEARNT, *CONTRASTS]
# A name in backticks, or a string. One that is not closed runs to the end.
QUOTED = r"""`[^`]*`|'(?:\\[\s\S]?|[^'\\])*'?|"(?:\\[\s\S]?|[^"\\])*\"?"""

_WIDEST, _DEEPEST = 200, 200
_PIECE = re.compile(rf"{QUOTED}|(?:\w|[^\x00-\x7f\s])+|&&?|\|\|?")
_CALLABLE = {*FUNCTIONS, *(f"np.{name}" for name in ROW_BY_ROW)}
# Each operator's node, with the function of the ``operator`` module that computes it.
OPERATORS: dict[Any, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.Pow: "pow"},
    **{ast.FloorDiv: "floordiv", ast.Mod: "mod", ast.UAdd: "pos", ast.USub: "neg"},
    **{ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"},
    **{ast.BitAnd: "and_", ast.BitOr: "or_", ast.Invert: "invert"},
}
_CONTAINERS = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.List, ast.Tuple, ast.Constant, ast.Load)


@dataclass
class Uses:
    """The columns that expressions read, and those among them that ``C()`` makes factors."""

    columns: dict[str, None] = field(default_factory=dict)
    factors: set[str] = field(default_factory=set)

    def update(self, other: Uses) -> None:
        """Add another expression's uses."""
        self.columns |= other.columns
        self.factors |= other.factors


@dataclass(frozen=True, eq=False)
class Expression:
    """What a term multiplies: a column, a number, or a computation on columns.

    Attributes
    ----------
    label
        Its name in coefficients' labels.
    tree
        Its syntax. A name there is a column's, whatever it holds, in backticks if it was so typed.
    plain
        Whether it stands in the formula as a bare name or number.
    """

    label: str
    tree: ast.expr
    plain: bool = False

    @classmethod
    def column(cls, name: str) -> Expression:
        """Return a column as it is."""
        return cls(name, ast.Name(f"`{name}`", ast.Load()), plain=True)

    @classmethod
    def parse(cls, code: str, legacy: bool = False) -> Expression:
        """Read and check a computation."""
        tree = _tree(code, legacy)
        if legacy:
            _mark_twins(tree)
        _inspect(tree, code, ())
        return cls(ast.unparse(tree), tree)

    @property
    def is_number(self) -> bool:
        """Whether it is the intercept's 1, or a number that scales a term."""
        return self.plain and isinstance(self.tree, ast.Constant)

    @property
    def meaning(self) -> str:
        """Text that is the same for two expressions that differ only in how they were typed."""
        return ast.dump(self.tree).replace("`", "").replace("func=Name(id='np.", "func=Name(id='")

    def uses(self, available: Container[str]) -> Uses:
        """Return the columns that it reads."""
        return _inspect(self.tree, self.label, available)

    def calls(self, *functions: str) -> list[ast.Call]:
        """Return its calls of these functions."""
        nodes = ast.walk(self.tree)
        return [n for n in nodes if isinstance(n, ast.Call) and function_name(n.func) in functions]


def column_name(node: ast.Name, available: Container[str] = ()) -> str:
    """Return the column that a name stands for."""
    name = node.id.strip("`")
    return name if name in available else getattr(node, "twin", name)


def as_identifier(name: str) -> str:
    """Return the name that format 1 gave a column inside a call."""
    return re.sub(r"\W|^(?=\d)", "_", name)


def _mark_twins(tree: ast.expr) -> None:
    """Let a_b stand for `a b` beside it, as it did in format 1 if nothing else read a_b."""
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    names.sort(key=lambda node: -getattr(node, "col_offset", 0))
    quoted = {as_identifier(n.id[1:-1]): n.id[1:-1] for n in names if n.id.startswith("`")}
    for node in names:
        if node.id in quoted:
            vars(node)["twin"] = quoted[node.id]


def function_name(node: ast.expr) -> str:
    """Return a function's name as the lists above have it."""
    return ast.unparse(node).replace("`", "").removeprefix("np.")


class _Restorer(ast.NodeTransformer):
    """Puts back the names and operators that Python was not shown."""

    def __init__(self, names: dict[str, str], quoted: set[str]) -> None:
        self.names, self.quoted = names, quoted

    def visit_Name(self, node: ast.Name) -> ast.Name:
        name = self.names.get(node.id, node.id)
        typed = f"`{name}`" if name in self.quoted else name
        return ast.copy_location(ast.Name(typed, ast.Load()), node)

    def visit_Call(self, node: ast.Call) -> ast.Call:
        function = node.func
        self.generic_visit(node)
        if function_name(function) in FUNCTIONS:  # Even if a column has its name.
            node.func = ast.Name(ast.unparse(function), ast.Load())
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        operator = ast.BitAnd() if isinstance(node.op, ast.And) else ast.BitOr()
        return reduce(lambda a, b: ast.BinOp(a, operator, b), map(self.visit, node.values))


def _needs_stand_in(word: str) -> bool:
    if word.isascii():
        return keyword.iskeyword(word) and word not in ("True", "False", "None")
    return word.isidentifier() or word.isalnum()  # Python rewrites such letters as the micro sign.


def _tree(code: str, legacy: bool) -> ast.expr:
    """Parse code in which any column's name may stand, and & and | bind as loosely as in R."""
    names: dict[str, str] = {}
    quoted: set[str] = set()
    prefix = "_" * (1 + max(map(len, re.findall("_+", code)), default=0))

    def stand_in(match: re.Match) -> str:
        piece = match[0]
        if piece[0] in "&|":
            return piece if legacy else " and " if piece[0] == "&" else " or "
        if piece[0] == "`":
            quoted.add(piece := piece[1:-1])
        elif not _needs_stand_in(piece):
            return piece
        names[alias := f"{prefix}{len(names)}"] = piece
        return f" {alias} "

    try:
        tree = ast.parse(_PIECE.sub(stand_in, code).strip(), mode="eval").body
        if legacy or _depth(tree) <= _DEEPEST:
            return _Restorer(names, quoted).visit(tree)
    except (SyntaxError, ValueError) as error:
        logical = {"and", "or", "not"} & set(names.values())
        hint = " Write &, | and ~ for and, or and not." if logical else ""
        reason = getattr(error, "msg", error)
        raise FormulaError(f"{brief(code)} is not a valid expression: {reason}.{hint}") from None
    except RecursionError, MemoryError:
        pass
    raise FormulaError(
        f"{brief(code)} is more than {_DEEPEST} operations deep. Compute it as a column."
    )


def brief(text: str) -> str:
    """Quote a formula, or its start if it is long."""
    return repr(text if len(text) <= 200 else f"{text[:200]}...")


def _depth(tree: ast.expr) -> int:
    deepest = 0
    waiting: list[tuple[ast.AST, int]] = [(tree, 0)]
    while waiting:
        node, depth = waiting.pop()
        deepest = max(deepest, depth)
        depth += len(node.values) - 1 if isinstance(node, ast.BoolOp) else 1
        children = ast.iter_child_nodes(node)
        waiting += [(child, depth) for child in children if not isinstance(child, ast.Load)]
    return deepest


def _could_be_huge(node: ast.BinOp) -> bool:
    """Say whether it repeats text or a list, or is a tower of constants, as in 9**9**9."""
    if any(
        isinstance(side, ast.List | ast.Tuple) or isinstance(getattr(side, "value", 0), str | bytes)
        for side in (node.left, node.right)
    ):
        return True
    if not isinstance(node.op, ast.Pow) or any(isinstance(n, ast.Name) for n in ast.walk(node)):
        return False
    sizes = [item.value for item in ast.walk(node.right) if isinstance(item, ast.Constant)]
    simple = len(sizes) == 1 and isinstance(sizes[0], int | float) and sizes[0] < 400
    return not (simple and isinstance(node.left, ast.Constant | ast.UnaryOp))


def _is_modest(call: ast.Call, position: int) -> bool:
    """Say whether a basis's argument leaves it a sensible number of columns."""
    named = [(None, argument) for argument in call.args] + [(k.arg, k.value) for k in call.keywords]
    name, value = named[position]
    if name not in ("df", "degree") and (name is not None or position != 1):
        return len(getattr(value, "elts", ())) <= _WIDEST
    whole = isinstance(value, ast.Constant) and isinstance(value.value, int | None)
    return whole and (getattr(value, "value", 0) or 0) <= _WIDEST


def _inspect(tree: ast.expr, code: str, available: Container[str]) -> Uses:
    """Check an expression, and return the columns that it reads."""
    uses, shown = Uses(), brief(code)

    def visit(node: ast.AST) -> None:
        if isinstance(node, ast.Name):
            if node.id != "pi" or "pi" in available:
                uses.columns[column_name(node)] = None
        elif isinstance(node, ast.Call):
            function = ast.unparse(node.func).replace("`", "")
            if function.rpartition(".")[2] == "factor":
                raise FormulaError(f"In {shown}, write C(...) to make a column a factor.")
            if function not in _CALLABLE:
                raise FormulaError(
                    f"{shown} calls {function}(), which formulas don't allow. Compute it as a "
                    f"column of the data instead. {choices(function, FUNCTIONS, 60)}"
                )
            arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
            if function == "C" and arguments:
                if isinstance(arguments[0], ast.Name):
                    uses.factors.add(column_name(arguments[0]))
                # A contrast may be named without being called: C(x, Sum).
                arguments[1:] = [a for a in arguments[1:] if function_name(a) not in CONTRASTS]
            if function in BASES and not all(_is_modest(node, k) for k in range(1, len(arguments))):
                raise FormulaError(
                    f"In {shown}, the degree, df and count of knots must be numbers up to "
                    f"{_WIDEST}."
                )
            for argument in arguments:
                visit(argument)
        elif isinstance(node, ast.BinOp) and _could_be_huge(node):
            raise FormulaError(f"In {shown}, write out the value of {ast.unparse(node)}.")
        elif isinstance(node, (*_CONTAINERS, *OPERATORS)):
            for child in ast.iter_child_nodes(node):
                visit(child)
        elif isinstance(node, ast.BitXor):
            raise FormulaError(f"In {shown}, ^ is not a power. Write ** instead.")
        elif ast.unparse(node) != "np.pi":
            raise FormulaError(
                f"{shown} holds more than arithmetic, comparisons and functions of columns. "
                "Compute it as a column of the data, or if it holds a column's name, put that "
                "name in backticks."
            )

    visit(tree)
    return uses
