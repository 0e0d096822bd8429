"""The posterior as the sampler sees it: a compiled function of one unconstrained vector."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph import vectorize_graph
from pytensor.tensor import TensorVariable

from zeromass.compiler.compilation import LogPosterior, compile_log_posterior
from zeromass.compiler.engine import LogLikelihood, Program
from zeromass.compiler.layout import Layout
from zeromass.compiler.reduction import build_terms
from zeromass.distributions.evaluation import building, numpy_function
from zeromass.specification.parameters import ParameterGraph
from zeromass.specification.specification import Specification


def _as_shared(value: Any) -> TensorVariable:
    return pytensor.shared(np.asarray(value, order="C"), borrow=True)


@dataclass(frozen=True)
class Target:
    """A model's log posterior, with a start and a rough scale for each coordinate."""

    log_posterior: LogPosterior
    start: np.ndarray
    steps: np.ndarray
    layout: Layout
    _model: pm.Model
    _graph: ParameterGraph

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
        compiled.owned.append(program)
        start = np.concatenate([array.ravel() for array in arrays])
        return cls(compiled, start, np.concatenate(steps), layout, model, graph)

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
            rows.append((at + span.start, at + span.stop, self._firsts[variable] + index, power))
        return np.array(rows, np.float64)

    @property
    def independent_normals(self) -> Iterator[np.ndarray]:
        """Sets of the standard normals that share no row: a grouping's levels, or else just one."""
        for component, span in self._graph.latent.spans.items() if self._graph.latent else []:
            numbers = np.array(span)
            is_grouping = component.term in self._graph.spec.group_effects
            yield from [numbers] if is_grouping else numbers[:, None]

    def split(self, positions: Any) -> list[Any]:
        """Cut the last axis into the free variables."""
        pieces, at = [], 0
        for variable, size in self._sizes.items():
            shape = *positions.shape[:-1], *self._graph.starts[variable][0].shape
            pieces.append(positions[..., at : at + size].reshape(shape))
            at += size
        return pieces

    @cached_property
    @building
    def _reporter(self) -> Callable[..., list[np.ndarray]]:
        model, reported = self._model, self._graph.reported
        batched = {value: pt.tensor(shape=(None, *value.type.shape)) for value in model.value_vars}
        outputs = model.replace_rvs_by_values([tensor for tensor, _ in reported.values()])
        # The effects are part of the model's structure, not of the priors that a user might vary.
        top = model.free_RVs[:-1] if self._graph.latent else model.free_RVs
        outputs.append(model.logp(top, jacobian=False))
        return numpy_function(list(batched.values()), vectorize_graph(outputs, batched))

    def report(self, positions: np.ndarray) -> tuple[xr.Dataset, np.ndarray]:
        """Return the posterior variables and the log prior, from positions by (chain, draw)."""
        results = self._reporter(*self.split(positions.reshape(-1, positions.shape[-1])))
        *variables, log_prior = (r.reshape(*positions.shape[:2], *r.shape[1:]) for r in results)
        return self._graph.dataset(variables), log_prior
