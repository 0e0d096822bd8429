"""Run NumPyro's NUTS on the PyMC model, through PyMC, on JAX's default device."""

from typing import Any

import numpy as np
import xarray as xr

from zeromass.compiler.target import Target
from zeromass.distributions.evaluation import building
from zeromass.distributions.jax_backend.settings import double_precision
from zeromass.inference.coordinates import Coordinates
from zeromass.specification.pymc_model import to_pymc


def fills_tree(n_steps: xr.DataArray, depth: int) -> xr.DataArray:
    """Say which trajectories took every step of a tree of this depth."""
    return n_steps >= 2**depth - 1


@double_precision("numpyro.infer", "pymc.sampling.jax")
@building
def run_numpyro(
    target: Target, coordinates: Coordinates, **options: Any
) -> tuple[np.ndarray, xr.Dataset]:
    """Return the positions, by (chain, draw, coordinate), and the sampler's statistics."""
    # Imported at the top, these would change the process's settings before they could be noted.
    import jax
    from pymc.sampling.jax import sample_numpyro_nuts

    model, seed = to_pymc(target.layout.spec), options.pop("seed")
    names = [value.name for value in model.value_vars]
    starts = np.random.default_rng(seed).uniform(-2, 2, (options["chains"], len(target.start)))
    for start in starts:
        while not np.isfinite(coordinates(start)[0]):
            start /= 2
    starts = coordinates.positions(starts)
    kernel = {"max_tree_depth": options.pop("maxdepth", 10)}
    if not target.layout.spec.latent:  # The mode's curvature then describes the whole posterior.
        kernel |= {"dense_mass": True, "adapt_mass_matrix": False}
        kernel["inverse_mass_matrix"] = coordinates.axes.T @ coordinates.axes
    idata = sample_numpyro_nuts(
        **{name: options.pop(name) for name in ("draws", "tune", "chains", "target_accept")},
        progressbar=options.pop("progress_bar"),
        nuts_kwargs=(kernel := kernel | options),
        model=model,
        random_seed=seed,
        initvals=[dict(zip(names, target.split(x), strict=True)) for x in starts],
        jitter=False,
        var_names=names,
        keep_untransformed=True,
        chain_method="sequential" if jax.default_backend() == "cpu" else "vectorized",
        compute_convergence_checks=False,
    )
    arrays = [np.asarray(idata["posterior"][name]) for name in names]
    # Under nutpie's names. PyMC's lp is NumPyro's potential energy, which is minus the log density.
    statistics = idata["sample_stats"].to_dataset().as_numpy()
    statistics = statistics.rename(lp="logp", acceptance_rate="mean_tree_accept")
    depth = np.ravel(kernel["max_tree_depth"])[-1]  # A pair gives that of the warm-up first.
    statistics["maxdepth_reached"] = fills_tree(statistics["n_steps"], depth)
    positions = np.concatenate([array.reshape(*array.shape[:2], -1) for array in arrays], axis=2)
    return positions, statistics.assign(logp=-statistics["logp"])
