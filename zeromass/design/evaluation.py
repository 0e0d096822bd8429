"""Compute a formula's expressions on rows.

Arithmetic is in floats, with True as 1. A comparison of something undefined is NaN, as it is NA
in R, so it is refused unless ``where``, ``&`` or ``|`` makes it irrelevant.
"""

import ast
import operator
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS

from zeromass.design.bases import learner
from zeromass.design.expressions import (
    CONTRASTS,
    LEARNT,
    OPERATORS,
    Expression,
    column_name,
    function_name,
)
from zeromass.design.frames import read_numbers
from zeromass.design.values import Labels, Numbers, as_numbers, refuse_undefined, undefined
from zeromass.errors import DataError, FormulaError, ZeromassError, refuse_rows

_OPERATORS: dict[type, Any] = {kind: getattr(operator, name) for kind, name in OPERATORS.items()}
_MOST_ARGUMENTS = {"round": 2, "clip": 3, "where": 3}
_KEYWORDS = {"round": {"decimals"}, "clip": {"a_min", "a_max", "min", "max"}}


@dataclass(frozen=True)
class Evaluator:
    """Computes expressions. What a call learns from the first frame, it keeps for all others.

    Attributes
    ----------
    legacy
        Whether to follow NumPy's rules, as format 1 did: True + True is True, and NaN > 0 False.
    learnt
        The centres, knots or levels of each call, by its text.
    """

    legacy: bool = False
    learnt: dict[str, dict[str, Any]] = field(default_factory=dict)

    def __call__(self, expression: Expression, frame: pd.DataFrame) -> Numbers | Labels:
        """Return an expression's value in each row."""
        try:
            with np.errstate(all="ignore"):
                return self._result(expression, frame)
        except ZeromassError:
            raise
        except Exception as error:  # Whatever the formula's functions raise.
            raise FormulaError(
                f"{expression.label!r} can't be evaluated on the data. {error}"
            ) from None

    def _result(self, expression: Expression, frame: pd.DataFrame) -> Numbers | Labels:
        node = expression.tree
        while isinstance(node, ast.Call) and function_name(node.func) == "I":
            if len(node.args) != 1 or node.keywords:
                raise ValueError("I() takes one argument.")
            node = node.args[0]
        arguments, keywords = list[Any](), dict[str, Any]()
        declared = isinstance(node, ast.Call) and function_name(node.func) == "C"
        if isinstance(node, ast.Call) and declared:
            node, arguments, keywords = self._split(node, frame)
        value = self._value(node, frame)
        if not declared and not _is_text(value):
            return Numbers.of(expression.label, value, frame.index)
        if not self.legacy:
            refuse_undefined(ast.unparse(node), value, frame.index)
        state = self.learnt.setdefault(f"levels of {expression.label}", {})
        if not state:
            named = self._as_typed(node, value, frame)
            state["coding"] = Labels.learn(expression.label, named, *arguments, **keywords)
        return state["coding"].of(value, frame.index)

    def _as_typed(self, node: ast.expr, value: Any, frame: pd.DataFrame) -> Any:
        """Return the values as Booleans or integers where they are, to name levels by."""
        if self.legacy or isinstance(node, ast.Name) or _is_text(value):
            return value
        try:
            typed = replace(self, legacy=True)._value(node, frame)
        except TypeError, ValueError, ArithmeticError:
            typed = None
        if np.array_equal(typed, value):
            return typed
        logical = isinstance(node, ast.Compare) or type(getattr(node, "op", None)) in _LOGICAL
        counts = np.asarray(typed).dtype == bool and np.all(value % 1 == 0)
        return value.astype(bool) if logical else value.astype(int) if counts else value

    def _value(self, node: ast.expr, frame: pd.DataFrame) -> Any:
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.Name) and (name := column_name(node, frame)) in frame:
            return frame[name].reset_index(drop=True)
        if isinstance(node, ast.List | ast.Tuple):
            return [self._value(item, frame) for item in node.elts]
        if isinstance(node, ast.Compare):
            sides = [self._value(side, frame) for side in (node.left, *node.comparators)]
            results = map(self._compare, map(type, node.ops), sides[:-1], sides[1:], strict=True)
            return reduce(_both, results)
        if isinstance(node, ast.BinOp | ast.UnaryOp):
            nodes = [node.left, node.right] if isinstance(node, ast.BinOp) else [node.operand]
            values = [self._value(operand, frame) for operand in nodes]
            negative = isinstance(node.op, ast.USub) and isinstance(values[0], int)
            if self.legacy or negative:  # A level such as -1 stays whole.
                return _OPERATORS[type(node.op)](*values)
            if type(node.op) in _LOGICAL:
                truths = (_truth(n, v, frame) for n, v in zip(nodes, values, strict=True))
                return _LOGICAL[type(node.op)](*truths)
            return _OPERATORS[type(node.op)](*_aligned(values))
        return self._call(node, frame) if isinstance(node, ast.Call) else np.pi

    def _compare(self, kind: type, left: Any, right: Any) -> Any:
        if self.legacy:
            return _OPERATORS[kind](left, right)
        if isinstance(left, list) or isinstance(right, list):
            raise ValueError("Compare with one value at a time, and join the results with |.")
        if np.ndim(left) > 1 or np.ndim(right) > 1:
            left, right = _aligned([left, right])
        elif kind in (ast.Eq, ast.NotEq) and np.ndim(left) and np.ndim(right):
            left, right = np.asarray(left), np.asarray(right)  # Their levels may differ.
        return np.where(undefined(left) | undefined(right), np.nan, _OPERATORS[kind](left, right))

    def _call(self, node: ast.Call, frame: pd.DataFrame) -> Any:
        name = function_name(node.func)
        if name in ("I", "C", *LEARNT):
            first, arguments, keywords = self._split(node, frame)
            value = self._value(first, frame)
            if name not in LEARNT:
                return value
            text = ast.unparse(node)
            if not self.legacy and not isinstance(value, dict):
                refuse_undefined(ast.unparse(first), value := as_numbers(value), frame.index)
                if text not in self.learnt and name != "center" and np.ptp(value) == 0:
                    raise DataError(
                        f"{ast.unparse(first)} is the same in every row, so {text} has nothing to "
                        "learn from. Drop that term."
                    )
            state = self.learnt.setdefault(text, {})
            return learner(name)(value, *arguments, **keywords, _state=state)
        arguments = [self._value(argument, frame) for argument in node.args]
        keywords = {str(item.arg): self._value(item.value, frame) for item in node.keywords}
        if name in CONTRASTS:
            return _contrast(name)(*arguments, **keywords)
        if self.legacy:
            return getattr(np, name)(*arguments, **keywords)
        return _row_by_row(name, arguments, keywords)

    def _split(self, call: ast.Call, frame: pd.DataFrame) -> tuple[ast.expr, list, dict[str, Any]]:
        """Return what a call acts on, and the values of its options."""
        keywords = {str(item.arg): item.value for item in call.keywords}
        if not call.args and "data" not in keywords:
            raise ValueError(f"Put the column first in {ast.unparse(call)}.")
        first, *others = call.args or [keywords.pop("data")]

        def option(node: ast.expr) -> Any:
            if function_name(call.func) == "C" and function_name(node) in CONTRASTS:
                return _contrast(function_name(node))()
            if not self.legacy and Expression("", node).uses(frame).columns:
                raise ValueError(f"Only the first argument of {ast.unparse(call)} can be a column.")
            return self._value(node, frame)

        return first, list(map(option, others)), {k: option(v) for k, v in keywords.items()}


def _contrast(name: str) -> Callable[..., Any]:
    registry, _, member = name.partition(".")
    return getattr(TRANSFORMS[registry], member) if member else TRANSFORMS[name]


def _is_text(value: Any) -> bool:
    return hasattr(value, "dtype") and value.dtype.kind in "OSUT"


def _aligned(values: list[Any]) -> list[np.ndarray]:
    """Return floats that broadcast along the rows, even beside a basis of several columns."""
    arrays = list(map(as_numbers, values))
    wide = any(array.ndim > 1 for array in arrays)
    return [array[:, None] if wide and array.ndim == 1 else array for array in arrays]


def _truth(node: ast.expr, value: Any, frame: pd.DataFrame) -> np.ndarray:
    """Return 1, 0 or NaN, and refuse any other number."""
    numbers = np.broadcast_to(as_numbers(value), len(frame))
    problem = f"&, | and ~ take true or false, but {ast.unparse(node)} is neither"
    neither = (numbers != 0) & (numbers != 1) & ~np.isnan(numbers)
    remedy = "Compare it with something, as in (x > 0)."
    refuse_rows(pd.Series(numbers, frame.index), neither, problem, remedy)
    return numbers


def _both(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.where((left == 0) | (right == 0), 0.0, left * right)


_LOGICAL: dict[type, Callable[..., np.ndarray]] = {
    ast.BitAnd: _both,
    ast.BitOr: lambda left, right: 1 - _both(1 - left, 1 - right),
    ast.Invert: lambda value: 1 - value,
}


def _row_by_row(name: str, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    function = getattr(np, name)
    # NumPy would take a further argument as the place to write its result.
    most = _MOST_ARGUMENTS.get(name) or function.nin
    counted = len(arguments) == most or (name in _KEYWORDS and 0 < len(arguments) < most)
    if not counted or not keywords.keys() <= _KEYWORDS.get(name, set()):
        raise ValueError(f"{name}() takes {most} argument{'s' * (most > 1)} here.")
    if name == "round":
        return function(as_numbers(arguments[0]), *map(int, [*arguments[1:], *keywords.values()]))
    if name == "clip":
        bounds = dict(zip(("min", "max"), arguments[1:], strict=False))
        bounds |= {key.removeprefix("a_"): value for key, value in keywords.items()}
        defaults = ("min", -np.inf), ("max", np.inf)
        arguments[1:] = [end if bounds.get(key) is None else bounds[key] for key, end in defaults]
    if name != "where":
        return function(*_aligned(arguments))
    if any(isinstance(branch, str) or _is_text(branch) for branch in arguments[1:]):
        condition, chosen = as_numbers(arguments[0]), np.where(*arguments)
        chosen = chosen.astype(object if _is_text(chosen) else float)
    else:
        condition, *branches = _aligned(arguments)
        chosen = np.where(condition, *branches)
    return np.where(undefined(condition), np.nan, chosen)


@dataclass(frozen=True)
class Vector:
    """An expression that gives one number for each row: a response, offset or smooth's variable."""

    code: str
    evaluator: Evaluator

    @cached_property
    def expression(self) -> Expression:
        """Its code, parsed."""
        return Expression.parse(self.code, self.evaluator.legacy)

    @classmethod
    def learn(
        cls, code: str, frame: pd.DataFrame, legacy: bool = False
    ) -> tuple[Vector, np.ndarray]:
        """Return it, and its values in the training rows."""
        vector = cls(code, Evaluator(legacy))
        if isinstance(tree := vector.expression.tree, ast.Name) and column_name(tree) in frame:
            read_numbers(frame[column_name(tree)])
        return vector, vector.encode(frame)

    def encode(self, frame: pd.DataFrame) -> np.ndarray:
        """Return its values in any rows."""
        value = self.evaluator(self.expression, frame)
        if not isinstance(value, Numbers) or value.width != 1:
            raise FormulaError(f"{self.expression.label!r} must give one number for each row.")
        return value.values[:, 0]
