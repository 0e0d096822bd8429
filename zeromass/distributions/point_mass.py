"""Keep the Tweedie's point mass right inside PyMC's wrappers, or refuse them.

PyMC takes the ``logp`` of a float variable for a density. It adds Jacobians to it, sums it with
other densities, and lets MCMC move the variable, and each of those is wrong at a point mass.
Variables that hold no Tweedie pass through here unchanged.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.distributions.distribution import DiracDeltaRV, SymbolicRandomVariable
from pymc.distributions.mixture import MixtureRV, _HurdleRV
from pymc.distributions.truncated import TruncatedRV
from pymc.logprob import logp
from pymc.logprob.abstract import (
    MeasurableOp,
    PromisedValuedRV,
    ValuedRV,
    _icdf,
    _logcdf,
    _logprob,
)
from pymc.logprob.censoring import MeasurableClip
from pymc.logprob.rewriting import (
    construct_ir_fgraph,
    logprob_rewrites_db,
    measurable_ir_rewrites_db,
)
from pymc.logprob.transforms import MeasurableTransform
from pytensor.compile import SharedVariable
from pytensor.graph import Apply, Constant, FunctionGraph, Op, Variable, ancestors, node_rewriter
from pytensor.graph.rewriting.basic import in2out
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RandomVariable

from zeromass.distributions.random_variable import TweedieRV
from zeromass.errors import ModelError

# PyMC's wrappers by name, as their modules are private and one name occurs in two of them.
_REARRANGING = {
    *("MeasurableMakeVector MeasurableJoin MeasurableSplit MeasurableDimShuffle").split(),
    *("MeasurableBroadcast MeasurableCast MeasurableJoinDims MeasurableSplitDims").split(),
    *("MeasurableSpecifyShape MeasurableSpecifyAssumptions MeasurableCheckAndRaise").split(),
    *("MeasurableDeepCopyOp MeasurableScalarFromTensor PromisedValuedRV").split(),
    *("PartialObservedRV MinibatchRandomVariable").split(),
}
_CHOOSING = {"MixtureRV", "MeasurableSwitchMixture", "MeasurableIfElse"}


def _refusal(wrapper: str, remedy: str = "") -> ModelError:
    remedy = remedy or "Model the Tweedie's own values, and transform the data instead."
    return ModelError(
        f"PyMC would take the Tweedie's point mass at 0 for a density in {wrapper}, so the "
        f"log probability would be wrong. {remedy}"
    )


def _is_random(variable: Variable) -> bool:
    return isinstance(getattr(variable.owner, "op", None), MeasurableOp | PromisedValuedRV)


def _is_data(variable: Variable) -> bool:
    operations = (item.owner.op for item in ancestors([variable]) if item.owner)
    return not any(isinstance(op, ValuedRV | MeasurableOp) for op in operations)


def _all(variable: Variable, test: Callable[[np.ndarray], Any]) -> bool:
    """Say whether a variable is a constant whose values all pass a test."""
    return isinstance(variable, Constant) and bool(np.all(test(variable.data)))


def _mentions_tweedie(outputs: Sequence[Variable]) -> bool:
    return any(_draws_tweedie(item.owner.op) for item in ancestors(outputs) if item.owner)


def _draws_tweedie(op: Op) -> bool:
    op = getattr(op, "base_rv_op", op)
    return isinstance(op, TweedieRV) or _mentions_tweedie(getattr(op, "inner_outputs", []))


def _untruncated(op: TruncatedRV, inputs: Sequence[Variable]) -> Variable:
    return op.base_rv_op.make_node(*inputs[:-2]).default_output()


def _holds_mass(variable: Variable, may_shift: bool = False) -> bool:
    """Say whether a Tweedie's point mass reaches a random variable. Raise if it is mishandled.

    The mass is at 0, unless ``may_shift``: no other wrapper is left to look for it there.
    """
    if not (_is_random(variable) and _mentions_tweedie([variable])):
        return False
    op, inputs = variable.owner.op, variable.owner.inputs
    name, scalar_op = type(op).__name__, getattr(op, "scalar_op", None)
    if isinstance(op, _Refused):
        raise ModelError(op.message)
    if isinstance(op, RandomVariable):
        return isinstance(op, TweedieRV)
    if isinstance(op, TruncatedRV):
        return _holds_mass(_untruncated(op, inputs)) and not _all(inputs[-2], lambda x: x >= 0)
    if isinstance(op, SymbolicRandomVariable) and op.inline_logprob:
        derived = construct_ir_fgraph({variable: variable.type()}).outputs[0].owner.inputs[0]
        return _holds_mass(derived, may_shift)
    if name == "MeasurableScan":  # PyMC derives its steps' terms later, through these rules.
        return _draws_tweedie(op)
    shift = isinstance(scalar_op, ps.Add) and _is_data(inputs[1])
    by_data = name in _CHOOSING and not isinstance(op, MixtureRV) and _is_data_choice(variable)
    passes = name in _REARRANGING or by_data
    # A list, so that every input is checked.
    if not any([_holds_mass(item, may_shift and passes) for item in inputs]):  # noqa: C419
        return False
    if passes or (shift and may_shift) or isinstance(op, MeasurableClip):
        return True
    if name in _CHOOSING:
        _check_choice(op, inputs)
        return True
    if _is_discretised(name, scalar_op, inputs):
        return False
    raise _refusal(str(scalar_op or op).removeprefix("Measurable").lower())


def _is_data_choice(variable: Variable) -> bool:
    return all(_is_random(item) or _is_data(item) for item in variable.owner.inputs)


def _is_discretised(name: str, scalar_op: Any, inputs: Sequence[Variable]) -> bool:
    """Say whether PyMC needs only probabilities of intervals that are open below."""
    if name == "MeasurableComparison":
        return isinstance(scalar_op, ps.GT | ps.LE) or _all(inputs[1], lambda x: x != 0)
    return name == "MeasurableRound" and not isinstance(scalar_op, ps.Floor)


def _has_mass(component: Variable) -> bool:
    op = component.owner.op
    return isinstance(op, DiracDeltaRV | _HurdleRV) or _holds_mass(component)


def _is_density(component: Variable) -> bool:
    op = component.owner.op
    if isinstance(op, TruncatedRV):
        base = _untruncated(op, component.owner.inputs)
        return _is_density(base) or _holds_mass(base)
    own = type(op).__module__.startswith(("pytensor.", "pymc.distributions."))
    wrapper = isinstance(op, CustomDistRV | CustomSymbolicDistRV | CensoredRV | MixtureRV)
    return own and not wrapper and component.dtype.startswith("float")


def _check_choice(op: Op, inputs: Sequence[Variable]) -> None:
    others = [item for item in inputs if _is_random(item) and not _has_mass(item)]
    if not isinstance(op, MixtureRV) and others:
        raise _refusal("a random choice between it and a density", "Use pm.Mixture.")
    if not all(map(_is_density, others)):
        raise _refusal(
            "a mixture with a censored, custom or nested component",
            "Mix it with Tweedies, pm.DiracDelta.dist(0.0) and PyMC's plain distributions.",
        )


class _Refused(MeasurableOp, Op):
    """Stands for a variable that has no right ``logp``. PyTensor only logs a rewrite's error."""

    def __init__(self, message: str) -> None:
        self.message = message

    def perform(self, *arguments: Any, **keywords: Any) -> None:
        raise ModelError(self.message)


for _dispatch in (_logprob, _logcdf, _icdf):
    _dispatch.register(_Refused, _Refused.perform)


def _is_free(name: str | None, value: Variable) -> bool:
    """Say whether this is the value that a model makes for an unobserved variable."""
    named = value.name is not None and (value.name == name or hasattr(value.tag, "transform"))
    return named and not isinstance(value, Constant | SharedVariable)


@node_rewriter([ValuedRV])
def _refuse(fgraph: FunctionGraph, node: Apply) -> dict[Variable, Variable] | None:
    (variable, value), name = node.inputs, node.out.name
    try:
        if not (_holds_mass(variable, may_shift=True) and _is_free(name, value)):
            return None
        message = (
            f"The variable {name!r} holds a Tweedie and is not observed. MCMC can't visit the "
            "point mass at 0, so the posterior would be wrong. Fit the observed rows only, and "
            "draw the rest with pm.sample_posterior_predictive."
        )
    except ModelError as error:
        message = str(error)
    old = variable.owner
    new = Apply(_Refused(message), old.inputs, [output.type() for output in old.outputs])
    return dict(zip(old.outputs, new.outputs, strict=True))


@node_rewriter([MeasurableTransform])
def _scale_parameters(fgraph: FunctionGraph, node: Apply) -> list[Variable] | None:
    """Write c Y as a Tweedie with mean c mu and dispersion c^(2 - p) phi."""
    base = node.inputs[0]
    if not (isinstance(node.op.scalar_op, ps.Mul) and isinstance(base.owner.op, TweedieRV)):
        return None
    scale, (rng, size, mu, phi, p) = node.inputs[1], base.owner.inputs
    negative = isinstance(scale, Constant) and np.any(scale.data <= 0)
    shared = len(fgraph.clients[base]) > 1 or base.broadcastable != node.out.broadcastable
    if negative or shared:
        return None
    scaled = base.owner.op.make_node(rng, size, scale * mu, scale ** (2 - p) * phi, p)
    return [scaled.default_output().astype(node.out.dtype)]


measurable_ir_rewrites_db.register("zeromass_scale", _scale_parameters, "basic")
logprob_rewrites_db.register(
    "zeromass_refuse", in2out(_refuse, ignore_newtrees=True), "basic", position=4.5
)

type _Logp = Callable[..., TensorVariable]


def _amends(kind: type) -> Callable[[_Logp], _Logp]:
    """Put a function in the place of a wrapper's ``logp``, for inputs that hold a Tweedie."""
    own = _logprob.dispatch(kind)

    def register(amended: _Logp) -> _Logp:
        @_logprob.register(kind)
        def choose(op: Op, values: Any, *inputs: Any, **keywords: Any) -> TensorVariable:
            def plain(value: TensorVariable) -> TensorVariable:
                return own(op, (value,), *inputs, **keywords)

            parts = [_untruncated(op, inputs)] if kind is TruncatedRV else inputs
            if any(_holds_mass(part, may_shift=False) for part in parts):
                return amended(plain, op, *values, *inputs)
            return plain(*values)

        return amended

    return register


@_amends(TruncatedRV)
def _truncated(plain: _Logp, op: Op, value: Any, *inputs: Any) -> TensorVariable:
    """PyMC draws and normalises above ``lower``, so a bound of 0 leaves the mass out."""
    return pt.switch(pt.eq(value, 0) & pt.eq(inputs[-2], 0), -np.inf, plain(value))


@_amends(MeasurableClip)
def _censored(plain: _Logp, op: Op, value: Any, base: Any, lower: Any, upper: Any) -> Any:
    """PyMC gives ``upper`` the probability above it, which at 0 leaves the mass out."""
    if upper is base:
        return plain(value)
    return pt.switch(pt.eq(value, 0) & pt.eq(upper, 0), 0.0, plain(value))


@_amends(MixtureRV)
def _mixed(plain: _Logp, op: Op, value: Any, rng: Any, weights: Any, *components: Any) -> Any:
    """Only the components with a point mass give 0 a probability."""
    _check_choice(op, components)
    masses = {k: component for k, component in enumerate(components) if _has_mass(component)}
    if len(masses) == len(components):
        return plain(value)
    terms = [pt.log(weights[..., k]) + logp(c, pt.zeros_like(value)) for k, c in masses.items()]
    zero = pt.eq(value, 0)
    # A density may be infinite at 0, which would make the gradient NaN.
    return pt.switch(zero, pt.logsumexp(pt.stack(terms), axis=0), plain(pt.switch(zero, 1, value)))


@_amends(_HurdleRV)
def _hurdle(*arguments: Any) -> TensorVariable:
    raise _refusal("a hurdle", "Give it pm.Truncated.dist(tweedie, lower=0).")
