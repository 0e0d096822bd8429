"""Run nutpie on a compiled target."""

from functools import cache
from typing import Any

import numpy as np
import nutpie
import xarray as xr
from arviz_base import rc_context
from numba import types
from nutpie.compile_pymc import CompiledPyMCModel

from zeromass.distributions.kernel.compiler import c_function, stamped
from zeromass.inference.coordinates import Coordinates, compiled_evaluation
from zeromass.parallel import shared_setting

# nutpie labels its draws by ArviZ's default, which the user may have changed.
_by_chain_and_draw = shared_setting(lambda: rc_context({"data.sample_dims": ("chain", "draw")}))


def _store(size: int, stored: int, point: Any, out: Any, addresses: Any) -> int:
    for i in range(size):
        out[i] = point[i]
    return 0


@cache
def _compiled_store() -> Any:
    doubles = types.CPointer(types.float64)
    signature = types.int64(types.uint64, types.uint64, doubles, doubles, types.voidptr)
    return c_function(stamped(_store), signature)


def _as_nutpie_model(coordinates: Coordinates) -> CompiledPyMCModel:
    """Fill in a class that nutpie keeps private. Nothing else here depends on its internals.

    Its public ``from_pyfunc`` calls back into Python under the GIL, which makes fits 1.35 to 4
    times as long, and ``compile_pymc_model`` would link the whole graph again for every fit.
    """
    size = len(coordinates.centre)
    return CompiledPyMCModel(
        dims={},
        compiled_logp_func=compiled_evaluation(),
        compiled_expand_func=_compiled_store(),
        initial_point_func=lambda seed: np.random.default_rng(seed).uniform(-2, 2, size),
        shared_data={},
        shared_var_keys={},
        user_data=coordinates.table,
        n_expanded=size,
        shape_info=(["point"], [slice(0, size)], [(size,)]),
        logp_func=None,
        expand_func=None,
        _n_dim=size,
        _shapes={"point": (size,)},
        _coords={},
    )


def run_nuts(coordinates: Coordinates, **options: Any) -> tuple[np.ndarray, xr.Dataset]:
    """Return the points, of shape (chain, draw, coordinate), and the sampler's statistics.

    After Ctrl-C, chains are padded with NaN.
    """
    try:
        with _by_chain_and_draw():
            trace = nutpie.sample(_as_nutpie_model(coordinates), save_warmup=False, **options)
    except ValueError as error:  # What Ctrl-C becomes while nutpie is collecting its draws.
        if isinstance(error.__context__, KeyboardInterrupt):
            raise error.__context__ from None
        raise
    statistics = trace.sample_stats.to_dataset()
    # These describe the sampler's private coordinates, and one is free text.
    private = [name for name in statistics if name.startswith(("divergence_", "transformation_"))]
    return trace.posterior["point"].to_numpy(), statistics.drop_vars(private)
