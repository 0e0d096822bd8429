"""Expand ``a * (b + c)`` into its terms, within limits.

formulaic reads the operators. It sees a stand-in for each name and call, so that no column's
name can be mistaken for anything else.
"""

import ast
import re
from collections import Counter
from dataclasses import replace
from functools import lru_cache
from typing import Any

import formulaic
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import ASTNode, Factor, Token

from zeromass.design.expressions import QUOTED, Expression, brief
from zeromass.errors import FormulaError

type Term = tuple[Expression, ...]
# A set of terms in order. Each is its expressions' numbers, under the mask of those numbers.
type _Terms = dict[int, tuple[int, ...]]

MOST_TERMS = 5000
POWERS = ("**", "^")
_MOST_CHARACTERS, _MOST_TOKENS, _MOST_PRODUCTS, _DEEPEST = 250_000, 25_000, 200_000, 50


def too_many_terms(text: str) -> FormulaError:
    """Return the error for a formula that is too large to expand."""
    return FormulaError(
        f"{brief(text)} asks for too many interactions or terms. A formula can have "
        f"{MOST_TERMS:,} terms. Name the interactions that matter, or keep to pairs with "
        "(a + b + c)**2. For a power of a number, write I(x**2)."
    )


def _unreadable(text: str, reason: object) -> FormulaError:
    first_line = str(reason).partition("\n")[0]
    return FormulaError(f"The formula {brief(text)} can't be read. {first_line}")


@lru_cache(maxsize=8)
def tokens_of(text: str) -> tuple[Token, ...]:
    """Return a formula's names, calls, numbers, operators and brackets."""
    if len(text) > _MOST_CHARACTERS:
        raise too_many_terms(text)
    # formulaic would count the brackets inside quotes, as in Treatment('(0, 5]').
    masked = re.sub(QUOTED, lambda m: m[0][0] + "_" * (len(m[0]) - 2) + m[0][1:][-1:], text)
    tokens: list[Token] = []
    depth, names = 0, set()
    try:
        for token in tokenize(masked):
            tokens.append(token)
            if token.kind is Token.Kind.CONTEXT:
                depth += 1 if token.token in "([" else -1
            elif token.kind is not Token.Kind.OPERATOR:
                token.token = text[token.source_end + 1 - len(token.token) : token.source_end + 1]
                names.add(token.token)
            elif len(token.token) > _DEEPEST:
                raise _unreadable(text, "It has a long run of operators.")
            if depth > _DEEPEST:
                raise _unreadable(text, f"Its brackets are nested more than {_DEEPEST} deep.")
            if len(tokens) > _MOST_TOKENS or len(names) > MOST_TERMS + 1:
                raise too_many_terms(text)
    except FormulaicError as error:
        raise _unreadable(text, error) from None
    return tuple(tokens)


@lru_cache(maxsize=64)
def parse_terms(text: str, legacy: bool = False) -> tuple[Term, ...]:
    """Return the terms of a right-hand side: the intercept, main effects, and then interactions."""
    expansion = _Expansion(text, legacy)
    terms = [tuple(expansion.expressions[k] for k in term) for term in expansion.terms().values()]
    for term in terms:
        if all(e.is_number for e in term) and [e.label for e in term] != ["1"]:
            reason = "A number can't be a term. Put arithmetic in I(), and names in backticks."
            raise _unreadable(text, reason)
    unscaled = Counter(tuple(e for e in term if not e.is_number) for term in terms)
    if len(unscaled) < len(terms):
        raise _unreadable(text, "It has a term twice, scaled by different numbers.")
    if legacy:
        return _known_by_label(text)
    terms.sort(key=lambda term: sum(not e.is_number for e in term))
    return _labelled_apart(terms)


def _known_by_label(text: str) -> tuple[Term, ...]:
    """Return the terms as format 1 had them, from formulaic's own names for their factors."""
    read = {
        Factor.EvalMethod.LOOKUP: Expression.column,
        Factor.EvalMethod.LITERAL: _number,
        Factor.EvalMethod.PYTHON: lambda code: replace(Expression.parse(code, True), label=code),
    }
    terms = formulaic.Formula(text)
    known = {f: read[f.eval_method](f.expr) for term in terms for f in term.factors}
    return tuple(tuple(known[factor] for factor in term.factors) for term in terms)


def _number(text: str) -> Expression:
    return Expression(text, ast.Constant(float(text)), plain=True)


def _labelled_apart(terms: list[Term]) -> tuple[Term, ...]:
    """Put backticks on a column that is named like the intercept or like a call beside it."""
    expressions = dict.fromkeys(e for term in terms for e in term)
    counts = Counter("Intercept" if e.is_number else e.label for e in expressions)
    clashing = (e for e in expressions if isinstance(e.tree, ast.Name) and counts[e.label] > 1)
    renamed = {e: replace(e, label=f"`{e.label}`") for e in clashing}
    return tuple(tuple(renamed.get(e, e) for e in term) for term in terms)


class _Expansion:
    """Applies the operators, and stops as soon as they ask for too much."""

    def __init__(self, text: str, legacy: bool) -> None:
        self.text, self.legacy, self.work = text, legacy, 0
        self.expressions: list[Expression] = []
        self._numbers: dict[tuple[bool, bool, str], int] = {}

    def terms(self) -> _Terms:
        waiting, nodes = [self._syntax()], []
        while waiting:  # Not by recursion, as a long sum is a deep tree.
            nodes.append(node := waiting.pop())
            waiting += node.args if isinstance(node, ASTNode) else []
        results: list[_Terms] = []
        for node in reversed(nodes):
            if isinstance(node, ASTNode):
                right = results.pop()
                left = results.pop() if len(node.args) == 2 else {}
                results.append(self._apply(node.operator.symbol, left, right))
            else:
                named = node.kind is Token.Kind.NAME
                k = int(node.token[1:]) if named else self._numbered(_number(node.token))
                results.append({1 << k: (k,)})
            self._spend(0, results[-1])
        return results[0]

    def _syntax(self) -> Any:
        tokens = tokens_of(self.text)
        is_power = [token.token in POWERS for token in tokens]
        if any(map(min, is_power, is_power[2:], strict=False)):  # As in a**b**c.
            raise too_many_terms(self.text)
        plain = " ".join(map(self._stand_in, tokens))
        try:
            return DefaultFormulaParser().get_ast(plain)
        except Exception as error:  # Its parser also lets Python's own errors through.
            reason = re.sub(r"\bv(\d+)\b", lambda m: self.expressions[int(m[1])].label, str(error))
            raise _unreadable(self.text, reason) from None

    def _stand_in(self, token: Token) -> str:
        text = token.token
        if token.kind is Token.Kind.NAME:
            return f"v{self._numbered(Expression.column(text))}"
        if token.kind is Token.Kind.PYTHON:
            return f"v{self._numbered(Expression.parse(text, self.legacy))}"
        if token.kind is not Token.Kind.VALUE:
            if text != "in" and text.strip("+-*/:^()[]~|"):
                raise _unreadable(self.text, f"Outside a call such as I(), {text} means nothing.")
            return "%in%" if text == "in" else text
        if text == ".":
            raise FormulaError(
                f"In {brief(self.text)}, a dot can't stand for all other columns. Name them."
            )
        if not re.fullmatch(r"[0-9]+\.?[0-9]*|\.[0-9]+", text):
            raise _unreadable(self.text, f"If {text} is a column, put its name in backticks.")
        return text

    def _numbered(self, expression: Expression) -> int:
        key = expression.is_number, isinstance(expression.tree, ast.Name), expression.label
        if key not in self._numbers:
            self._numbers[key] = len(self.expressions)
            self.expressions.append(expression)
        return self._numbers[key]

    def _spend(self, work: int, terms: _Terms) -> None:
        self.work += work
        if self.work > _MOST_PRODUCTS or len(terms) > MOST_TERMS:
            raise too_many_terms(self.text)

    def _apply(self, symbol: str, left: _Terms, right: _Terms) -> _Terms:
        if symbol == "+":
            return self._add(left, right)
        if symbol == "-":
            for mask in right:
                left.pop(mask, None)
            return left
        if symbol == ":":
            return self._cross(left, right)
        if symbol == "*":
            return self._add(self._add(dict(left), right), self._cross(left, right))
        if symbol in ("/", "in"):
            outer, inner = (left, right) if symbol == "/" else (right, left)
            whole = tuple(dict.fromkeys(k for term in outer.values() for k in term))
            self._spend(sum(map(len, outer.values())), outer)
            return self._add(outer, self._cross({sum(1 << k for k in whole): whole}, inner))
        if symbol in POWERS:
            return self._raise(left, [self.expressions[k] for term in right.values() for k in term])
        raise FormulaError(
            f"{brief(self.text)} has several parts. Give each part as its own argument."
        )

    def _add(self, left: _Terms, right: _Terms) -> _Terms:
        self._spend(len(right), right)
        for mask, term in right.items():
            left.setdefault(mask, term)
        return left

    def _cross(self, left: _Terms, right: _Terms) -> _Terms:
        crossed: _Terms = {}
        for mask, term in left.items():
            for other_mask, other in right.items():
                if mask | other_mask not in crossed:
                    crossed[mask | other_mask] = tuple(dict.fromkeys(term + other))
                    self.work += len(term + other) // 10
            self._spend(len(right), crossed)
        return crossed

    def _raise(self, base: _Terms, power: list[Expression]) -> _Terms:
        if len(power) != 1 or not power[0].is_number or not power[0].label.isdecimal():
            raise _unreadable(self.text, "What follows ** must be a whole number.")
        crossed = base
        for _ in range(int(min(float(power[0].label), _MOST_PRODUCTS + 2)) - 1):
            self._spend(10, crossed)
            crossed = self._cross(crossed, base)
        return crossed
