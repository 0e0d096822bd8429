"""Fitting: agreement with other software, invariance, and what the user is told."""

import os
import pickle
import signal
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import zeromass as zm
from benchmarks.records import agreement, build_model, disagrees, load_records
from zeromass.inference import sampling

RECORDS = load_records(Path(__file__).parents[1] / "reference" / "fits.json")
DATA = {
    "rain": zm.datasets.rainfall,
    "rand": zm.datasets.health_spending,
    "sala": zm.datasets.salamanders,
}
QUIET = {"seed": 1, "progress": False}


def simulated(n=1500, mu=1.0, phi=2.0, p=1.5, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    return pd.DataFrame(
        {"x": x, "y": zm.stats.tweedie(mu * np.exp(0.4 * x), phi, p).rvs(random_state=rng)}
    )


def assert_recovers(fit, truth):
    summary = fit.summary().loc[list(truth)]
    assert np.all(np.abs(summary["mean"] - list(truth.values())) < 3.5 * summary["sd"]), summary


@pytest.mark.parametrize("name", RECORDS)
def test_agreement_with_maximum_likelihood_in_r(name):
    fit = build_model(RECORDS[name], DATA[name[:4]]()).fit(robust=False, **QUIET)
    table = agreement(fit, RECORDS[name])
    assert table["mean"].notna().all()
    assert not disagrees(table).any(), table


def test_a_seed_reproduces_a_fit_and_a_fit_can_be_pickled(frame):
    model = zm.Model("y ~ x + f", frame)
    one, same, other = (
        model.fit(seed=seed, progress=False, cores=cores)
        for seed, cores in ((3, 2), (3, 1), (4, 2))
    )
    assert one.idata.posterior.dataset.equals(same.idata.posterior.dataset)
    assert not one.idata.posterior.dataset.equals(other.idata.posterior.dataset)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(one)).predict(), one.predict())
    assert isinstance(one.idata, xr.DataTree)
    assert set(one.idata.posterior) == {"mean_coef", "dispersion_coef", "phi", "p"}


def test_progress_is_shown_only_if_asked(frame, capfd):
    zm.Model("y ~ x", frame).fit(**QUIET)
    assert capfd.readouterr() == ("", "")
    zm.Model("y ~ x", frame).fit(seed=1)
    assert "Sampling 4 chains" in capfd.readouterr().err


def test_too_few_draws_are_called_untrustworthy(frame):
    with pytest.warns(
        zm.FitWarning, match=r"(?s)Don't trust this fit.*effective sample size.*more draws"
    ):
        fit = zm.Model("y ~ x", frame).fit(draws=30, chains=1, **QUIET)
    assert "Don't trust" in repr(fit)


def test_disagreeing_chains_and_divergences_are_named(state_fit):
    idata = state_fit.idata.copy(deep=True)
    idata.posterior["mean_site_effect"][0, :, 5] += 3
    idata.sample_stats["diverging"][0, :3] = True
    text = str(zm.Fit(state_fit.model, idata).diagnostics)
    assert (
        f"disagree about mean_site_effect[{idata.posterior['site'][5].item()}, Intercept]" in text
    )
    assert "3 draws diverged" in text


def test_divergences_bring_a_retry(frame, monkeypatch, capfd):
    model = zm.Model("y ~ x", frame)
    # A low bar for a divergence makes each fit's first run diverge, whatever the seed.
    first_run = iter([{"max_energy_error": 1.0}] * 2)
    run_nuts = sampling.run_nuts
    monkeypatch.setattr(
        sampling, "run_nuts", lambda *given, **more: run_nuts(*given, **more, **next(first_run, {}))
    )
    with pytest.warns(zm.FitWarning, match="diverged"):
        model.fit(retry=False, method="nuts", **QUIET)
    fit = model.fit(seed=1, method="nuts")
    assert "Sampling again with a smaller step" in capfd.readouterr().err
    assert fit.diagnostics.divergences == 0
    assert "smaller step" in repr(fit)


def test_ctrl_c_keeps_the_draws(frame, request):
    # A shell starts background jobs with Ctrl-C ignored.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    sent = threading.Event()

    def interrupt(chains):
        if not sent.is_set() and chains[0].finished_draws > 1000:
            sent.set()
            os.kill(os.getpid(), signal.SIGINT)

    with pytest.warns(zm.FitWarning, match="interrupted"):
        fit = zm.Model("y ~ x", frame).fit(
            draws=500_000, nuts={"progress_callback": interrupt}, **QUIET
        )
    assert 500 < fit.idata.posterior.sizes["draw"] < 500_000
    assert fit.idata.posterior.attrs["complete"] == 0
    whole = zm.Model("y ~ x", frame).fit(**QUIET).idata.posterior["mean_coef"]
    kept, sample = fit.idata.posterior["mean_coef"], ("chain", "draw")
    # With 250 effective draws, a mean has an error of 0.063 sds, and an sd one of 4.5%.
    assert np.all(
        abs(kept.mean(sample, skipna=False) - whole.mean(sample)) < 0.3 * whole.std(sample)
    )
    assert_allclose(kept.std(sample), whole.std(sample), rtol=0.2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"draws": 0}, "draws must be"),
        ({"target_acept": 0.9}, "Did you mean 'target_accept'"),
        ({"seed": 1.5}, "seed"),
        ({"draws": 10**8}, "GB"),
    ],
)
def test_bad_options(frame, options, message):
    with pytest.raises(zm.ModelError, match=message):
        zm.Model("y ~ x", frame).fit(**options)


@pytest.mark.parametrize(
    ("formula", "arguments", "message"),
    [
        ("y ~ x", {"family": "tweedy"}, "Did you mean 'tweedie'"),
        ("y ~ x", {"zeros": "hurdle"}, "takes a mechanism"),
        ("y ~ x", {"zeros": [zm.Hurdle(), zm.Inflated()]}, "at most one"),
        (
            "y ~ x",
            {"family": "gamma", "zeros": zm.Hurdle(), "exposure": "t"},
            r"link=\"poisson\".*offset",
        ),
        (
            "n ~ x",
            {"family": "poisson", "zeros": zm.Hurdle(link="poisson"), "exposure": "t"},
            "offset",
        ),
        ("n ~ x", {"family": "bernoulli", "exposure": "t"}, "offset"),
        ("n ~ x", {"family": "bernoulli", "zeros": zm.Inflated()}, "not identified"),
        ("n ~ x", {"family": "bernoulli", "zeros": zm.GroupState(group="id")}, "has one row"),
        ("n ~ x", {"family": "poisson", "dispersion": "~ x"}, "no dispersion"),
        ("n ~ x", {"family": "poisson", "resolution": 1}, "for amounts"),
        ("y ~ x", {"zeros": zm.Inflated("~ (1 | id)")}, "has one row"),
        ("y ~ x", {"zeros": zm.GroupState("~ (1 | g)", group="g")}, "has one group"),
        ("y ~ x", {"exposure": np.ones(240)}, "column's name"),
        ("y ~ x", {"detection_limit": -1}, "above 0"),
    ],
)
def test_models_that_mean_nothing_are_refused(frame, formula, arguments, message):
    with pytest.raises(zm.ModelError, match=message):
        zm.Model(formula, frame.assign(n=frame["y"] > 0, id=frame.index), **arguments)


@pytest.mark.parametrize(
    "settings",
    [{"p": 1.05}, {"p": 1.95, "phi": 10.0}, {"phi": 200.0, "n": 3000}, {"n": 20}, {"phi": 0.05}],
    ids=str,
)
def test_hard_data_fit_cleanly(settings):
    data = simulated(**settings)
    fit = zm.Model("y ~ x", data).fit(**QUIET)
    assert_recovers(fit, {"mean_coef[x]": 0.4, "p": settings.get("p", 1.5)})
    # Too wide a posterior would recover anything, so hold it to the observed information.
    summary, design = fit.summary(), np.c_[np.ones(len(data)), data["x"]]
    names = ["mean_coef[Intercept]", "mean_coef[x]"]
    mu, (phi, p) = np.exp(design @ summary.loc[names, "mean"]), summary.loc[["phi", "p"], "mean"]
    weights = ((2 - p) * mu + (p - 1) * data["y"].to_numpy()) * mu ** (1 - p) / phi
    errors = np.sqrt(np.diag(np.linalg.inv(design.T * weights @ design)))
    assert_allclose(summary.loc[names, "sd"], errors, rtol=0.15)


@pytest.mark.parametrize(
    "arguments", [{}, {"family": "gamma", "zeros": zm.Hurdle()}], ids=["tweedie", "hurdle"]
)
def test_a_level_with_only_zeros(frame, arguments):
    fit = zm.Model("y ~ f", frame.assign(y=frame["y"] * (frame["f"] != "c")), **arguments).fit(
        **QUIET
    )
    chance = fit.predict({"f": list("abc")}, "prob_zero")["mean"]
    assert chance[2] > 0.9
    shares = (frame["y"] == 0).groupby(frame["f"]).agg(["mean", "sem"])[:2]
    assert np.all(np.abs(chance[:2].to_numpy() - shares["mean"]) < 2 * shares["sem"])


def test_a_collapse_of_p_stops_the_fit():
    counts = pd.DataFrame({"y": np.random.default_rng(0).poisson(2, 500)})
    with pytest.raises(zm.ModelError, match=r"collapsed.*resolution=1.*negative_binomial"):
        zm.Model("y ~ 1", counts, family="tweedie").fit(**QUIET)
    currency = simulated(mu=3000.0, phi=100.0).round()
    assert_recovers(zm.Model("y ~ 1", currency).fit(**QUIET), {"p": 1.5})


def test_p_against_a_bound_is_reported():
    with pytest.warns(zm.FitWarning, match="p lies against its bound of 1.3"):
        zm.Model("y ~ x", simulated(), priors={"p": zm.priors.Uniform(1.1, 1.3)}).fit(**QUIET)


@pytest.mark.slow
def test_a_structural_probability_that_is_only_its_prior_is_reported():
    with pytest.warns(zm.PriorWarning, match="mostly its prior"):
        zm.Model("y ~ x", simulated(phi=30.0), zeros=zm.Inflated()).fit(**QUIET)
    data = simulated(phi=0.4)
    data.loc[::3, "y"] = 0
    assert not zm.Model("y ~ x", data, zeros=zm.Inflated()).fit(**QUIET).diagnostics.undetermined


def test_a_fixed_p_and_exposure():
    rng = np.random.default_rng(0)
    t = rng.uniform(0.1, 5, 2000)
    y = rng.gamma(rng.poisson(0.8 * t) * 2.0, 50)  # Counts and amounts, with no Tweedie formula.
    truth = zm.stats.tweedie.from_compound(0.8, 2.0, 50)
    fit = zm.Model(
        "y ~ 1", {"y": y, "t": t}, family=zm.families.Tweedie(p=4 / 3), exposure="t"
    ).fit(**QUIET)
    assert "p" not in fit.idata.posterior
    assert_recovers(fit, {"mean_coef[Intercept]": np.log(80), "phi": truth.phi})


def test_a_detection_limit_recovers_p():
    data = simulated(n=12_000, phi=1.04, p=1.6)
    limit = data["y"].quantile(0.33)
    data.loc[data["y"] < limit, "y"] = 0
    assert zm.Model("y ~ x", data).fit(**QUIET).summary().loc["p", "mean"] < 1.25
    fit = zm.Model("y ~ x", data, detection_limit=limit).fit(**QUIET)
    assert_recovers(fit, {"p": 1.6, "phi": 1.04})
    assert fit.summary().loc["p", "sd"] < 0.05
    draws = fit.predict_draws(data.iloc[:20], "y", seed=0).to_numpy()
    assert draws[draws > 0].min() >= limit


@pytest.mark.slow
def test_correlated_effects_across_parts_and_a_smooth():
    rng = np.random.default_rng(0)
    g, x = np.repeat(np.arange(150), 10), rng.uniform(-3, 3, 1500)
    u = rng.multivariate_normal([0, 0], [[0.49, -0.7], [-0.7, 2.25]], 150)[g]
    y = rng.gamma(3, np.exp(np.sin(x) + u[:, 0]) / 3) * (rng.logistic(size=1500) > u[:, 1] - 0.5)
    zeros = zm.Hurdle("~ (1 | id | g)")
    fit = zm.Model(
        "y ~ s(x) + (1 | id | g)", {"y": y, "x": x, "g": g}, family="gamma", zeros=zeros
    ).fit(**QUIET)
    correlation = "id_g_corr[mean:Intercept, zero:Intercept]"
    assert_recovers(
        fit,
        {"mean_g_sd[Intercept]": 0.7, "zero_g_sd[Intercept]": 1.5, correlation: -2 / 3, "shape": 3},
    )
    grid = np.linspace(-2.8, 2.8, 15)
    curve = np.log(fit.predict({"x": grid, "g": 0}, "mean_if_positive")["mean"])
    assert_allclose(curve - curve.mean(), np.sin(grid), atol=0.2)
    assert not any("effect" in name for name in fit.summary().index)


@pytest.mark.slow
def test_many_priors_of_the_users_own(frame):
    given = {
        "mean_coef": zm.priors.Normal(0, 1),
        "mean_coef[x]": zm.priors.Uniform(-0.2, -0.1),
        "mean_coef[t]": zm.priors.HalfNormal(1e-4),
        "mean_coef[f[T.b]]": zm.priors.StudentT(30, 0.5, 1e-3),
        "phi": zm.priors.Normal(2, 1),
        "p": zm.priors.Gamma(100, 70),
        "mean_g_sd[Intercept]": zm.priors.LogNormal(-3, 0.1),
        "mean_g_var[x]": zm.priors.InverseGamma(50, 0.5),
    }
    fit = zm.Model("y ~ x * f + t + (x || g)", frame, priors=given).fit(**QUIET)
    mean = fit.summary()["mean"]
    assert -0.2 < mean["mean_coef[x]"] < -0.1
    names = ["mean_coef[t]", "mean_coef[f[T.b]]", "mean_g_sd[Intercept]", "mean_g_sd[x]"]
    assert_allclose(mean[names], [1e-4 * np.sqrt(2 / np.pi), 0.5, np.exp(-3), 0.1], rtol=0.15)
