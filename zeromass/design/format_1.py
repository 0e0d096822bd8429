"""Accidents of how format 1 made its columns, which its saved coefficients depend on."""

import ast
import math
import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import islice, permutations

import pandas as pd

from zeromass.design.cells import Values
from zeromass.design.evaluation import Evaluator
from zeromass.design.expressions import LEARNT, Expression, as_identifier
from zeromass.design.values import Labels

_MOST_ORDERS = 720


def _clashes(
    expressions: Iterable[Expression], columns: Iterable[str]
) -> list[dict[str, list[Expression]]]:
    """Return the sets of calls that had one name, as scale(`a+`) and scale(`a-`) did."""
    by_name: dict[str, dict[str, list[Expression]]] = defaultdict(lambda: defaultdict(list))
    for expression in expressions:
        taken, aliases = set(columns), {}
        for quoted in re.findall("`[^`]*`", expression.label):
            alias = as_identifier(quoted[1:-1])
            if quoted not in aliases and (alias not in taken or alias == quoted[1:-1]):
                aliases[quoted] = alias
                taken.add(alias)
        for call in expression.calls(*LEARNT):
            text = name = ast.unparse(call)
            for quoted, alias in aliases.items():
                name = name.replace(quoted, alias)
            by_name[name][text].append(expression)
    return [calls for calls in by_name.values() if len(calls) > 1]


def _rivals(clashes: list[dict[str, list[Expression]]]) -> list[Expression]:
    return list(dict.fromkeys(e for calls in clashes for own in calls.values() for e in own))


def count_orders(expressions: Iterable[Expression], columns: Iterable[str]) -> int:
    """Return in how many orders that matter these could have been computed."""
    return min(math.factorial(len(_rivals(_clashes(expressions, columns)))), _MOST_ORDERS)


def shared_learning(
    evaluator: Evaluator, expressions: list[Expression], frame: pd.DataFrame, order: int
) -> list[Expression]:
    """Make calls that had one name share what the first of them learns, and return them in order.

    Which came first was left to chance and was not saved, so ``order`` picks one, from 1.
    """
    clashes = _clashes(expressions, frame.columns)
    for calls in clashes:
        shared: dict[str, object] = {}
        evaluator.learnt.update(dict.fromkeys(calls, shared))
    skipped = (order - 1) % count_orders(expressions, frame.columns)
    first = next(islice(permutations(_rivals(clashes)), skipped, None))
    return list(dict.fromkeys([*first, *expressions]))


def lost_columns(labels: list[str], values: Values) -> list[int]:
    """Return the columns of levels that begin with two underscores, which were left out."""
    factors = [re.escape(e.label) for e, value in values.items() if isinstance(value, Labels)]
    lost = re.compile(rf"(^|:)({'|'.join(factors)})\[([TSHD]\.)?__")
    return [column for column, label in enumerate(labels) if factors and lost.search(label)]
