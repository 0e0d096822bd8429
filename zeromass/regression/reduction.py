"""The likelihood of the whole data, from as few rows as give the same sum.

Zeros and positives have separate expressions, so no row pays for the other's branch. Rows
that agree in all that an expression reads are evaluated once.
"""

from collections.abc import Callable

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import ancestors
from pytensor.tensor import TensorVariable

from zeromass.design.rows import Rows, number_distinct
from zeromass.families.base import Positives
from zeromass.regression.parameters import ParameterGraph
from zeromass.zeros.outcome import Outcome


def total_log_likelihood(graph: ParameterGraph) -> TensorVariable:
    """Return the sum over rows of ``Outcome.log_likelihood``."""
    rows, family = graph.spec.rows, graph.spec.likelihood.family
    zeros, positives = rows.take(rows.y == 0), rows.take(rows.y > 0)
    terms = (
        [_weighted_sum(graph, zeros, lambda outcome: outcome.log_prob_zero)] if len(zeros) else []
    )
    if graph.spec.likelihood.mechanisms:
        terms.append(_weighted_sum(graph, positives, lambda outcome: outcome.log_weight))

    def parameters(outcome: Outcome) -> list[TensorVariable]:
        return [outcome.parameters.location, outcome.parameters.log_dispersion]

    cell, outcome = _cells(graph, positives, parameters)
    pair, first = number_distinct([cell, positives.y], len(positives))
    distinct = Positives(positives.y[first], np.bincount(pair, positives.repeats), cell[first])
    return pt.add(*terms, family.total_log_density(distinct, outcome.parameters, graph.data))


def _weighted_sum(
    graph: ParameterGraph, rows: Rows, term: Callable[[Outcome], TensorVariable]
) -> TensorVariable:
    cell, outcome = _cells(graph, rows, lambda outcome: [term(outcome)])
    return (graph.data(np.bincount(cell, rows.repeats)) * term(outcome)).sum()


def _cells(
    graph: ParameterGraph, rows: Rows, read: Callable[[Outcome], list[TensorVariable]]
) -> tuple[np.ndarray, Outcome]:
    """Return each row's cell, and the outcome by cell as far as ``read`` looks at it."""
    likelihood = graph.spec.likelihood
    columns = {name: part.columns() for name, part in rows.parts.items()}
    if rows.exposure is not None:
        columns["log_exposure"] = [rows.exposure]
    probes = {name: pt.dscalar(name) for name in (*columns, *likelihood.extra_names)}
    reached = set(ancestors(read(likelihood.outcome(probes))))
    relevant = [column for name in columns if probes[name] in reached for column in columns[name]]
    cell, first = number_distinct(relevant, len(rows))
    return cell, likelihood.outcome(graph.inputs(rows.take(first)))
