"""Run a lowered expression over arrays of draws by rows."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from pytensor.tensor import TensorVariable

from zeromass.distributions.kernel.compiler import Floats, cached
from zeromass.distributions.kernel.pointers import address_of, call_for_status, floats
from zeromass.distributions.lowering import RowLoop, separate_data


@cached
def _run(
    kernel: int, work: Floats, sources: np.ndarray, scalars: Floats, data: Floats, out: Floats
) -> None:
    block, (n_results, n_draws, n_rows) = work.shape[1], out.shape
    for draw in range(n_draws):
        for start in range(0, n_rows, block):
            count = min(block, n_rows - start)
            for k in range(len(sources)):
                source, vector = floats(sources[k] + 8 * (draw * n_rows + start), count), work[k]
                for i in range(count):
                    vector[i] = source[i]
            at = address_of(work), address_of(scalars[draw]), address_of(data) + 8 * start
            if not call_for_status(kernel, (count, at[0], block, at[1], 0, at[2], n_rows, 0)):
                raise MemoryError
            for k in range(n_results):
                target, vector = out[k, draw, start:], work[k]
                for i in range(count):
                    target[i] = vector[i]


def bulk_function(
    inputs: Mapping[str, TensorVariable],
    shapes: Mapping[str, tuple],
    results: Sequence[TensorVariable],
) -> Callable[[Mapping[str, np.ndarray]], np.ndarray]:
    """Compile scalar expressions, for inputs whose shapes are 1 or None on each of two axes."""
    scalars = [name for name in inputs if shapes[name][1] == 1]
    data = [name for name in inputs if shapes[name] == (1, None)]
    full = [name for name in inputs if shapes[name] == (None, None)]
    results, in_data, lay_out = separate_data(results, {name: inputs[name] for name in data})
    in_work, by_draw = ({inputs[name]: k for k, name in enumerate(own)} for own in (full, scalars))
    loop = RowLoop(in_work, in_data, by_draw, results)
    kernel = loop.compile({k: k for k in range(len(results))}, summed=[])

    def function(arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        shape = np.broadcast_shapes(*(array.shape for array in arrays.values()))
        sources = [np.ascontiguousarray(arrays[name]) for name in full]
        constants = np.empty((shape[0], len(scalars)))
        for k, name in enumerate(scalars):
            constants[:, k] = arrays[name][:, 0]
        work = np.empty((max(len(full), len(results)), loop.block))
        out = np.empty((len(results), *shape))
        addresses = np.array([source.ctypes.data for source in sources], np.int64)
        vectors = lay_out({name: arrays[name][0] for name in data})
        _run(kernel.address, work, addresses, constants, vectors, out)
        return out

    return function
