"""A specification as an ordinary PyMC model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import xarray as xr
from pymc.distributions.distribution import _support_point
from pymc.logprob.abstract import _logprob
from pytensor.link.numba.dispatch.basic import numba_njit
from pytensor.link.numba.dispatch.random import numba_core_rv_funcify
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RandomVariable

from zeromass.design.labels import variable_name
from zeromass.design.periods import Periods
from zeromass.design.recording import is_at_limit
from zeromass.design.rows import WEIGHT
from zeromass.distributions.evaluation import AsData, building
from zeromass.specification.own_terms import own_term
from zeromass.specification.parameters import ParameterGraph
from zeromass.specification.predictor import linear_predictor, summands
from zeromass.specification.specification import Specification
from zeromass.zeros import GroupProcess
from zeromass.zeros.likelihood import Likelihood
from zeromass.zeros.paths import Paths


@dataclass(frozen=True, eq=False)
class _Response:
    """What its variable needs besides the linear predictors and constants, which are ``names``."""

    likelihood: Likelihood
    names: tuple[str, ...]
    data: dict[str, np.ndarray]
    periods: Periods | None

    def inputs(self, stacked: Any, as_data: AsData = np.asarray) -> dict[str, Any]:
        data = {name: as_data(vector) for name, vector in self.data.items()}
        return {name: stacked[k] for k, name in enumerate(self.names)} | data

    def simulate(self, seed: Any, stacked: np.ndarray) -> np.ndarray:
        rng, inputs = np.random.default_rng(seed), self.inputs(stacked)
        y = self.likelihood.by_row.draw(rng, inputs)
        if (periods := self.periods) is not None:
            own = {name: value[None, periods.first_row] for name, value in inputs.items()}
            paths, shape = Paths.of(self.likelihood, periods, own), (1, len(periods))
            y *= ~paths.draw(np.zeros(shape), rng.random(shape))[0, periods.of_row]
        return y


class ResponseRV(RandomVariable):
    """All the rows at once, since a group process ties them. Its parameter stacks their inputs."""

    __props__ = (*RandomVariable.__props__, "response")
    name = "zeromass"
    signature = "(k,n)->(n)"
    dtype = "float64"
    _print_name = ("Response", "\\operatorname{Response}")

    def __init__(self, response: _Response, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.response = response

    def rng_fn(self, rng: np.random.Generator, stacked: np.ndarray, size: Any) -> np.ndarray:
        """Draw the rows for backends other than numba."""
        shape = stacked.shape[:-2] if size is None else tuple(size)
        batch = np.broadcast_to(stacked, (*shape, *stacked.shape[-2:]))
        draws = [self.response.simulate(rng, batch[at]) for at in np.ndindex(shape)]
        return np.reshape(draws, (*shape, -1))


@numba_core_rv_funcify.register(ResponseRV)
def _draw_in_numba(op: ResponseRV, node: Any) -> tuple[Any, None]:
    def simulate(seed: Any, stacked: np.ndarray) -> np.ndarray:
        return op.response.simulate(seed, stacked)

    @numba_njit
    def response(rng: np.random.Generator, stacked: np.ndarray) -> np.ndarray:
        seed = rng.integers(0, 2**62)
        with numba.objmode(y="float64[:]"):  # Families draw with NumPy, all rows in one call.
            y = simulate(seed, stacked)
        return y

    return response, None


@_support_point.register(ResponseRV)
def _mean(op: ResponseRV, rv: Any, rng: Any, size: Any, stacked: Any) -> TensorVariable:
    return pt.zeros_like(rv)


@_logprob.register(ResponseRV)
@building
def _log_likelihood(
    op: ResponseRV, values: Any, rng: Any, size: Any, stacked: Any, **kwargs: Any
) -> TensorVariable:
    """Return each row's log-likelihood. Rows under a state have only a joint one."""
    (y,), likelihood = values, op.response.likelihood
    inputs = op.response.inputs(stacked, _constant)
    outcome = likelihood.by_row.outcome(inputs)
    # The unused branch gets harmless values, or its gradient would be NaN.
    observed = {k: pt.switch(y > 0, inputs[k], 1.0) for k in likelihood.family.observed_columns()}
    harmless = inputs.get("detection_limit", 0.0) + inputs.get("resolution", 1.0)
    harmless = harmless if likelihood.family.largest > 1 else pt.minimum(harmless, 0.5)
    positive = outcome.log_joint(pt.switch(y > 0, y, harmless), inputs | observed)
    if "upper_limit" in inputs:
        at_limit = is_at_limit(inputs | {"y": y})
        limit = {"upper_limit": pt.switch(at_limit, inputs["upper_limit"], harmless)}
        censored = likelihood.by_row.outcome(inputs | limit).log_joint_at_limit(inputs | observed)
        positive = pt.switch(at_limit, censored, positive)
    not_positive = pt.switch(pt.eq(y, 0), outcome.log_recorded_zero(), -np.inf)
    by_row, weights = pt.switch(y > 0, positive, not_positive), inputs.get(WEIGHT, pt.ones_like(y))
    if (process := likelihood.process) is None or (periods := op.response.periods) is None:
        return by_row * weights
    own = {name: inputs[name][periods.first_row] for name in process.formulas()}
    own |= {name: pt.as_tensor(vector) for name, vector in periods.data.items()}
    total = pt.zeros(len(periods))[periods.of_row]
    own |= {"if_capable": total.inc(by_row), "all_zero": pt.eq(total.inc(pt.neq(y, 0)), 0)}
    if periods.steps:
        own["before"] = _filtered(process, periods, own)
    return (process.log_likelihood(own) * weights[periods.first_row]).sum()


def _filtered(process: GroupProcess, periods: Periods, inputs: dict[str, Any]) -> TensorVariable:
    """Return each period's logit given the rows of earlier ones, as ``Paths.forward`` does."""

    def step(is_first: Any, *values: Any) -> list[TensorVariable]:
        own = dict(zip([*inputs, "previous"], values, strict=True))
        before = pt.switch(is_first, process.initial(own), process.logit_before(own))
        return [before + process.evidence(own), before]

    sequences, start = [pt.as_tensor(periods.rank == 0), *inputs.values()], [pt.zeros(()), None]
    return pytensor.scan(step, sequences, start, return_updates=False)[1]


def _constant(value: Any) -> TensorVariable:
    return pt.as_tensor(np.asarray(value))


def _parameters(spec: Specification) -> tuple[pm.Model, ParameterGraph]:
    with pm.Model(model=None) as model:
        graph = ParameterGraph(spec, _constant)
    return model, graph


@building
def to_pymc(spec: Specification, **terms: Callable[[pd.DataFrame], Any]) -> pm.Model:
    """Return the model, with the same posterior variables as a ``Fit``, and any further terms."""
    spec.require_rows()
    model, graph = _parameters(spec)
    rows, process = spec.rows.take(spec.copies()), spec.likelihood.process
    inputs = {
        name: linear_predictor(summands(spec, name, rows, working=True), graph.vector)
        for name in rows.parts
    }
    with model:
        for name, term in terms.items():
            added = own_term(spec, name, term)
            inputs[name] = inputs[name] + added[spec.copies()]
    inputs |= graph.constants
    data = {name: vector for name, vector in rows.data.items() if name != "y"}
    periods = None if process is None else process.periods(rows)
    stacked = pt.stack([pt.broadcast_to(value, (len(rows),)) for value in inputs.values()])
    with model:
        model.add_coords(graph.coords | {"row": np.arange(len(rows))})
        for name, (tensor, dims) in graph.reported.items():
            if name not in model.named_vars:
                pm.Deterministic(name, tensor, dims=dims or None)
        name = variable_name(spec.design.roles.response_name)
        generator = pt.random.shared_rng(seed=None)
        op = ResponseRV(_Response(spec.likelihood, tuple(inputs), data, periods))
        _, response = op(stacked, rng=generator, return_next_rng=True)
        name += "_" * (name in model.named_vars)
        model.register_rv(response, name, observed=rows.y, dims=("row",))
    return model


@building
def draw_prior(spec: Specification, draws: int, seed: int) -> xr.Dataset:
    """Return the posterior variables drawn from the prior, as one chain."""
    graph = _parameters(spec)[1]
    tensors = [tensor for tensor, _ in graph.reported.values()]
    values = pm.draw(tensors, max(draws, 2), random_seed=seed, mode="FAST_COMPILE")
    return graph.dataset([value[None, :draws] for value in values])
