"""``method="laplace"`` against NUTS and an exact posterior, and its fallback."""

import numpy as np
import pytest
from scipy import stats

import zeromass as zm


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
    assert ours["r_hat"].isna().all()
    assert ours["ess_bulk"].max() <= quick.diagnostics.ess_bulk < 4000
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


def test_an_unknown_method_is_refused(frame):
    with pytest.raises(zm.ModelError, match="laplace"):
        zm.Model("y ~ x", frame).fit(method="advi")
