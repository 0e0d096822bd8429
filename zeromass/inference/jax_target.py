"""The sampler's target as a JAX function: the same priors, terms and coordinates."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
import pytensor.tensor as pt
from jax import Array
from pytensor.compile import SharedVariable, get_mode
from pytensor.graph import FunctionGraph, Variable, graph_inputs, graph_replace, vectorize_graph

from zeromass.compiler.reduction import build_terms
from zeromass.compiler.target import Target
from zeromass.compiler.terms import Column, Term, count_sums
from zeromass.distributions.evaluation import building
from zeromass.distributions.jax_backend.rows import jax_function
from zeromass.distributions.jax_backend.settings import DEFERRED
from zeromass.distributions.jax_backend.sharing import shared
from zeromass.inference.coordinates import Coordinates, conditional_score, softened


def _rewritten(inputs: list[Variable], outputs: list[Variable]) -> Callable[..., Any]:
    """Do the work of PyMC's ``get_jaxified_graph``, whose module sets ``XLA_FLAGS`` on import."""
    data = (root for root in graph_inputs(outputs) if isinstance(root, SharedVariable))
    constants = {variable: pt.constant(variable.get_value(borrow=True)) for variable in data}
    graph = FunctionGraph(inputs, graph_replace(outputs, constants))
    # JAX can't assert, and the priors' parameters were checked when the priors were made.
    mode = get_mode("JAX").including("local_remove_check_parameter", "local_remove_all_assert")
    mode.excluding(DEFERRED).optimizer.rewrite(graph)
    return jax_function(graph.inputs, graph.outputs)


def _predictor(columns: list[Column], parameters: Array, size: int) -> Array:
    total = jnp.zeros(size)
    for column in columns:
        picked = parameters[column.slot + (0 if column.codes is None else column.codes)]
        total += picked if column.values is None else picked * column.values
    return total


def _by_row(term: Term) -> Callable[[Array], Array]:
    assert term.code.expression is not None
    inputs, value = term.code.expression
    shared_by_rows = inputs[len(term.predictors) :][: len(term.scalars)]
    by_row = {item: item if item in shared_by_rows else pt.dvector() for item in inputs}
    function = jax_function(list(by_row.values()), [vectorize_graph(value, by_row)])

    def weighted(parameters: Array) -> Array:
        size = len(term.weights)
        predictors = (_predictor(columns, parameters, size) for columns in term.predictors)
        arguments = *predictors, *(parameters[slot] for slot in term.scalars), *term.data
        return term.weights * function(*arguments)[0]

    return weighted


def _position(coordinates: Coordinates, point: Array) -> tuple[Array, Any]:
    """Return what ``Coordinates.positions`` does, and the log of its Jacobian."""
    n_dense, n_global = len(coordinates.axes), len(coordinates.shifts)
    shift = jnp.concatenate([point[:n_dense] @ coordinates.axes, point[n_dense:]])
    means = coordinates.centre[n_global:] + shift[:n_global] @ coordinates.shifts
    position, jacobian = coordinates.centre + shift, 0.0
    for *places, power, knee in coordinates.segments:
        first, last, owner = map(int, places)
        change, stretch, _ = shared(softened)(shift[owner], knee)
        own = slice(first - n_global, last - n_global)
        scores, variance = shared(conditional_score)(
            means[own], shift[first:last], coordinates.information[own], jnp.exp(power * change)
        )
        position = position.at[owner].set(coordinates.centre[owner] + change)
        position = position.at[first:last].set(scores)
        jacobian += jnp.log(stretch) + jnp.log(variance).sum() / 2
    return position, jacobian


@building
def jax_log_posterior(target: Target, coordinates: Coordinates) -> Callable[[Array], Array]:
    """Return the log posterior at a point of the coordinates."""
    prior_and_vector = _rewritten(*target.without_likelihood())
    terms = build_terms(target.layout, collapse=False)
    functions = [_by_row(term) for term in terms]
    spare = np.append(1.0, np.zeros(count_sums(terms, target.layout.one)))

    def log_posterior(point: Array) -> Array:
        position, jacobian = _position(coordinates, point)
        total, vector = prior_and_vector(*target.split(position))
        parameters = jnp.concatenate([vector, spare])
        for term, function in zip(terms, functions, strict=True):
            if term.targets is None:
                total += function(parameters).sum()
            else:
                parameters = parameters.at[term.targets].add(function(parameters))
        return total + jacobian

    return log_posterior
