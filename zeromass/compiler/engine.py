"""Evaluate a list of terms and its gradient, in one pass over each block of rows.

The terms reach the compiled code as a table of addresses. So the PyTensor graph holds one Op
whatever the likelihood, and is compiled once for all of them.
"""

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import grad_undefined
from pytensor.graph import Apply, Variable
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key

from zeromass.compiler.terms import Term, count_sums
from zeromass.distributions.kernel.compiler import SOURCE_HASH, Entry, Floats, inlined, internal
from zeromass.distributions.kernel.elementary import accumulate
from zeromass.distributions.kernel.pointers import (
    address_of,
    call_for_status,
    floats,
    pointer,
    record,
)
from zeromass.distributions.lowering import PREDICTORS, VALUES, WEIGHTS
from zeromass.distributions.ops import KernelOp

_COLUMN = record("predictor slot values stride codes")
# Columns without codes are taken this many at a time, which halves the passes over memory.
_BUNDLE = 4
_TERM = record(
    "kernel block n_rows weights data targets n_predictors columns n_columns scalars n_scalars"
)


class Program:
    """Terms laid out for the engine. It owns the memory that ``table`` points to.

    The parameters are followed by the slot ``one``, which holds 1 for offsets, and then by the
    slots that terms add to. Without ``slopes``, its gradient is left at 0.
    """

    def __init__(self, terms: Sequence[Term], one: int, slopes: bool = True) -> None:
        self.terms = terms
        self._kept: list[Any] = [term.kernel for term in terms]
        n_sums = count_sums(terms, one)
        records = np.array([self._record(term, one) for term in terms], _TERM)
        self.table = np.array([self._address(records, _TERM), len(terms), n_sums, slopes], np.int64)

    def _address(self, values: Any, dtype: Any = np.float64) -> int:
        if values is None:
            return 0
        self._kept.append(np.ascontiguousarray(values, dtype))
        return self._kept[-1].ctypes.data

    def _record(self, term: Term, one: int) -> tuple[int, ...]:
        # A stride of 0 reads the same block of ones or zeros again and again.
        ones, zeros = (self._address(np.full(term.kernel.block, value)) for value in (1.0, 0.0))
        columns = []
        for number, predictor in enumerate(term.predictors):
            plain, coded = list[Any](), list[Any]()
            for c in predictor:
                values = (ones, 0) if c.values is None else (self._address(c.values), 8)
                entry = number, c.slot, *values, self._address(c.codes, np.uint32)
                (plain if c.codes is None else coded).append(entry)
            columns += plain + [(number, one, zeros, 0, 0)] * (-len(plain) % _BUNDLE) + coded
        return (
            *(term.kernel.function.address, term.kernel.block),
            *(len(term.weights), self._address(term.weights)),
            *(self._address(term.data), self._address(term.targets, np.uint32)),
            *(len(term.predictors), self._address(np.array(columns, _COLUMN), _COLUMN)),
            *(len(columns), self._address(term.scalars, np.int64), len(term.scalars)),
        )


@inlined
def _codes(address: int, start: int, count: int) -> np.ndarray:
    return numba.carray(pointer(address + 4 * start), count, np.uint32)


@inlined
def _values(column: Any, start: int, count: int) -> Floats:
    return floats(column["values"] + column["stride"] * start, count)


@inlined
def _bundle(columns: Any, start: int, count: int) -> tuple[Floats, Floats, Floats, Floats]:
    a, b = _values(columns[0], start, count), _values(columns[1], start, count)
    return a, b, _values(columns[2], start, count), _values(columns[3], start, count)


@internal
def _add_columns(columns: Any, parameters: Floats, start: int, predictor: Floats) -> int:
    """Add the first column, or the first bundle of them. Return how many that is."""
    count, column = predictor.size, columns[0]
    if column["codes"] == 0:
        a, b, c, d = _bundle(columns, start, count)
        by_a, by_b = parameters[column["slot"]], parameters[columns[1]["slot"]]
        by_c, by_d = parameters[columns[2]["slot"]], parameters[columns[3]["slot"]]
        for i in range(count):
            predictor[i] += (by_a * a[i] + by_b * b[i]) + (by_c * c[i] + by_d * d[i])
        return _BUNDLE
    own, values = parameters[column["slot"] :], _values(column, start, count)
    codes = _codes(column["codes"], start, count)
    for i in range(count):
        predictor[i] += own[codes[i]] * values[i]
    return 1


@internal
def _backpropagate(columns: Any, gradient: Floats, start: int, slopes: Floats) -> int:
    """Pass a predictor's slopes back to the same columns."""
    count, column = slopes.size, columns[0]
    if column["codes"] == 0:
        a, b, c, d = _bundle(columns, start, count)
        of_a, of_b, of_c, of_d = 0.0, 0.0, 0.0, 0.0
        for i in range(count):
            of_a, of_b = accumulate(of_a, slopes[i] * a[i]), accumulate(of_b, slopes[i] * b[i])
            of_c, of_d = accumulate(of_c, slopes[i] * c[i]), accumulate(of_d, slopes[i] * d[i])
        for k, total in enumerate((of_a, of_b, of_c, of_d)):
            gradient[columns[k]["slot"]] += total
        return _BUNDLE
    own, values = gradient[column["slot"] :], _values(column, start, count)
    codes = _codes(column["codes"], start, count)
    for i in range(count):
        own[codes[i]] += slopes[i] * values[i]
    return 1


@internal
def _run(term: Any, parameters: Floats, gradient: Floats, backward: bool) -> float:
    """Evaluate one term. One with targets runs forward to fill them, and backward from them."""
    block, n_rows, routed = term["block"], term["n_rows"], term["targets"] != 0
    columns = numba.carray(pointer(term["columns"]), term["n_columns"], _COLUMN)
    slots = numba.carray(pointer(term["scalars"]), term["n_scalars"], np.int64)
    work = np.empty((PREDICTORS + term["n_predictors"], block))
    scalars = np.empty(slots.size)
    sums = np.zeros(1 + slots.size)
    for k in range(slots.size):
        scalars[k] = parameters[slots[k]]
    for start in range(0, n_rows, block):
        count = min(block, n_rows - start)
        weights, given = work[WEIGHTS], floats(term["weights"] + 8 * start, count)
        targets = _codes(term["targets"], start, count)
        for i in range(count):
            weights[i] = given[i] * (gradient[targets[i]] if routed and backward else 1.0)
        for row in range(PREDICTORS, len(work)):
            predictor = work[row]
            for i in range(count):
                predictor[i] = 0.0
        k = 0
        while k < len(columns):
            predictor = work[PREDICTORS + columns[k]["predictor"], :count]
            k += _add_columns(columns[k:], parameters, start, predictor)
        data = term["data"] + 8 * start
        arguments = count, address_of(work), block, address_of(scalars), slots.size, data, n_rows
        if not call_for_status(term["kernel"], (*arguments, address_of(sums))):
            raise MemoryError
        if not backward:
            for i in range(count * routed):
                parameters[targets[i]] += given[i] * work[VALUES, i]
            continue
        k = 0
        while k < len(columns):
            slopes = work[PREDICTORS + columns[k]["predictor"], :count]
            k += _backpropagate(columns[k:], gradient, start, slopes)
    for k in range(slots.size * backward):
        gradient[slots[k]] += sums[1 + k]
    return 0.0 if routed else sums[0]


def _evaluate(address: int, given: Any, size: int, out: Any) -> int:
    """Write the log-likelihood and then its gradient."""
    table = numba.carray(pointer(address), 4, np.int64)
    terms = numba.carray(pointer(table[0]), table[1], _TERM)
    parameters, gradient = np.zeros(size + 1 + table[2]), np.zeros(size + 1 + table[2])
    for k in range(size):
        parameters[k] = given[k]
    parameters[size] = 1.0
    out[0] = 0.0
    # Sums are filled in order, and pass their gradient back once all that reads them has run.
    for step in range((1 + table[3]) * len(terms)):
        backward = step >= len(terms)
        term = terms[2 * len(terms) - 1 - step if backward else step]
        if backward or term["targets"] != 0 or not table[3]:
            out[0] += _run(term, parameters, gradient, backward)
    for k in range(size):
        out[1 + k] = gradient[k]
    return 1


_ENGINE = Entry(_evaluate, n_arrays=1)


def evaluate(address: int, parameters: np.ndarray) -> np.ndarray:
    """Return a ``Program``'s sum and then its gradient, from the address of its table."""
    out = np.empty(parameters.size + 1)
    _ENGINE(address, [parameters], out)
    return out


class LogLikelihood(KernelOp):
    """A ``Program``'s sum, from the parameters and the address of its table."""

    __props__ = ()
    default_output = 0
    entry = _ENGINE

    def make_node(self, parameters: Any, address: Any) -> Apply:
        """Return the sum, and a vector that holds the sum and then its gradient."""
        return Apply(self, [parameters, address], [pt.dscalar(), pt.dvector()])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: list[list[Any]]) -> None:
        """Evaluate it from Python."""
        out = evaluate(int(inputs[1]), inputs[0])
        output_storage[0][0], output_storage[1][0] = np.array(out[0]), out

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Variable]:
        """Return the gradient that the evaluation already gave."""
        return [cotangents[0] * outputs[1][1:], grad_undefined(self, 1, inputs[1])]


@register_funcify_and_cache_key(LogLikelihood)
def _to_numba(op: LogLikelihood, **kwargs: Any) -> tuple[Any, str]:
    _ENGINE.load()
    call = _ENGINE.external

    @numba_njit
    def log_likelihood(parameters: Any, address: Any) -> Any:
        given, out = parameters.ravel(), np.empty(parameters.size + 1)
        if not call(address.item(), given.ctypes, given.size, out.ctypes):
            raise MemoryError
        return np.array(out[0]), out

    return log_likelihood, f"zeromass_engine_{SOURCE_HASH}"
