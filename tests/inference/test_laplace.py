"""``method="laplace"`` against NUTS and an exact posterior, and its fallback."""

import arviz as az
import numpy as np
import pytest
import xarray as xr
from scipy import stats

import zeromass as zm
from zeromass.inference import diagnostics
from zeromass.inference.convergence import convergence
from zeromass.io.inference_data import with_current_statistics


@pytest.fixture(scope="module")
def uneven():
    """A fit with many repeats, whose chains are as many independent runs."""
    data = {"y": np.tile([5, 8, 12], 6), "f": np.arange(18)}
    model = zm.Model("y ~ 0 + C(f)", data, family="poisson")
    return model.fit(250, chains=100, seed=1, progress=False, method="laplace")


def spread_over_error(idata):
    """Return the variance of the chains' means, over what ArviZ expects of a chain on its own."""
    draws = idata["posterior"]["mean_coef"].to_numpy()
    sizes = [az.ess(chain.T[:, None], method="mean", chain_axis=1, draw_axis=2) for chain in draws]
    return np.mean(draws.mean(axis=1).var(axis=0) / draws.var(axis=(0, 1)) * np.mean(sizes, axis=0))


def test_arviz_sees_the_repeats(uneven):
    assert uneven.diagnostics.pareto_k is not None
    assert uneven.summary()["ess_bulk"].mean() < 0.6 * 25_000
    assert spread_over_error(uneven.idata) == pytest.approx(1, abs=0.15)


def test_the_shuffled_repeats_of_an_earlier_version_are_put_together(uneven):
    order = np.random.default_rng(0).permutation(25_000).reshape(100, 250)
    chain, draw = (xr.DataArray(at, dims=["c", "d"]) for at in np.divmod(order, 250))
    old = uneven.idata.copy()
    for name in ("posterior", "sample_stats"):
        group = old[name].to_dataset().drop_vars(["chain", "draw"])
        old[name] = group.isel(chain=chain, draw=draw).rename(c="chain", d="draw")
    old["sample_stats"].attrs["importance_ess"] = 1.0
    new = with_current_statistics(old)
    shuffled, restored, fresh = (
        zm.Fit(uneven.model, idata).summary() for idata in (old, new, uneven.idata)
    )
    assert np.allclose(restored[["mean", "median"]], fresh[["mean", "median"]])
    assert restored["ess_bulk"].mean() == pytest.approx(fresh["ess_bulk"].mean(), rel=0.1)
    assert shuffled["ess_bulk"].mean() > 1.5 * fresh["ess_bulk"].mean()
    assert with_current_statistics(new).identical(new)


def test_it_corrects_a_skewed_posterior_to_the_exact_one():
    y = np.array([0, 1, 0, 3, 0, 2, 1, 0, 4, 1])
    model = zm.Model(
        "y ~ 1", {"y": y}, family="poisson", priors={"mean_coef": zm.priors.Normal(0, 1e3)}
    )
    fit = model.fit(10_000, seed=1, progress=False, method="laplace")
    assert fit.diagnostics.pareto_k < 0.7
    draws = fit.idata["posterior"]["mean_coef"].to_numpy().ravel()
    # Under a flat prior on its log, the rate is Gamma. The mode's normal is 0.04 off in the mean.
    exact, error = stats.loggamma(y.sum(), -np.log(len(y))), fit.diagnostics.ess_bulk**-0.5
    assert abs(draws.mean() - exact.mean()) < 4 * error * exact.std()
    assert stats.kstest(draws, exact.cdf).statistic < 2 * error


def test_it_agrees_with_nuts_and_works_as_any_fit(rain, tmp_path):
    model = zm.Model("precipitation ~ location + wind", rain)
    quick, slow = (model.fit(seed=1, progress=False, method=m) for m in ("laplace", "nuts"))
    ours, theirs = quick.summary(), slow.summary()
    assert np.all(np.abs(ours["mean"] - theirs["mean"]) < 0.1 * theirs["sd"])
    assert np.all(np.abs(ours["sd"] / theirs["sd"] - 1) < 0.07)
    assert ours["ess_bulk"].min() == pytest.approx(quick.diagnostics.ess_bulk)
    a, b = quick.loo(), slow.loo()
    assert abs(a.elpd - b.elpd) < 4 * np.hypot(a.mcse, b.mcse)
    quick.save(tmp_path / "fit.nc")
    assert str(zm.load(tmp_path / "fit.nc").diagnostics) == str(quick.diagnostics)
    assert "Pareto k" in str(quick.diagnostics)
    again = model.fit(seed=1, progress=False, method="laplace", cores=1)
    assert again.idata["posterior"]["p"].equals(quick.idata["posterior"]["p"])


def test_it_falls_back_to_nuts(salamanders, capsys):
    formula = "count ~ mined + (1 | site_spp)"
    model = zm.Model(formula, salamanders, family="negative_binomial")
    fit = model.fit(500, seed=1, method="laplace")
    assert "so NUTS was used" in capsys.readouterr().err
    assert "so NUTS was used" in str(fit.diagnostics)
    assert fit.diagnostics.pareto_k is None
    direct = model.fit(500, seed=1, progress=False)
    assert fit.idata["posterior"]["mean_coef"].equals(direct.idata["posterior"]["mean_coef"])


@pytest.mark.parametrize(("least", "kept"), [(399, False), (401, True)])
def test_it_falls_back_if_one_parameter_has_too_few_effective_draws(
    uneven, monkeypatch, least, kept
):
    def lowered(values):
        found = convergence(values)
        found[2, 0] = least if len(np.unique(values[..., 0])) < 0.8 * 4000 else found[2, 0]
        return found

    monkeypatch.setattr(diagnostics, "convergence", lowered)
    found = uneven.model.fit(seed=1, progress=False, method="laplace").diagnostics
    assert found.ok
    assert (found.pareto_k is not None) == kept
    assert ("worth only 399" in repr(found)) != kept


def test_an_unknown_method_is_refused(frame):
    with pytest.raises(zm.ModelError, match="laplace"):
        zm.Model("y ~ x", frame).fit(method="advi")
