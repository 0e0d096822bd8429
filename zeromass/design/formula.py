"""Split a formula into its response, its offsets and the terms that formulaic reads."""

from dataclasses import dataclass, replace

import formulaic
from formulaic.errors import FormulaicError
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import Factor, Term, Token

from zeromass.design.expressions import Uses, inspect_expression
from zeromass.errors import FormulaError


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

    def __str__(self) -> str:
        return " + ".join([self.fixed, *(f"offset({offset})" for offset in self.offsets)])

    def without_offsets(self) -> "RightSide":
        """Return the same terms with no offset."""
        return replace(self, offsets=())

    def uses(self, available: set[str]) -> Uses:
        """Check every expression, and return the columns that they read."""
        uses = Uses()
        for text in (self.fixed, *map(as_term, self.offsets)):
            uses.update(formula_uses(text, available))
        return uses


def as_term(expression: str) -> str:
    """Return a formula whose only column is this expression."""
    return f"0 + {{{expression}}}"


def parse_terms(text: str) -> formulaic.SimpleFormula:
    """Return formulaic's reading of a right-hand side."""
    try:
        terms = formulaic.Formula(text)
    except Exception as error:  # Its parser also lets Python's own errors through.
        raise _unreadable(text, error) from None
    if not isinstance(terms, formulaic.SimpleFormula):
        raise FormulaError(f"{text!r} has several parts. Give each part as its own argument.")
    return terms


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


def _right_side(text: str) -> RightSide:
    fixed, offsets = "", []
    for sign, piece in _split(text, "+-"):
        tokens = _tokens(piece)
        found = [offset for token in tokens if (offset := _call_of(token, "offset")) is not None]
        if any(token.kind is Token.Kind.OPERATOR and "|" in token.token for token in tokens):
            raise FormulaError(f"{piece!r} is a group term, which is not supported.")
        if not found:
            fixed += f" {sign} {piece}" if fixed or sign == "-" else piece
        elif len(tokens) == 1 and sign != "-":
            offsets += found
        else:
            raise FormulaError(
                f"In {text!r}, an offset must be added as a term of its own. Put any sign or "
                "factor inside it, as in offset(-log(t))."
            )
    if not text:
        raise FormulaError("A formula has nothing after its ~. Write ~ 1 for an intercept alone.")
    return RightSide(fixed.strip() or "1", tuple(offsets))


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
