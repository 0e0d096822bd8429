"""Split a formula into its response, offsets, group terms, latent terms and plain terms."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import pairwise

from formulaic.parser.types import Token

from zeromass.design.calls import KINDS, Call
from zeromass.design.expressions import Expression, Uses, brief
from zeromass.design.labels import variable_name
from zeromass.design.terms import MOST_TERMS, POWERS, parse_terms, tokens_of, too_many_terms
from zeromass.errors import FormulaError

_MOST_SPECIAL, _MOST_CORRELATED = 1000, 100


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

    def check_width(self, count: int) -> None:
        """Refuse so many columns that their correlations would outnumber any model's terms."""
        if self.correlated and count > _MOST_CORRELATED:
            raise FormulaError(
                f"A group term of {self.group!r} has {count:,} correlated effects, and "
                f"{_MOST_CORRELATED} is the most. Write || for independent ones."
            )

    def __str__(self) -> str:
        bar = f"| {self.tie} |" if self.tie else "|" if self.correlated else "||"
        return f"({self.terms} {bar} {self.group})"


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
    calls: tuple[Call, ...] = ()

    def __str__(self) -> str:
        offsets = (f"offset({offset})" for offset in self.offsets)
        return " + ".join(map(str, [self.fixed, *self.calls, *self.groups, *offsets]))

    @property
    def linear(self) -> str:
        """The fixed terms, with those that the latent terms bring."""
        terms = (term for call in self.calls for term in call.kind.fixed_terms(call))
        typed = (":".join(x if _is_one_token(x) else f"I({x})" for x in term) for term in terms)
        return " + ".join([self.fixed, *typed])

    @property
    def plain_columns(self) -> list[str]:
        """Those that latent terms read as they are, which ``uses`` leaves out."""
        return [name for call in self.calls for name in call.columns]

    def without_offsets(self) -> RightSide:
        """Return the same terms with no offset."""
        return replace(self, offsets=())

    def without_repeats(self, legacy: bool = False) -> RightSide:
        """Return each offset, smooth and group term once, however it was typed, as in R."""
        if legacy:  # Format 1 kept every offset, and the last smooth of each name.
            last = {call.name: replace(call, legacy=True) for call in self.calls}.values()
            return replace(self, groups=tuple(dict.fromkeys(self.groups)), calls=tuple(last))
        offsets, calls = dict[str, str](), dict[object, Call]()
        groups: dict[object, GroupTerm] = {}
        for offset in self.offsets:
            offsets.setdefault(Expression.parse(offset).meaning, offset)
        for call in self.calls:
            if (first := calls.setdefault(call.meaning, call)).settings != call.settings:
                raise FormulaError(f"{first} and {call} are two terms for one thing. Keep one.")
        for other in (other for call in self.calls for other in call.kind.other_calls(call)):
            calls.setdefault(other.meaning, other)
        for term in self.groups:
            key = "".join(term.terms.split()), frozenset(term.columns), term.correlated, term.tie
            groups.setdefault(key, term)
        return RightSide(self.fixed, (*offsets.values(),), (*groups.values(),), (*calls.values(),))

    def uses(self, available: set[str], legacy: bool = False) -> Uses:
        """Check every expression, and return the columns that they read."""
        terms = [*parse_terms(self.linear, legacy)]
        terms += [(Expression.parse(offset, legacy),) for offset in self.offsets]
        terms += [call.expressions for call in self.calls if not call.columns]
        for group in self.groups:
            terms += (own := parse_terms(group.terms, legacy))
            group.check_width(0 if legacy else len(own))
            if len(terms) > MOST_TERMS:
                raise too_many_terms(str(self))
        uses = Uses()
        for expression in dict.fromkeys(expression for term in terms for expression in term):
            uses.update(expression.uses(available))
        return uses


def _is_one_token(code: str) -> bool:
    try:
        return len(tokens_of(code)) == 1
    except FormulaError:  # As x % 7 is, outside a call.
        return False


def refuse_bare_powers(formula: RightSide) -> None:
    """Refuse ``x^2``, which crosses x with itself and so would silently be x alone."""
    for text in (formula.fixed, *(term.terms for term in formula.groups)):
        for base, operator in pairwise(tokens_of(text)):
            if operator.token in POWERS and base.kind is not Token.Kind.CONTEXT:
                raise FormulaError(
                    f"In {brief(text)}, {operator.token} crosses {base.token} with itself, which "
                    f"adds nothing. For its square, write I({base.token}**2)."
                )


def refuse_namesakes(formulas: Collection[RightSide]) -> None:
    """Refuse two groupings or smooths that would have one name, as a:b and `a:b` would."""
    groups = [(term.group, term.columns) for formula in formulas for term in formula.groups]
    for formula in formulas:
        meanings: dict[str, object] = {}
        for name, meaning in (*groups, *((call.name, call.arguments) for call in formula.calls)):
            if meanings.setdefault(variable_name(name), meaning) != meaning:
                raise FormulaError(
                    f"Two different groupings or smooths would be named {name!r}. Rename a column."
                )


def _split(text: str, separators: str) -> list[tuple[str, str]]:
    """Cut at separators outside brackets and quotes. Each piece comes with the one before it."""
    cuts, depth = [], 0
    for token in tokens_of(text):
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
    for term in parse_terms(f"0 + {sides[-1]}"):  # This expands a/b to a and a:b.
        if any(factor.is_number or not factor.plain for factor in term):
            raise FormulaError(f"In {piece!r}, groups must be columns, such as g, a:b or a/b.")
        columns = tuple(factor.label for factor in term)
        terms.append(GroupTerm(sides[0], columns, correlated=tie != "", tie=tie or None))
    if not terms:
        raise FormulaError(f"{piece!r} names no grouping column.")
    return terms


def _right_side(text: str) -> RightSide:
    if not text:
        raise FormulaError("A formula has nothing after its ~. Write ~ 1 for an intercept alone.")
    fixed, offsets, groups, calls = "", [], [], []
    if len(pieces := _split(text, "+-")) > MOST_TERMS:
        raise too_many_terms(text)
    for sign, piece in pieces:
        tokens = tokens_of(piece)
        grouped = any(token.kind is Token.Kind.OPERATOR and "|" in token.token for token in tokens)
        special = any(_call_of(t, name) is not None for t in tokens for name in ("offset", *KINDS))
        if not grouped and not special:
            fixed += f" {sign} {piece}" if fixed or sign == "-" else piece
        elif sign == "-" or (special and len(tokens) > 1):
            raise FormulaError(
                f"In {brief(text)}, each offset, smooth and group term must be added as a term "
                "of its own. Put an offset's sign or factor inside it, as in offset(-log(t))."
            )
        elif grouped:
            groups += _group_terms(piece)
        elif (offset := _call_of(tokens[0], "offset")) is not None:
            offsets.append(offset)
        else:
            function = tokens[0].token.partition("(")[0]
            calls.append(Call.parse(function, str(_call_of(tokens[0], function))))
        if len(offsets) + len(groups) + len(calls) > _MOST_SPECIAL:
            raise FormulaError(
                f"{brief(text)} has more than {_MOST_SPECIAL:,} group terms, smooths and offsets. "
                "Keep those that matter."
            )
    return RightSide(fixed.strip() or "1", tuple(offsets), tuple(groups), tuple(calls))


def _sides(argument: str, formula: str, example: str) -> list[str]:
    if not isinstance(formula, str):
        raise FormulaError(f"{argument} must be text, such as {example!r}, not {formula!r}.")
    return [piece for _, piece in _split(formula, "~")]


def parse_model(formula: str) -> tuple[str, RightSide]:
    """Return the response's expression and the mean's terms."""
    sides = _sides("formula", formula, "y ~ x")
    if len(sides) != 2 or len(tokens_of(sides[0])) != 1:
        raise FormulaError(
            f"{brief(formula)} needs one response, one ~ and then the terms, as in 'y ~ x'. Put "
            "a name with spaces in backticks, and arithmetic in I()."
        )
    return sides[0], _right_side(sides[1])


def parse_part(argument: str, formula: str) -> RightSide:
    """Return the terms of a formula with no response."""
    *left, right = _sides(argument, formula, "~ x")
    if left not in ([], [""]):
        raise FormulaError(f"{argument} takes no response: write {f'~ {right}'!r}.")
    return _right_side(right)
