"""Held-out scores against brute-force integrals, refits and ArviZ."""

from concurrent.futures import ThreadPoolExecutor
from itertools import product

import arviz as az
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import zeromass as zm
from tests.helpers import fit_at
from zeromass.comparison.refits import Refitter, refit_scores
from zeromass.comparison.units import Units

QUIET = {"seed": 1, "progress": False}
Z = np.linspace(-8, 8, 641)
WEIGHTS = special.softmax(-(Z**2) / 2)


@pytest.fixture(scope="module")
def nested():
    y = [0, 0, 0, 0, 9, 0, 0, 0, 0, 0, 3, 41, 0, 1, 0, 0, 2]
    return pd.DataFrame(
        {
            "y": y,
            "site": list("aaaaaabbbbccccdde"),
            "plot": [1, 1, 1, 2, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7, 8],
            "visit": [0, 1, 2] * 5 + [0, 1],
        }
    )


def site_likelihood(site, mechanism):
    """Integrate by brute force a site's effect, with sd 1.5, and a mechanism for its plots."""
    total = np.ones(len(Z))
    for _, plot in site.groupby("plot"):
        y = plot["y"].to_numpy()
        base = stats.poisson.pmf(y, np.exp(-0.5 + 1.5 * Z[:, None]))
        if mechanism == "state":
            total *= 0.5 * (y == 0).all() + 0.5 * base.prod(axis=1)
        else:
            pi = special.expit(2 * Z)[:, None, None]
            total *= WEIGHTS @ (pi * (y == 0) + (1 - pi) * base).prod(axis=2)
    return np.log(WEIGHTS @ total)


@pytest.mark.parametrize(
    ("mechanism", "leave_out"),
    [
        *product(["state"], [None, "plot", "site", "visit"]),
        ("propensity", "site"),
        ("propensity", "plot"),
    ],
)
def test_integrals_match_brute_force(nested, mechanism, leave_out):
    zeros, values = zm.GroupState(group="plot"), {}
    if mechanism == "propensity":
        zeros, values = zm.Inflated("~ (1 | plot)"), {"zero_plot_sd": 2.0}
    model = zm.Model("y ~ (1 | site)", nested, family="poisson", zeros=zeros)
    got = (
        fit_at(model, 100, mean_coef=-0.5, mean_site_sd=1.5, **values)
        .loo(leave_out, max_refits=0)
        .elpd_i
    )
    unit = nested.index if leave_out is None else nested[leave_out]

    def log_likelihood(data):
        return sum(site_likelihood(site, mechanism) for _, site in data.groupby("site"))

    whole = log_likelihood(nested)
    assert_allclose(
        got,
        [whole - log_likelihood(nested[unit != level]) for level in np.unique(unit)],
        atol=0.005,
    )


def test_correlated_slopes_are_integrated_together(nested):
    fit = fit_at(
        zm.Model("y ~ (1 + visit | site)", nested, family="poisson"),
        100,
        mean_site_sd=[1.2, 0.6],
        mean_site_corr=0.5,
    )
    a, b = np.meshgrid(Z, Z, indexing="ij")
    intercept, slope = 1.2 * a, 0.6 * (0.5 * a + np.sqrt(0.75) * b)
    expected = [
        np.log(
            WEIGHTS
            @ np.prod(
                [
                    stats.poisson.pmf(r.y, np.exp(intercept + slope * r.visit))
                    for r in site.itertuples()
                ],
                axis=0,
            )
            @ WEIGHTS
        )
        for _, site in nested.groupby("site")
    ]
    assert_allclose(fit.loo("site", max_refits=0).elpd_i, expected, atol=0.005)


def test_loo_is_arvizs_and_the_large_groups_serve_arviz(frame):
    fit = zm.Model("y ~ x", frame.assign(w=frame["g"] % 2 + 1), repeats="w").fit(**QUIET)
    idata = fit.to_arviz()
    theirs, ours = az.loo(idata, pointwise=True), fit.loo()
    assert_allclose(ours.elpd_i, theirs.elpd_i)
    assert_allclose(
        [ours.elpd, ours.se, ours.p, ours.n_data_points],
        [theirs.elpd, theirs.se, theirs.p, theirs.n_data_points],
    )
    y, x = np.repeat(frame[["y", "x"]].to_numpy(), frame["g"] % 2 + 1, axis=0).T
    at = fit.idata["posterior"].to_dataset().stack(sample=["chain", "draw"])
    (intercept, slope), phi, p = (
        at[name].to_numpy()[..., None] for name in ("mean_coef", "phi", "p")
    )
    mu = np.exp(intercept + slope * x)
    logs = zm.stats.tweedie(mu, phi, p).logpdf(y)
    assert_allclose(idata["log_likelihood"]["y"].to_numpy().reshape(logs.shape), logs)
    # The distribution function varies so little between draws that a tenth of them will do.
    below = zm.stats.tweedie(mu[::10], phi[::10], p[::10]).cdf(y)
    exact = np.average(below, axis=0, weights=np.exp(-logs[::10]))
    pit = az.loo_pit(idata)["y"].to_numpy()
    assert_allclose(pit[y > 0], exact[y > 0], atol=4.5 * np.sqrt(0.25 / 4000))
    assert stats.kstest(pit[y == 0] / exact[y == 0], "uniform").pvalue > 1e-3
    # Each default is a Normal(0, 2.5) on one of these, and that of p is flat.
    unit = np.log(y.mean())
    standard = intercept + slope * x.mean() - unit, slope * x.std(), np.log(phi) - (2 - p) * unit
    log_prior = stats.norm(0, 2.5).logpdf(standard).sum(axis=0).ravel()
    assert np.ptp(idata["log_prior"]["priors"].to_numpy().ravel() - log_prior) < 1e-9
    sensitivity = az.psense_summary(idata, var_names=["mean_coef"]).astype(
        {"prior": float, "likelihood": float}
    )
    assert np.all(sensitivity["prior"] < sensitivity["likelihood"])
    assert az.plot_ppc_tstat(idata).viz["figure"].item().axes
    assert set(fit.idata.children) == {
        "posterior",
        "sample_stats",
        "observed_data",
        "constant_data",
    }


@pytest.mark.parametrize("leave_out", [None, "site_spp", "site"])
def test_scores_match_refits(state_fit, leave_out):
    loo, units = state_fit.loo(leave_out), Units.of(state_fit._spec, leave_out)
    for unit in np.argsort(loo.pareto_k.to_numpy())[-2:]:
        score, problem = refit_scores(state_fit._spec, units, np.array([unit]), seed=5)
        assert not problem
        assert loo.elpd_i[unit] == pytest.approx(score[0], abs=0.2)


def test_untrustworthy_units_are_refitted_or_refused(frame):
    fit = zm.Model("y ~ f", frame).fit(**QUIET)
    with pytest.raises(
        zm.ModelError, match=r"can't be trusted for 3 of 3.*fit.kfold\(leave_out='f'\)"
    ):
        fit.loo("f", max_refits=2)
    with ThreadPoolExecutor(1) as executor:
        loo = fit.loo("f", executor=executor)
    assert loo.refitted == ["a", "b", "c"]
    assert "Refitted" in str(loo)
    # A level that the refit hasn't seen has only its prior, so it is predicted much worse.
    assert np.all(loo.p_loo_i > 1.5)


def with_outlier(value, method="nuts"):
    """Return a fit, and its last row's exact score under the flat prior."""
    y = np.append(np.random.default_rng(0).poisson(3, 200), value)
    flat = {"mean_coef": zm.priors.Normal(0, 1e3)}
    fit = zm.Model("y ~ 1", {"y": y}, family="poisson", priors=flat).fit(method=method, **QUIET)
    return fit, stats.nbinom(y[:-1].sum(), 200 / 201).logpmf(value)


@pytest.mark.parametrize("method", ["nuts", "laplace"])
def test_loo_of_an_extreme_outlier_is_its_exact_predictive_probability(method):
    fit, exact = with_outlier(400, method)
    assert fit.loo().refitted == [200]
    assert fit.loo().elpd_i[200] == pytest.approx(exact, abs=0.05)


def test_a_bridge_to_a_refit_scores_an_outlier():
    fit, exact = with_outlier(110)
    units, refitter = Units.of(fit._spec, None), Refitter(None, "nuts", False)
    scores, sound = refitter.by_bridge(fit._draws, units, np.array([200]), seed=1)
    assert sound
    assert scores[0] == pytest.approx(exact, abs=0.2)


@pytest.mark.parametrize("some", [False, True])
def test_a_pareto_k_that_was_not_estimated_is_missing(frame, some):
    fit = with_outlier(400)[0] if some else fit_at(zm.Model("y ~ 1", frame), 100, p=1.5)
    loo = fit.loo()
    missing = loo.pareto_k.isnull().to_numpy()
    assert missing[-1]
    assert missing.all() != some
    if some:
        theirs = az.loo(fit.to_arviz(), pointwise=True).pareto_k
        assert_allclose(loo.pareto_k[~missing], theirs[~missing])
    assert f"No Pareto k is given for {missing.sum()} of the {len(missing)} units" in repr(loo)
    assert "nan" not in repr(loo)
    assert list(az.compare({"a": loo, "b": loo})["diag_elpd"]) == ["", ""]
    assert az.plot_khat(loo, visuals={"hlines": True}).viz["figure"].item().axes


def test_crossed_effects_within_a_unit_are_not_passed_off_as_integrated(frame):
    data = frame.assign(
        site=frame["g"] % 4, a=frame["g"].astype(str), b=(frame["g"] % 4).astype(str) + frame["f"]
    )
    fit = fit_at(zm.Model("y ~ (1 | a) + (1 | b)", data), 100, p=1.5, mean_a_sd=0.3, mean_b_sd=0.3)
    with pytest.raises(zm.ModelError, match="kfold"):
        fit.loo("site", max_refits=0)


def test_kfold_keeps_groups_whole_and_agrees_with_loo(state_fit):
    kfold, loo = state_fit.kfold(4), state_fit.loo("site_spp")
    assert kfold.elpd_i.sizes == {"site_spp": 161}
    assert np.median(np.abs(kfold.elpd_i - loo.elpd_i)) < 0.15
    assert kfold.elpd == pytest.approx(loo.elpd, abs=15)


def test_compare_gives_arvizs_table(rain_tweedie, rain_hurdle):
    fits = {"tweedie": rain_tweedie, "hurdle": rain_hurdle}
    ours, theirs = (
        zm.compare(fits),
        az.compare({k: fit.loo() for k, fit in fits.items()}, round_to="none"),
    )
    columns = ["elpd", "elpd_diff", "dse", "se", "weight"]
    assert list(ours.index) == ["hurdle", "tweedie"]
    assert_allclose(ours[columns], theirs[columns], atol=1e-3)
    assert "'hurdle' predicts best" in repr(ours)
    axes, gap, error = ours.plot().axes[0], theirs["elpd_diff"], theirs["dse"]
    assert [label.get_text() for label in axes.get_yticklabels()] == ["hurdle", "tweedie"]
    bars = np.array(axes.collections[0].get_segments())[..., 0]
    assert_allclose(bars.T, [gap - 2 * error, gap + 2 * error], atol=1e-3)
    assert "don't decide" in zm.compare({"a": rain_hurdle, "b": rain_hurdle}).verdict


def test_errors_are_clustered_by_group(state_fit, salamanders):
    plain = zm.Model("count ~ spp + mined", salamanders, family="negative_binomial").fit(**QUIET)
    table = zm.compare({"state": state_fit, "plain": plain})
    sums = (
        pd.Series((plain.loo().elpd_i - state_fit.loo().elpd_i).to_numpy())
        .groupby(salamanders["site_spp"])
        .sum()
    )
    assert table.loc["plain", "dse"] == pytest.approx(np.sqrt(161) * sums.std())
    assert "clustered by site_spp" in table.verdict


def test_what_compare_refuses(frame):
    counts = frame.assign(y=frame["y"].round())

    def fit(data, **arguments):
        return fit_at(
            zm.Model("y ~ 1", data, **{"family": "tweedie"} | arguments),
            100,
            **({} if "family" in arguments else {"p": 1.5}),
        )

    base = fit(counts)
    refused = {
        "1000 times": fit(counts.assign(y=1000 * counts["y"])),
        "240 and 239 rows": fit(counts.iloc[1:]),
        "different order": fit(counts.iloc[::-1]),
        "different responses": fit(frame),
        "probability mass": fit(counts, family="poisson"),
        "different units": base.loo("g"),
    }
    for cause, other in refused.items():
        with pytest.raises(zm.ModelError, match=cause):
            zm.compare({"a": base, "b": other})
    table = zm.compare(
        {"rounded": fit(counts, resolution=1), "count": fit(counts, family="poisson")}
    )
    y, law = counts["y"], zm.stats.tweedie(1, 1, 1.5)
    assert table["elpd"].to_dict() == {
        "rounded": pytest.approx(np.log(law.sf(y - 0.5) - law.sf(y + 0.5)).sum()),
        "count": pytest.approx(stats.poisson.logpmf(y, 1).sum()),
    }


def test_a_fit_with_events_is_scored_on_y_alone(frame):
    data = frame.assign(n=np.ceil(frame["y"]))
    fits = [
        fit_at(zm.Model("y ~ 1", data, family=zm.families.Tweedie(events=events)), 100, p=1.5)
        for events in ("n", None)
    ]
    assert_allclose(fits[0].loo().elpd_i, fits[1].loo().elpd_i)
    assert_allclose(fits[0].events()["mean"], data["n"])
