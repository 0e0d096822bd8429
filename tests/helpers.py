"""Ways to reach a model's likelihood and predictions at parameter values of our choosing."""

import numpy as np
import xarray as xr

import zeromass as zm
from zeromass.compiler.target import Target
from zeromass.io.inference_data import assemble
from zeromass.specification.pymc_model import draw_prior


def fit_at(model, draws=2, **values):
    """Return a Fit whose every draw has these values. Variables not named are 0."""
    template = (
        draw_prior(model._spec, 1, 0)
        .isel(draw=np.zeros(draws, int))
        .assign_coords(draw=range(draws))
    )
    assert set(values) <= set(template)
    posterior = xr.Dataset(
        {name: xr.zeros_like(v) + np.asarray(values.get(name, 0.0)) for name, v in template.items()}
    )
    return zm.Fit(model, assemble(model._spec, {"posterior": posterior.assign_attrs(seed=0)}))


def row_scores(fit):
    """Return each row's log-likelihood given the rest, for a fit whose draws are all equal."""
    return fit.loo().elpd_i.to_numpy()


def sampler_target(model):
    return Target.build(model._spec)


def sampler_log_likelihood(model, position=None):
    """Return the log-likelihood that the sampler uses at a position, and the parameters there."""
    target = sampler_target(model)
    position = (
        target.start + np.random.default_rng(1).normal(0, 0.3, len(target.start))
        if position is None
        else position
    )
    posterior = target.report(position[None, None])[0].isel(chain=0, draw=0)
    pieces = np.split(position, np.cumsum(list(target._sizes.values()))[:-1])
    values = target._model.value_vars
    point = {
        v: piece.reshape(piece.shape[: v.ndim]) for v, piece in zip(values, pieces, strict=True)
    }
    total = target._model.potentiallogp.eval(point, mode="FAST_COMPILE")
    return float(total), {name: v.to_numpy() for name, v in posterior.items()}


def numerical_gradient(function, point, step=1e-5):
    moves = step * np.eye(len(point))
    return np.array([function(point + move) - function(point - move) for move in moves]) / (
        2 * step
    )
