"""The posterior as the sampler sees it: a compiled function of one unconstrained vector."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph import vectorize_graph
from pytensor.tensor import TensorVariable

from zeromass.compiler.compilation import LogPosterior, compile_log_posterior
from zeromass.compiler.engine import LogLikelihood, Program, evaluate
from zeromass.compiler.layout import Layout
from zeromass.compiler.reduction import build_terms
from zeromass.compiler.terms import without_slopes
from zeromass.design.rows import blocks
from zeromass.distributions.evaluation import building, numpy_function
from zeromass.latent.sequential.conditionals import Conditionals
from zeromass.specification.parameters import ParameterGraph
from zeromass.specification.specification import Specification

_MANY_CELLS = 5000


def _as_shared(value: Any) -> TensorVariable:
    return pytensor.shared(np.asarray(value, order="C"), borrow=True)


class Sequence(NamedTuple):
    """A sequential term's conditionals, and where its normals and its values' slots lie."""

    conditionals: Conditionals
    normals: slice
    slots: slice


class State(NamedTuple):
    """The engine's parameters at a position, and each sequential term's parameters and sd."""

    vector: np.ndarray
    along_axes: list[np.ndarray]


@dataclass(frozen=True)
class Target:
    """A model's log posterior, with a start and a rough scale for each coordinate.

    Attributes
    ----------
    is_centred
        Whether its sequential terms may be centred. Otherwise its positions are ``to_pymc``'s.
    """

    log_posterior: LogPosterior
    start: np.ndarray
    steps: np.ndarray
    layout: Layout
    _model: pm.Model
    _graph: ParameterGraph
    _program: Program
    _address: np.ndarray
    is_centred: bool = True

    @classmethod
    @building
    def build(cls, spec: Specification, say: Callable[[str], None] = lambda _: None) -> Target:
        """Build the graph, and find or make its machine code."""
        with pm.Model(model=None) as model:
            graph = ParameterGraph(spec, _as_shared)
            layout = Layout(graph)
            program = Program(build_terms(layout), layout.one)
            address = _as_shared(program.table.ctypes.data)
            power = _as_shared(np.float64(spec.power))
            pm.Potential("likelihood", power * LogLikelihood()(layout.vector, address))
            if graph.latent is not None and graph.latent.conditionals:
                pm.Potential("recentring", graph.latent.recentring)
        starts, steps = [], []
        for variable in model.free_RVs:
            start, step = graph.starts[variable]
            if transform := model.rvs_to_transforms[variable]:
                start, step = transform.forward(pt.as_tensor(start), *variable.owner.inputs), 1.0
            starts.append(pt.as_tensor(start))
            steps.append(np.broadcast_to(step, graph.starts[variable][0].shape).ravel())
        arrays = numpy_function([], starts)()
        shapes = [array.shape for array in arrays]
        announce = partial(say, "Compiling this kind of model. That happens once on a machine.")
        compiled = compile_log_posterior(model.logp(), model.value_vars, shapes, announce)
        compiled.owned.extend([program, graph])
        start = np.concatenate([array.ravel() for array in arrays])
        private = model, graph, program, address.get_value(borrow=True)
        return cls(compiled, start, np.concatenate(steps), layout, *private)

    @cached_property
    @building
    def value_only(self) -> LogPosterior:
        """The same, with a gradient that means nothing. Few rows would not repay compiling it."""
        if sum(len(term.weights) for term in self._program.terms) < _MANY_CELLS:
            return self.log_posterior
        program = Program(list(map(without_slopes, self._program.terms)), self.layout.one, False)
        address = np.array(program.table.ctypes.data)
        return self.log_posterior.reading(address, self._address, program)

    @cached_property
    def _sizes(self) -> dict[TensorVariable, int]:
        return {variable: self._graph.starts[variable][0].size for variable in self._model.free_RVs}

    @cached_property
    def _firsts(self) -> dict[TensorVariable, int]:
        return dict(zip(self._sizes, np.cumsum([0, *self._sizes.values()]), strict=False))

    def direction(self, name: str, intercepts: bool = True) -> np.ndarray:
        """Return the move that raises a constant, a part's intercepts or its slopes by about 1."""
        graph, move = self._graph, np.zeros(len(self.start))
        if name in graph.constants:
            return np.eye(1, len(move), self._firsts[graph.constants[name]])[0]
        for k in np.flatnonzero(graph.spec.design.parts[name].scaling.intercepts == intercepts):
            variable, index, sign = graph.places[graph.first_coefficient[name] + k]
            move[self._firsts[variable] + index] = sign
        return move

    @cached_property
    def components(self) -> np.ndarray:
        """For each variance component: the ends of its normals, its sd's coordinate and power."""
        if (latent := self._graph.latent) is None:
            return np.empty((0, 4))
        at, rows = self._firsts[latent.z], []
        for component, span in latent.spans.items():
            variable, index, power = latent.free_sds[component]
            power *= component not in latent.conditionals  # Their sweeps follow the sd already.
            rows.append((at + span.start, at + span.stop, self._firsts[variable] + index, power))
        return np.array(rows, np.float64)

    @cached_property
    def pairs(self) -> np.ndarray:
        """For each two correlated components: the first, their coordinate, and their powers."""
        if (latent := self._graph.latent) is None:
            return np.empty((0, 4))
        rows = []
        for own, (variable, index) in latent.free_correlations.items():
            k = list(latent.spans).index(own)
            rows.append((k, self._firsts[variable] + index, *self.components[k : k + 2, 3]))
        return np.array(rows, np.float64).reshape(-1, 4)

    @property
    def independent_normals(self) -> Iterator[np.ndarray]:
        """Sets of the normals that share no row: a grouping's levels, or else just one.

        Those of sequential terms are left out.
        """
        latent = self._graph.latent
        for component, span in latent.spans.items() if latent else []:
            if latent and component in latent.conditionals:
                continue
            numbers = np.array(span)
            is_grouping = component.term in self._graph.spec.group_effects
            yield from [numbers] if is_grouping else numbers[:, None]

    @cached_property
    def sequences(self) -> list[Sequence]:
        """Those of the fields, series and areal terms."""
        if (latent := self._graph.latent) is None:
            return []
        at, found = self._firsts[latent.z], []
        for own, conditionals in latent.conditionals.items():
            span, slot = latent.spans[own], self.layout.starts[own] - latent.terms[own].hidden
            normals = slice(at + span.start, at + span.stop)
            found.append(Sequence(conditionals, normals, slice(slot, slot + len(span))))
        return found

    @cached_property
    @building
    def _state(self) -> Callable[..., list[np.ndarray]]:
        latent = self._graph.latent
        assert latent is not None
        outputs = [self.layout.vector, *latent.along_axes.values()]
        return numpy_function(self._model.value_vars, self._model.replace_rvs_by_values(outputs))

    def state(self, position: np.ndarray) -> State:
        """Return what a position means to the sequential terms, of which there must be some."""
        vector, *rest = self._state(*self.split(position))
        return State(vector, rest)

    def likelihood_slopes(self, vector: np.ndarray) -> np.ndarray:
        """Return those of the log-likelihood in the engine's parameters."""
        return self.layout.spec.power * evaluate(self._program.table.ctypes.data, vector)[1:]

    def split(self, positions: Any) -> list[Any]:
        """Cut the last axis into the free variables."""
        pieces, at = [], 0
        for variable, size in self._sizes.items():
            shape = *positions.shape[:-1], *self._graph.starts[variable][0].shape
            pieces.append(positions[..., at : at + size].reshape(shape))
            at += size
        return pieces

    def _batched(self, outputs: list[TensorVariable]) -> Callable[..., list[np.ndarray]]:
        model = self._model
        batched = {value: pt.tensor(shape=(None, *value.type.shape)) for value in model.value_vars}
        outputs = vectorize_graph(model.replace_rvs_by_values(outputs), batched)
        return numpy_function(list(batched.values()), outputs)

    @cached_property
    @building
    def _reporter(self) -> Callable[..., list[np.ndarray]]:
        # The effects are part of the model's structure, not of the priors that a user might vary.
        top = self._model.free_RVs[:-1] if self._graph.latent else self._model.free_RVs
        reported = [tensor for tensor, _ in self._graph.reported.values()]
        return self._batched([*reported, self._model.logp(top, jacobian=False)])

    @cached_property
    @building
    def _without_effects(self) -> tuple[list[str], Callable[..., list[np.ndarray]]]:
        names = [name for name in self._graph.reported if not name.endswith("_effect")]
        return names, self._batched([self._graph.reported[name][0] for name in names])

    def parameters(self, positions: np.ndarray) -> dict[str, np.ndarray]:
        """Return the posterior variables other than the effects, from rows of positions."""
        names, function = self._without_effects
        return dict(zip(names, function(*self.split(positions)), strict=True))

    def report(self, positions: np.ndarray) -> tuple[xr.Dataset, np.ndarray]:
        """Return the posterior variables and the log prior, from positions by (chain, draw)."""
        flat, results = positions.reshape(-1, positions.shape[-1]), list[np.ndarray]()
        for block in blocks(*flat.shape):  # All at once, its intermediate arrays would be many.
            found = self._reporter(*self.split(flat[block]))
            results = results or [np.empty((len(flat), *own.shape[1:])) for own in found]
            for result, own in zip(results, found, strict=True):
                result[block] = own
        *variables, log_prior = (r.reshape(*positions.shape[:2], *r.shape[1:]) for r in results)
        return self._graph.dataset(variables), log_prior
