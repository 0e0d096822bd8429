"""The posterior as the sampler sees it: a compiled function of one unconstrained vector."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph import vectorize_graph
from pytensor.tensor import TensorVariable

from zeromass.distributions.evaluation import numpy_function
from zeromass.regression.parameters import ParameterGraph
from zeromass.regression.sampler.compilation import LogPosterior, compile_log_posterior
from zeromass.regression.sampler.engine import LogLikelihood, Program
from zeromass.regression.sampler.layout import Layout
from zeromass.regression.sampler.reduction import build_program
from zeromass.regression.specification import Specification


def _as_shared(value: Any) -> TensorVariable:
    return pytensor.shared(np.asarray(value, order="C"), borrow=True)


@dataclass(frozen=True)
class Target:
    """A model's log posterior, with a start and a rough scale for each coordinate."""

    log_posterior: LogPosterior
    start: np.ndarray
    steps: np.ndarray
    _model: pm.Model
    _graph: ParameterGraph
    _program: Program  # The compiled code reads its memory.

    @classmethod
    def build(cls, spec: Specification, on_compile: Callable[[], None]) -> "Target":
        """Build the graph, and find or make its machine code."""
        with pm.Model(model=None) as model:
            graph = ParameterGraph(spec, _as_shared)
            layout = Layout(graph)
            program = build_program(layout)
            address = _as_shared(program.table.ctypes.data)
            pm.Potential("likelihood", LogLikelihood()(layout.vector, address))
        starts, steps = [], []
        for variable in model.free_RVs:
            start, step = graph.starts[variable]
            if transform := model.rvs_to_transforms[variable]:
                start, step = transform.forward(pt.as_tensor(start), *variable.owner.inputs), 1.0
            starts.append(pt.as_tensor(start))
            steps.append(step)
        arrays = numpy_function([], starts)()
        shapes = [array.shape for array in arrays]
        compiled = compile_log_posterior(model.logp(), model.value_vars, shapes, on_compile)
        start = np.concatenate([array.ravel() for array in arrays])
        return cls(
            compiled, start, np.repeat(steps, [a.size for a in arrays]), model, graph, program
        )

    def report(self, positions: np.ndarray) -> xr.Dataset:
        """Return the posterior variables for positions of shape (chain, draw, coordinate)."""
        model, reported = self._model, self._graph.reported
        batched, arrays, at = {}, [], 0
        for variable, value in zip(model.free_RVs, model.value_vars, strict=True):
            start = self._graph.starts[variable][0]
            batched[value] = pt.tensor(shape=(None, *value.type.shape))
            arrays.append(positions[..., at : at + start.size].reshape(-1, *start.shape))
            at += start.size
        outputs = model.replace_rvs_by_values([tensor for tensor, _ in reported.values()])
        results = numpy_function(list(batched.values()), vectorize_graph(outputs, batched))(*arrays)
        chains, draws = positions.shape[:2]
        variables = {
            name: (("chain", "draw", *dims), result.reshape(chains, draws, *result.shape[1:]))
            for (name, (_, dims)), result in zip(reported.items(), results, strict=True)
        }
        coords = {"chain": np.arange(chains), "draw": np.arange(draws)} | self._graph.coords
        return xr.Dataset(variables, coords)
