"""Run NumPyro's NUTS on the target, on JAX's default device."""

from typing import Any

import numpy as np
import xarray as xr

from zeromass.compiler.target import Target
from zeromass.distributions.jax_backend.settings import double_precision
from zeromass.inference.coordinates import Coordinates

# NumPyro's statistics, under the names that nutpie gives them.
_STATISTICS = {
    "diverging": "diverging",
    "energy": "energy",
    "num_steps": "n_steps",
    "accept_prob": "mean_tree_accept",
    "adapt_state.step_size": "step_size",
    "potential_energy": "logp",
}


@double_precision("numpyro.infer")
def run_numpyro(
    target: Target,
    coordinates: Coordinates,
    *,
    draws: int,
    chains: int,
    seed: int,
    progress_bar: bool,
    tune: int,
    target_accept: float,
    maxdepth: int = 10,
    **options: Any,
) -> tuple[np.ndarray, xr.Dataset]:
    """Return the points, of shape (chain, draw, coordinate), and the sampler's statistics."""
    # Imported at the top, these would change the process's settings before they could be noted.
    import jax
    from numpyro.infer import MCMC, NUTS

    from zeromass.inference.jax_target import jax_log_posterior

    log_posterior = jax.jit(jax_log_posterior(target, coordinates))
    kernel = NUTS(
        potential_fn=lambda point: -log_posterior(point),
        target_accept_prob=target_accept,
        max_tree_depth=maxdepth,
        **options,
    )
    mcmc = MCMC(
        kernel,
        num_warmup=tune,
        num_samples=draws,
        num_chains=chains,
        chain_method="sequential" if jax.default_backend() == "cpu" else "vectorized",
        progress_bar=progress_bar,
    )
    starts = np.random.default_rng(seed).uniform(-2, 2, (chains, len(coordinates.centre)))
    for start in starts:
        while not np.isfinite(coordinates(start)[0]):
            start /= 2
    mcmc.run(
        jax.random.key(seed),
        init_params=starts if chains > 1 else starts[0],
        extra_fields=tuple(_STATISTICS),
    )
    fields = mcmc.get_extra_fields(group_by_chain=True)
    statistics = xr.Dataset(
        {ours: (("chain", "draw"), np.array(fields[name])) for name, ours in _STATISTICS.items()}
    )
    points = np.array(mcmc.get_samples(group_by_chain=True))
    return points, statistics.assign(logp=-statistics["logp"])
