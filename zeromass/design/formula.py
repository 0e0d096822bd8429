"""Split a formula into its response, offsets, group terms, smooths and the terms for formulaic."""

import math
import re
from dataclasses import dataclass, replace
from itertools import pairwise

import formulaic
from formulaic.errors import FormulaicError
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import Factor, Term, Token

from zeromass.design.expressions import Uses, inspect_expression
from zeromass.errors import FormulaError

_DEFAULT_KNOTS = 10


@dataclass(frozen=True)
class GroupTerm:
    """``(terms | columns)``, with ``||`` if not correlated and ``| tie |`` if tied across parts."""

    terms: str
    columns: tuple[str, ...]
    correlated: bool = True
    tie: str | None = None

    @property
    def group(self) -> str:
        """The grouping's name."""
        return ":".join(self.columns)

    def __str__(self) -> str:
        bar = f"| {self.tie} |" if self.tie else "|" if self.correlated else "||"
        return f"({self.terms} {bar} {self.group})"


@dataclass(frozen=True)
class SmoothTerm:
    """``s(expression, k=knots)``."""

    expression: str
    knots: int

    @property
    def name(self) -> str:
        """Its name in results."""
        return f"s({self.expression.replace('`', '')})"

    def __str__(self) -> str:
        return self.name if self.knots == _DEFAULT_KNOTS else f"{self.name[:-1]}, k={self.knots})"


@dataclass(frozen=True)
class RightSide:
    """One linear predictor's formula.

    Attributes
    ----------
    fixed
        The terms that get coefficients, in formulaic's syntax.
    offsets
        Expressions that are added as they are.
    """

    fixed: str
    offsets: tuple[str, ...] = ()
    groups: tuple[GroupTerm, ...] = ()
    smooths: tuple[SmoothTerm, ...] = ()

    def __str__(self) -> str:
        offsets = (f"offset({offset})" for offset in self.offsets)
        return " + ".join(map(str, [self.fixed, *self.smooths, *self.groups, *offsets]))

    @property
    def linear(self) -> str:
        """The fixed terms, with the straight line of each smooth."""
        lines = [smooth.expression for smooth in self.smooths]
        return " + ".join([self.fixed, *(x if len(_tokens(x)) == 1 else f"I({x})" for x in lines)])

    def without_offsets(self) -> "RightSide":
        """Return the same terms with no offset."""
        return replace(self, offsets=())

    def uses(self, available: set[str]) -> Uses:
        """Check every expression, and return the columns that they read."""
        uses = Uses()
        for text in (
            self.linear,
            *map(as_term, self.offsets),
            *(term.terms for term in self.groups),
        ):
            uses.update(formula_uses(text, available))
        return uses


def as_term(expression: str) -> str:
    """Return a formula whose only column is this expression."""
    return f"0 + {{{expression}}}"


def parse_terms(text: str) -> formulaic.SimpleFormula:
    """Return formulaic's reading of a right-hand side."""
    tokens = _tokens(text)
    if any(token.token.strip("+-") == "." for token in tokens):
        raise FormulaError(f"In {text!r}, a dot can't stand for all other columns. Name them.")
    for operator, power in pairwise(tokens):  # formulaic tries every product, one by one.
        raised = operator.token in ("**", "^") and power.token.isdecimal()
        if raised and int(power.token[:9]) * math.log(len(tokens) / 2) > math.log(1e6):
            raise FormulaError(
                f"In {text!r}, {operator.token}{power.token} asks for too many interactions. For "
                "a power of a number, write I(x**2)."
            )
    try:
        terms = formulaic.Formula(text)
    except Exception as error:  # Its parser also lets Python's own errors through.
        raise _unreadable(text, error) from None
    if not isinstance(terms, formulaic.SimpleFormula):
        raise FormulaError(f"{text!r} has several parts. Give each part as its own argument.")
    return terms


def refuse_bare_powers(formula: RightSide) -> None:
    """Refuse ``x^2``, which crosses x with itself and so would silently be x alone."""
    for text in (formula.fixed, *(term.terms for term in formula.groups)):
        for base, operator in pairwise(_tokens(text)):
            if operator.token in ("**", "^") and base.kind is not Token.Kind.CONTEXT:
                raise FormulaError(
                    f"In {text!r}, {operator.token} crosses {base.token} with itself, which adds "
                    f"nothing. For its square, write I({base.token}**2)."
                )


def term_uses(term: Term, available: set[str]) -> Uses:
    """Return the columns that one term reads."""
    uses = Uses()
    for factor in term.factors:
        if factor.eval_method is Factor.EvalMethod.LOOKUP:
            uses.columns[factor.expr] = None
        elif factor.eval_method is Factor.EvalMethod.PYTHON:
            uses.update(inspect_expression(factor.expr, available))
    return uses


def formula_uses(text: str, available: set[str]) -> Uses:
    """Return the columns that a right-hand side in formulaic's syntax reads."""
    uses = Uses()
    for term in parse_terms(text):
        uses.update(term_uses(term, available))
    return uses


def _unreadable(text: str, error: Exception) -> FormulaError:
    reason = str(error).partition("\n")[0]
    return FormulaError(f"The formula {text!r} can't be read. {reason}")


def _tokens(text: str) -> list[Token]:
    try:
        return list(tokenize(text))
    except FormulaicError as error:
        raise _unreadable(text, error) from None


def _split(text: str, separators: str) -> list[tuple[str, str]]:
    """Cut at separators outside brackets and quotes. Each piece comes with the one before it."""
    cuts, depth = [], 0
    for token in _tokens(text):
        if token.kind is Token.Kind.CONTEXT:
            depth += 1 if token.token in "([" else -1
        elif token.kind is Token.Kind.OPERATOR and depth == 0:
            start, end = token.source_start or 0, token.source_end or 0
            cuts += [at for at in range(start, end + 1) if text[at] in separators]
    return [
        (text[start] if start >= 0 else "", text[start + 1 : stop].strip())
        for start, stop in zip([-1, *cuts], [*cuts, len(text)], strict=True)
    ]


def _call_of(token: Token, function: str) -> str | None:
    """Return what stands between the brackets, if the token calls this function."""
    if token.kind is Token.Kind.PYTHON and token.token.startswith(f"{function}("):
        return token.token[len(function) + 1 : -1].strip()
    return None


def _group_terms(piece: str) -> list[GroupTerm]:
    sides = [side for _, side in _split(piece[1:-1], "|")] if piece[0] + piece[-1] == "()" else []
    if len(sides) not in (2, 3) or not sides[0] or not sides[-1]:
        raise FormulaError(
            f"{piece!r} is not a group term that can be read. Add each as a term of its own, in "
            "brackets: (1 + x | g), (1 + x || g) or (1 | id | g)."
        )
    tie = sides[1] if len(sides) == 3 else None
    terms = []
    for term in parse_terms(f"0 + {sides[-1]}"):  # formulaic expands a/b to a and a:b.
        if any(factor.eval_method is not Factor.EvalMethod.LOOKUP for factor in term.factors):
            raise FormulaError(f"In {piece!r}, groups must be columns, such as g, a:b or a/b.")
        columns = tuple(factor.expr for factor in term.factors)
        terms.append(GroupTerm(sides[0], columns, correlated=tie != "", tie=tie or None))
    if not terms:
        raise FormulaError(f"{piece!r} names no grouping column.")
    return terms


def _smooth_term(arguments: str) -> SmoothTerm:
    expression, *options = (piece for _, piece in _split(arguments, ","))
    knots = re.fullmatch(r"k\s*=\s*(\d{1,3})", options[0]) if len(options) == 1 else None
    if not expression or (options and not (knots and int(knots[1]) >= 3)):
        raise FormulaError(
            f"s({arguments}) can't be read. A smooth takes one variable and, if you like, from 3 "
            "to 999 knots: s(x) or s(x, k=20)."
        )
    return SmoothTerm(expression, int(knots[1]) if knots else _DEFAULT_KNOTS)


def _right_side(text: str) -> RightSide:
    if not text:
        raise FormulaError("A formula has nothing after its ~. Write ~ 1 for an intercept alone.")
    fixed, offsets, groups, smooths = "", [], [], {}
    for sign, piece in _split(text, "+-"):
        tokens = _tokens(piece)
        grouped = any(token.kind is Token.Kind.OPERATOR and "|" in token.token for token in tokens)
        special = any(_call_of(t, name) is not None for t in tokens for name in ("offset", "s"))
        if not grouped and not special:
            fixed += f" {sign} {piece}" if fixed or sign == "-" else piece
        elif sign == "-" or (special and len(tokens) > 1):
            raise FormulaError(
                f"In {text!r}, each offset, smooth and group term must be added as a term of its "
                "own. Put an offset's sign or factor inside it, as in offset(-log(t))."
            )
        elif grouped:
            groups += _group_terms(piece)
        elif (offset := _call_of(tokens[0], "offset")) is not None:
            offsets.append(offset)
        else:
            smooth = _smooth_term(str(_call_of(tokens[0], "s")))
            smooths[smooth.name] = smooth
    unique = tuple(dict.fromkeys(groups))
    return RightSide(fixed.strip() or "1", tuple(offsets), unique, tuple(smooths.values()))


def _sides(argument: str, formula: str, example: str) -> list[str]:
    if not isinstance(formula, str):
        raise FormulaError(f"{argument} must be text, such as {example!r}, not {formula!r}.")
    return [piece for _, piece in _split(formula, "~")]


def parse_model(formula: str) -> tuple[str, RightSide]:
    """Return the response's expression and the mean's terms."""
    sides = _sides("formula", formula, "y ~ x")
    if len(sides) != 2 or len(_tokens(sides[0])) != 1:
        raise FormulaError(
            f"{formula!r} needs one response, one ~ and then the terms, as in 'y ~ x'. Put a name "
            "with spaces in backticks, and arithmetic in I()."
        )
    return sides[0], _right_side(sides[1])


def parse_part(argument: str, formula: str) -> RightSide:
    """Return the terms of a formula with no response."""
    *left, right = _sides(argument, formula, "~ x")
    if left not in ([], [""]):
        raise FormulaError(f"{argument} takes no response: write {f'~ {right}'!r}.")
    return _right_side(right)
