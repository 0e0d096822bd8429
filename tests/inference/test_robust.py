import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.optimize import brentq
from scipy.special import softmax

import zeromass as zm
from zeromass.stats import tweedie

QUIET = {"seed": 1, "progress": False}
TWO_PART = {"family": "gamma", "zeros": zm.Hurdle("~ 1")}


def sds(fit, group="robust_posterior", variable="mean_coef"):
    return fit.idata[group][variable].std(["chain", "draw"]).to_numpy()


def standing_out(fit, group):
    ends = fit.idata[group]["mean_g_effect"].quantile([0.025, 0.975], ["chain", "draw"])
    return float((ends.prod("quantile") > 0).mean())


@pytest.fixture(scope="module")
def claims():
    rng = np.random.default_rng(0)
    x, arm = rng.normal(size=6000), rng.choice(["a", "<b>$"], 6000)
    y = rng.lognormal(5 + 0.3 * x, 1.5) * (rng.random(6000) < 0.4)
    return pd.DataFrame({"y": y, "x": x, "arm": arm})


@pytest.fixture(scope="module")
def fits(claims):
    model = zm.Model("y ~ x + arm", claims, **TWO_PART)
    return model.fit(**QUIET), model.fit(robust=False, **QUIET)


def test_heavy_tails_get_the_gamma_regressions_hc3(fits, claims):
    fit, plain = fits
    assert plain.robust is None
    xr.testing.assert_equal(fit.idata["posterior"].dataset, plain.idata["posterior"].dataset)
    rows = claims[claims["y"] > 0]
    design = np.column_stack([np.ones(len(rows)), rows["x"], rows["arm"] == "a"])
    ratio = rows["y"].to_numpy() / np.exp(design @ plain.summary()["mean"].iloc[:3])
    influence = design @ (bread := np.linalg.inv(design.T @ (design * ratio[:, None])))
    influence *= ((ratio - 1) / (1 - ratio * np.vecdot(influence, design)))[:, None]
    claimed = np.sqrt(np.diag(bread) / plain.summary().loc["shape", "mean"])
    assert_allclose(fit.robust.factors.iloc[:3], np.linalg.norm(influence, axis=0) / claimed, 0.06)
    assert_allclose(fit.robust.factors, fit.summary()["sd"] / plain.summary()["sd"])
    assert list(fit.robust.factors.index) == list(fit.summary().index)
    assert fit.robust.factors["mean_coef[x]"] > 1.5
    assert fit.robust.factors["zero_coef[Intercept]"] == pytest.approx(1, abs=0.02)
    wide = fit.idata["robust_posterior"]["mean_coef"].quantile([0.025, 0.975], ["chain", "draw"])
    assert_allclose(fit.summary(0.95).iloc[:3, 2:4].T, wide)


def test_no_estimate_moves_and_every_interval_grows(fits, claims):
    fit, plain = fits
    for name, values in plain.idata["posterior"].items():
        assert_allclose(
            fit.idata["robust_posterior"][name].mean(["chain", "draw"]),
            values.mean(["chain", "draw"]),
        )
    new = claims.head(20).assign(x=np.linspace(-6, 6, 20))
    calls = [
        lambda f, what=what: f.predict(new, what)
        for what in ("mean", "variance", "mean_if_positive")
    ]
    calls += [
        lambda f: f.effect("x").table.drop(index="occurrence", level=1),
        lambda f: f.effect("arm").curve.loc["mean"],
    ]
    for call in calls:
        wide, own = call(fit), call(plain)
        assert_allclose(wide[["mean", "median"]], own[["mean", "median"]], 1e-9)
        assert np.all(wide["upper"] - wide["lower"] > 1.3 * (own["upper"] - own["lower"]))
    draws, table = fit.predict_draws(new), fit.predict(new)
    assert_allclose(draws.mean(["chain", "draw"]), table["mean"])
    assert_allclose(draws.std(["chain", "draw"], ddof=1), table["sd"])
    assert fit.loo().elpd == plain.loo().elpd


def test_new_outcomes_keep_their_mean(fits):
    far = pd.DataFrame({"x": np.full(500, 12.0), "arm": "a"})
    fit, plain = fits
    wanted = plain.predict(far.head(1))["mean"].item()
    assert float(fit.predict_draws(far, "y", 0).mean()) == pytest.approx(wanted, rel=0.01)
    coefficients = fit.idata["robust_posterior"]["mean_coef"].to_numpy() @ [1, 12, 1]
    assert (
        np.exp(coefficients).mean()
        > 1.1 * plain.predict(far.head(1), "mean_if_positive")["mean"].item()
    )


@pytest.mark.slow
def test_every_display_says_so_also_after_loading(fits, claims, tmp_path):
    fits[0].save(tmp_path / "fit.nc")
    fit, words = zm.load(tmp_path / "fit.nc"), "widened, as the rows vary more than the gamma"
    pd.testing.assert_frame_equal(fit.summary(), fits[0].summary())
    assert str(fit.robust) == str(fits[0].robust)
    assert f"{fit.robust.factors.iloc[:3].max():.2f} times" in str(fit.robust)
    tables = [fit, fit.summary().round(2), fit.predict(claims.head()), fit.structural().head()]
    shown = [
        *map(repr, tables),
        *(table._repr_html_() for table in tables),
        repr(fit.effect("arm")),
    ]
    shown += [
        fit.predict_draws(claims.head()).attrs["robust"],
        fit.effect("arm").plot().get_supxlabel(),
    ]
    fit.report(tmp_path / "report.html")
    assert all(words in text for text in [*shown, (tmp_path / "report.html").read_text("utf-8")])
    assert "widened" not in repr(fits[1]) + repr(fits[1].summary())
    assert "robust_posterior" in fit.to_arviz()


def test_units_and_origins_change_nothing(fits, claims):
    other = claims.assign(y=claims["y"] * 1e6, x=claims["x"] / 1000 + 2000)
    fit = zm.Model("y ~ x + arm", other, **TWO_PART).fit(**QUIET)
    assert_allclose(fit.robust.factors.iloc[1:3], fits[0].robust.factors.iloc[1:3], 0.03)


def test_a_users_prior_still_binds(claims):
    priors = {
        "mean_coef[x]": zm.priors.Normal(0.3, 0.002),
        "mean_coef[arm[T.a]]": zm.priors.HalfNormal(1),
    }
    fit = zm.Model("y ~ x + arm", claims, priors=priors, **TWO_PART).fit(**QUIET)
    assert fit.robust.factors["mean_coef[x]"] < 1.05
    assert fit.idata["robust_posterior"]["mean_coef"][..., 2].min() >= 0


def test_a_right_model_is_left_alone_unless_asked(frame):
    model = zm.Model("y ~ x + f", frame)
    assert "robust_posterior" not in model.fit(**QUIET).idata
    robust = model.fit(robust=True, **QUIET).robust
    assert robust.reason == "robust=True asks for it"
    assert robust.factors.between(0.99, 1.25).all()


def test_clusters_give_the_error_of_their_own_means():
    rng, g = np.random.default_rng(0), np.arange(4000) // 20
    y = rng.poisson(5 * rng.gamma(9, 1 / 9, 200)[g])
    fit = zm.Model("y ~ 1", {"y": y, "g": g}, family="poisson").fit(cluster="g", **QUIET)
    means = np.bincount(g, y)
    assert sds(fit) == pytest.approx(means.std() / means.mean() / np.sqrt(200), rel=0.06)
    assert "rows of one 'g' are more alike" in str(fit.robust)


def test_a_missing_random_slope_is_found_within_the_models_groups():
    rng, g = np.random.default_rng(0), np.arange(3000) // 50
    x, slopes = rng.normal(size=3000), rng.normal(0, 0.15, 60)
    y = rng.poisson(np.exp(1 + rng.normal(0, 0.3, 60)[g] + slopes[g] * x))
    data = {"y": y, "x": x, "g": g}
    wrong = zm.Model("y ~ x + (1 | g)", data, family="poisson").fit(**QUIET)
    assert zm.Model("y ~ x + (1 + x || g)", data, family="poisson").fit(**QUIET).robust is None

    def slope_without(group):  # The conditional likelihood's, given each group's total.
        u, counts = (np.delete(values.reshape(60, 50), group, 0) for values in (x, y))
        return brentq(
            lambda b: np.sum(u * (counts - softmax(b * u, 1) * counts.sum(1)[:, None])), -1, 1
        )

    jackknife = np.std([slope_without(group) for group in range(60)]) * np.sqrt(59)
    assert sds(wrong, "posterior")[1] < 0.6 * jackknife
    assert sds(wrong)[1] == pytest.approx(jackknife, rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("groups", [20, 500])
def test_chance_differences_between_groups_are_not_reported(groups):
    rng = np.random.default_rng(0)
    y, g = rng.lognormal(5, 2, 8000) * (rng.random(8000) < 0.5), rng.integers(groups, size=8000)
    fit = zm.Model("y ~ (1 | g)", {"y": y, "g": g}, **TWO_PART).fit(**QUIET)
    assert standing_out(fit, "posterior") > 2 * 0.05
    assert standing_out(fit, "robust_posterior") <= 0.05
    assert fit.robust.inflated == "mean_g_sd"
    table, own = fit.summary(), fit.idata["posterior"].mean()
    assert table.loc["mean_g_sd[Intercept]", "median"] < 0.85 * own["mean_g_sd"]
    assert table.loc["zero_coef[Intercept]", "mean"] == pytest.approx(own["zero_coef"].item())
    total = fit.predict()["mean"].sum()
    fit.idata = fit.idata.drop_nodes("robust_posterior")
    assert total == pytest.approx(fit.predict()["mean"].sum(), rel=0.02)


def test_real_differences_keep_their_estimates_and_are_covered():
    rng = np.random.default_rng(0)
    g, effects = rng.integers(40, size=12_000), rng.normal(0, 1, 40)
    y = rng.lognormal(effects[g], 1.5)
    fit = zm.Model("y ~ (1 | g)", {"y": y, "g": g}, family="gamma").fit(**QUIET)
    assert fit.robust.estimated_again == ()
    new, truth = {"g": range(40)}, np.exp(effects + 1.5**2 / 2)
    wide = fit.predict(new, prob=0.95)
    fit.idata = fit.idata.drop_nodes("robust_posterior")
    own = fit.predict(new, prob=0.95)
    assert_allclose(wide["mean"], own["mean"])
    covered = [
        np.mean((table["lower"] < truth) & (truth < table["upper"])) for table in (own, wide)
    ]
    assert covered[0] < 0.8 < 0.87 < covered[1]


@pytest.mark.parametrize("arguments", [
    {"family": "poisson", "zeros": zm.Inflated("~ x")},
    {"family": "poisson", "zeros": [zm.Hurdle(), zm.GroupState(group="g")]},
    {"family": "negative_binomial", "dispersion": "~ x", "formula": "y ~ s(x)"},
    {"family": "gamma", "zeros": zm.Hurdle(link="poisson"), "exposure": "t"},
    {"family": zm.families.Tweedie(events="n")},
    {"family": "tweedie", "resolution": 1},
])  # fmt: skip
def test_any_model_of_heavy_tails_is_widened_to_the_slopes_true_error(arguments):
    def simulate(seed):
        rng = np.random.default_rng(seed)
        x, g, n = rng.normal(size=2000), np.arange(2000) // 4, rng.poisson(1, 2000)
        n *= (rng.random(500) > 0.2)[g]
        return {
            "y": np.ceil(n * 10 * rng.lognormal(0, 1.3, 2000)),
            "x": x,
            "g": g,
            "n": n,
            "t": 1 + 0 * x,
        }

    fit = zm.Model(data=simulate(0), **{"formula": "y ~ x"} | arguments).fit(robust=True, **QUIET)
    # The mean is flat, so any of these estimates the slope nearly as x'y / sum(y) does.
    slopes = [(data["x"] @ data["y"]) / data["y"].sum() for data in map(simulate, range(300))]
    assert sds(fit, "posterior")[1] < 0.8 * np.std(slopes)
    assert sds(fit)[1] == pytest.approx(np.std(slopes), rel=0.3)
    assert fit.robust.factors.max() < 1.5 or "vary more" in fit.robust.reason


def test_bad_arguments_are_refused_before_sampling(frame):
    model = zm.Model("y ~ x", frame.assign(one=1, gap=frame["g"].where(frame.index != 7)))
    cases = {
        'takes "auto", True or False': {"robust": "yes"},
        "robust=False forbids": {"robust": False, "cluster": "g"},
        "cluster= needs a column 'G'.*Did you mean 'g'": {"cluster": "G"},
        "has one level": {"cluster": "one"},
        "'gap' is missing in row 7": {"cluster": "gap"},
        "takes a column's name": {"cluster": frame["g"]},
    }
    for message, arguments in cases.items():
        with pytest.raises(zm.ZeromassError, match=message):
            model.fit(10**6, **arguments)


def test_an_effect_says_when_the_family_forces_its_split(frame):
    y = tweedie(np.exp(0.5 * frame["x"]), 2, 1.5).rvs(random_state=0)
    fit = zm.Model("y ~ x + f", frame.assign(y=y), dispersion="~ f").fit(**QUIET)
    effect = fit.effect("x")
    assert "not estimated from the data" in repr(effect)
    assert fit.effect("f").note == ""
    assert zm.Model("y ~ x", frame, **TWO_PART).fit(**QUIET).effect("x").note == ""
