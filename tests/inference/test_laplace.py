"""``method="laplace"`` against NUTS and an exact posterior, and its fallback."""

import arviz as az
import numpy as np
import pytest
import xarray as xr
from scipy import special, stats

import zeromass as zm
from tests.helpers import sampler_target
from zeromass.inference import diagnostics, laplace
from zeromass.inference.convergence import convergence
from zeromass.inference.modes import find_modes
from zeromass.inference.proposals import Joint
from zeromass.io.inference_data import with_current_statistics


@pytest.fixture(scope="module")
def uneven():
    """A model of skewed posteriors, whose proposals are often rejected."""
    data = {"y": np.tile([5, 8, 12], 4), "f": np.arange(12)}
    flat = {"mean_coef": zm.priors.Normal(0, 1e3)}
    return zm.Model("y ~ 0 + C(f)", data, family="poisson", priors=flat)


def normal_chains(width, shape):
    """Return chains for N(0, 1) from proposals of this sd, and the proposals' weights."""
    rng = np.random.default_rng(0)
    x = rng.normal(0, width, shape)
    ratios = stats.norm.logpdf(x) - stats.norm.logpdf(x, 0, width)
    return x, laplace.metropolis(ratios, rng), special.softmax(ratios[:, :100].ravel())


def test_arviz_gives_the_errors_of_the_means_that_the_exact_posterior_shows(uneven, monkeypatch):
    monkeypatch.setattr(laplace, "_MOST_THINNING", 2)  # So that the draws stay correlated.
    modes, exact = find_modes(sampler_target(uneven)), stats.loggamma(np.tile([5, 8, 12], 4))
    found = laplace.run_laplace(Joint(modes[0].coordinates), 40, 1000, 1, None, None)
    draws = sampler_target(uneven).report(found.positions)[0][["mean_coef"]]
    runs = [draws.isel(chain=slice(first, first + 2)) for first in range(0, 40, 2)]
    assert found.acceptance < 0.7
    assert np.mean([az.ess(run)["mean_coef"] for run in runs]) < 0.6 * 2000
    errors = [(run.mean(["chain", "draw"]) - exact.mean()) / az.mcse(run) for run in runs]
    # The mean of 240 squared standard normals has an sd of 0.09.
    assert np.mean([error["mean_coef"] ** 2 for error in errors]) == pytest.approx(1, abs=0.3)
    assert az.rhat(draws)["mean_coef"].max() < 1.01


@pytest.mark.parametrize("width", [1.0, 1.5, 4.0])
def test_the_chains_keep_their_target_and_mix_as_the_weights_foretell(width):
    x, states, weights = normal_chains(width, (200, 1000))
    assert stats.kstest(np.take_along_axis(x, states, 1)[:, 50::50].ravel(), "norm").pvalue > 1e-3
    time = 1000 * np.take_along_axis(x, states, 1).mean(axis=1).var()
    # The weights foretell it for a quantity unrelated to them. 200 chains give it to 10%.
    noise = np.take_along_axis(np.random.default_rng(1).normal(size=x.shape), states, 1)
    assert laplace.correlation_time(weights) == pytest.approx(1000 * noise.mean(1).var(), rel=0.3)
    assert time < 1.3 * laplace.correlation_time(weights)
    thinned = 500 * noise[:, ::2].mean(axis=1).var()
    assert laplace.correlation_time(weights, 2) == pytest.approx(thinned, rel=0.3)


def test_a_chain_leaves_an_impossible_start_and_takes_no_impossible_proposal():
    ratios = np.array([[-np.inf, -np.inf, 0, -np.inf, 0]])
    assert laplace.metropolis(ratios, np.random.default_rng(0)).tolist() == [[0, 0, 2, 2, 4]]


@pytest.mark.parametrize(("time", "thinning"), [(1.59, 1), (1.61, 2), (7.9, 5), (50, 5)])
def test_thinned_chains_keep_the_exact_posterior(monkeypatch, time, thinning):
    monkeypatch.setattr(laplace, "correlation_time", lambda weights, steps: time / steps)
    flat = {"mean_coef": zm.priors.Normal(0, 1e3)}
    model = zm.Model("y ~ 1", {"y": [3, 5]}, family="poisson", priors=flat)
    fit = model.fit(seed=1, progress=False, method="laplace")
    assert fit.idata["sample_stats"].attrs["proposals_per_draw"] == thinning
    draws = fit.idata["posterior"]["mean_coef"].to_numpy().ravel()
    distance = stats.kstest(draws, stats.loggamma(8, -np.log(2)).cdf).statistic
    assert len(draws) == 4000
    assert distance < 2 * fit.diagnostics.ess_bulk**-0.5


def test_the_shuffled_repeats_of_an_earlier_version_are_put_together():
    rng = np.random.default_rng(0)
    values = rng.permutation(np.repeat(rng.normal(size=1000), 4)).reshape(4, 1000)
    posterior = xr.Dataset({"a": (("chain", "draw"), values)})
    statistics = xr.Dataset({"logp": -(posterior["a"] ** 2)}, attrs={"importance_ess": 1000.0})
    old = xr.DataTree.from_dict({"posterior": posterior, "sample_stats": statistics})
    new = with_current_statistics(old)
    assert az.ess(old)["a"] > 3000
    assert az.ess(new)["a"].item() == pytest.approx(1000, rel=0.25)
    assert np.array_equal(np.sort(new["posterior"]["a"], None), np.sort(values, None))
    assert np.array_equal(new["sample_stats"]["logp"], -(new["posterior"]["a"] ** 2))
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
    direct = model.fit(500, seed=1, progress=False, method="nuts")
    assert fit.idata["posterior"]["mean_coef"].equals(direct.idata["posterior"]["mean_coef"])


@pytest.mark.parametrize(
    ("row", "value", "kept"),
    [(2, 399, False), (2, 401, True), (0, 1.011, False), (0, 1.009, True), (0, 1.5, False)],
)
def test_it_falls_back_if_its_chains_mix_slowly(monkeypatch, row, value, kept):
    calls = []

    def altered(values):
        calls.append(found := convergence(values))
        calls[0][row, 0] = value
        return found

    monkeypatch.setattr(diagnostics, "convergence", altered)
    model = zm.Model("y ~ 1", {"y": [30, 50]}, family="poisson")
    found = model.fit(seed=1, progress=False, method="laplace").diagnostics
    assert found.ok
    assert (found.pareto_k is not None) == kept
    assert ("its chains mixed slowly" in repr(found)) != kept


def test_by_default_it_takes_proposals_unless_a_setting_of_nuts_is_given(frame):
    model = zm.Model("y ~ x", frame)
    settings = {}, {"cores": 1}, {"target_accept": 0.9}, {"tune": 300}
    found = [model.fit(seed=1, progress=False, **own).diagnostics for own in settings]
    assert [own.method for own in found] == ["laplace", "laplace", "nuts", "nuts"]
    assert found[0].ess_bulk > 2000


@pytest.mark.parametrize("total", [1, 3, 4, 5, 6, 8, 30])
def test_by_default_a_skewed_posterior_is_exact_on_both_sides_of_the_test_of_its_tail(
    total, capsys
):
    flat = {"mean_coef": zm.priors.Normal(0, 1e3)}
    fit = zm.Model("y ~ 1", {"y": [0, total]}, family="poisson", priors=flat).fit(5000, seed=1)
    # Four sds below its mode, the log density has fallen this far.
    fall = total * (np.expm1(-4 / total**0.5) + 4 / total**0.5)
    assert fit.diagnostics.method == ("laplace" if fall > 5 else "nuts")
    assert "trusted" not in capsys.readouterr().err + repr(fit.diagnostics)
    draws, exact = fit.idata["posterior"]["mean_coef"], stats.loggamma(total, -np.log(2))
    error = np.sqrt(0.01 / fit.diagnostics.ess_tail)
    assert abs((draws < exact.ppf(0.01)).mean() - 0.01) < 4 * error


def test_an_unknown_method_is_refused(frame):
    with pytest.raises(zm.ModelError, match="laplace"):
        zm.Model("y ~ x", frame).fit(method="advi")
