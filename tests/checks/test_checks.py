from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import zeromass as zm
from tests.helpers import fit_at
from zeromass.stats import tweedie

QUIET = {"seed": 1, "progress": False}


@pytest.fixture(scope="module")
def stateful():
    rng = np.random.default_rng(0)
    g = np.repeat(np.arange(160), 4)
    return pd.DataFrame({"y": rng.poisson(3, 640) * (rng.random(160) > 0.35)[g], "g": g})


def test_observed_statistics_by_hand(state_fit, salamanders):
    y = salamanders["count"]
    positives, zero = y[y > 0], y == 0
    by_group = zero.groupby(salamanders["site_spp"]).sum()
    centred = (zero - zero.mean()).groupby(salamanders["site_spp"])
    expected = {
        "zeros": 387,
        "positive_mean": positives.mean(),
        "positive_variance": positives.var(),
        "positive_q90": np.quantile(positives, 0.9, method="inverted_cdf"),
        "positive_max": 36,
        "all_zero_groups": 58,
        "any_positive_groups": 103,
        "one_positive_groups": (by_group == 3).sum(),
        "groups_with_zeros[2]": (by_group == 2).sum(),
        "zero_covariance": np.mean([np.outer(v, v)[~np.eye(4, dtype=bool)] for _, v in centred]),
        "positive_variance[mined=yes]": positives[salamanders["mined"] == "yes"].var(),
        "zeros[spp:mined=DM:no]": zero[
            (salamanders["spp"] == "DM") & (salamanders["mined"] == "no")
        ].sum(),
        "total": y.sum(),
    }
    check = state_fit.check(
        by=["mined", "Wtemp", "fitted", "spp:mined"], statistics={"total": np.sum}
    )
    assert_allclose(check.table.loc[list(expected), "observed"], list(expected.values()))
    warmth = salamanders["Wtemp"].to_numpy()
    fifth = (5 * (warmth[:, None] >= warmth).sum(axis=1) - 1) // len(warmth)
    by_warmth = check.table.filter(like="zeros[Wtemp=", axis=0)["observed"]
    assert list(by_warmth) == list(zero.groupby(fifth).sum())
    assert "redrawn" in repr(check)
    assert "as fitted" in repr(state_fit.check(conditional=True))
    pd.testing.assert_frame_equal(state_fit.check().table, state_fit.check().table)


def test_replicates_and_tied_p_values_match_the_binomial():
    data = {"y": [0.0, 0.0, 1.0], "w": [5, 3, 12]}
    fit = fit_at(
        zm.Model("y ~ 1", data, family="gamma", zeros=zm.Hurdle(), repeats="w"),
        40_000,
        zero_coef=-1.0,
    )
    law, row = stats.binom(20, stats.logistic.cdf(-1)), fit.check().table.loc["zeros"]
    assert (row["observed"], row["lower"], row["upper"]) == (8, *law.interval(0.89))
    assert row["expected"] == pytest.approx(law.mean(), abs=0.04)
    assert row["p_value"] == pytest.approx(2 * law.sf(7), abs=0.015)


def test_a_row_level_model_of_a_state_matches_the_zeros_and_is_caught(stateful):
    rows = zm.Model("y ~ 1", stateful, family="poisson", zeros=zm.Inflated()).fit(**QUIET)
    assert rows.check().passed
    check = rows.check("g")
    assert {"all_zero_groups", "zero_covariance"} <= set(check.failed)
    assert "zeros" not in check.failed
    assert {"zeros": [zm.Inflated(), zm.GroupState(group="g")]} in check.suggestions
    assert 'zeros=[zm.Inflated(), zm.GroupState(group="g")]' in check.verdict
    state = zm.Model("y ~ 1", stateful, family="poisson", zeros=zm.GroupState(group="g")).fit(
        **QUIET
    )
    assert "does not show" in state.check().verdict
    redrawn, kept = (
        state.check(conditional=c).replicates["all_zero_groups"].std() for c in (False, True)
    )
    assert kept < 0.1 * redrawn
    table = zm.compare({"rows": rows, "state": state})
    assert table.loc["state", "failed_checks"] == ""
    kinds = {name.partition("[")[0] for name in check.failed}
    assert sorted(table.loc["rows", "failed_checks"].split(", ")) == sorted(kinds)


def test_a_missing_term_shows_only_within_cells(rain_tweedie):
    check = rain_tweedie.check(by="wind")
    assert any(name.startswith("positive_mean[wind=") for name in check.failed)
    assert "positive_mean" not in check.failed
    assert "+ wind" in check.verdict
    with pytest.raises(zm.DataError, match="Did you mean 'wind'"):
        rain_tweedie.check(by="wnd")


def test_prior_checks(frame):
    assert (
        zm.Model("y ~ x + (1 | g)", frame, exposure="t").prior_check(by="exposure", seed=0).passed
    )
    absurd = zm.Model("y ~ 1", frame, priors={"mean_coef": zm.priors.Normal(12, 0.1)}).prior_check(
        seed=0
    )
    assert "positive_mean" in absurd.failed
    assert "priors make the data implausible" in absurd.verdict


def test_residuals_spread_the_atom_and_follow_the_cdf():
    y = np.append(np.zeros(3000), 1.0)
    model = zm.Model("y ~ 1", {"y": y}, family="tweedie")
    fit = fit_at(model, mean_coef=np.log(2), dispersion_coef=np.log(2), p=1.5)
    pit = fit.residuals()["pit"].to_numpy()
    assert pit[-1] == pytest.approx(0.460153299)
    assert_allclose(fit.residuals()["residual"], stats.norm.ppf(pit))
    assert stats.kstest(pit[:-1], stats.uniform(0, 0.243116734).cdf).pvalue > 1e-3


def test_residuals_are_uniform_in_small_groups():
    rng = np.random.default_rng(1)
    g = np.repeat(np.arange(700), 3)
    y = rng.poisson(np.exp(1 + rng.normal(size=700))[g]) * (rng.random(700) > 0.3)[g]
    model = zm.Model(
        "y ~ (1 | g)", {"y": y, "g": g}, family="poisson", zeros=zm.GroupState(group="g")
    )
    fit = fit_at(model, mean_coef=1.0, mean_g_sd=1.0, state_coef=stats.logistic.ppf(0.3))
    assert stats.kstest(fit.residuals()["pit"][::3], "uniform").pvalue > 1e-3


@pytest.mark.parametrize(("p", "share"), [(1.2, 0.6), (1.5, 0.1), (1.8, 0.95)])
def test_the_screen_accepts_a_tweedie_and_finds_its_p(p, share):
    row = zm.screen(tweedie.from_zero_fraction(2, share, p).rvs(8000, random_state=0)).table.iloc[0]
    assert row["reconcilable"]
    assert row["p_lower"] < p < row["p_upper"] < row["p_lower"] + 0.2


def test_the_screen_knows_counts_from_amounts_in_whole_units(salamanders):
    assert "look like counts" in zm.screen(salamanders["count"]).verdict
    amounts = tweedie.from_zero_fraction(500, 0.4, 1.3).rvs(2000, random_state=0).round()
    assert "can be reconciled" in zm.screen(amounts).verdict


def test_the_screen_calls_for_two_parts():
    rng = np.random.default_rng(0)
    y = tweedie(10, 0.8, 1.5).rvs(2000, rng) * (rng.random(2000) > 0.2)
    result = zm.screen(y)
    assert not result.reconcilable
    assert "two-part model" in result.verdict
    assert "Covariates can change" in repr(result)
    other = tweedie(2, 2, 1.5).rvs(2000, rng)
    cells = zm.screen(np.append(y, other), by=np.repeat(["a", "b"], 2000))
    assert cells.table["reconcilable"].to_dict() == {"a": False, "b": True}
    spread, gap = cells.plot().axes
    for k, values in enumerate((y, other)):
        positives, share = values[values > 0], np.mean(values == 0)
        curve, _, dot = spread.lines[3 * k : 3 * k + 3]
        assert dot.get_ydata() == pytest.approx(stats.variation(positives, ddof=1))
        log_gap = np.log(positives.mean() / stats.gmean(positives))
        assert gap.lines[3 * k + 2].get_ydata() == pytest.approx(log_gap)
        # Var(Y) / E[Y]^2 is 1 / (rate (2 - p)), and the rate is -log(share).
        square = (1 - share) / (-np.log(share) * (2 - curve.get_xdata())) - share
        assert_allclose(curve.get_ydata(), np.sqrt(square))
    assert "Nothing can be said" in zm.screen([1.0, 2.0, 3.0]).verdict
    with pytest.raises(zm.DataError, match="negative in row 1"):
        zm.screen([1, -1])


def test_labels_from_the_data_stay_text(frame, tmp_path):
    hostile = ["<script>alert(1)</script>", r"$\oops{$", '"><img src=x onerror=alert(1)>']
    data = frame.assign(f=frame["f"].map(dict(zip("abc", hostile, strict=True)))).rename(
        columns={"y": "<b>$y^^$", "g": "<i>$_$"}
    )
    fit = zm.Model("`<b>$y^^$` ~ f + x", data).fit(**QUIET)
    fit.report(tmp_path / "report.html", group="<i>$_$", by="f")
    comparison = zm.compare({hostile[0]: fit, hostile[1]: fit})
    answers = fit.effect("f", scale="ratio"), fit.total(by="f"), fit.evaluate(data, "f")
    figures = (own.plot() for own in (comparison, *answers))
    for figure in (*figures, fit.plot("group_zeros", "<i>$_$")):
        figure.canvas.draw()
    tags, words = [], []

    class Reader(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.append((tag, dict(attributes)))

        def handle_data(self, text):
            words.append(text)

    shown = [
        item._repr_html_() for item in (fit, fit.model, fit.check(by="f"), comparison, *answers)
    ]
    Reader().feed((tmp_path / "report.html").read_text(encoding="utf-8") + "".join(shown))
    assert not {"script", "b", "i", "link"} & {tag for tag, _ in tags}
    assert [attributes["src"][:14] for tag, attributes in tags if tag == "img"] == [
        "data:image/png"
    ] * 7
    assert hostile[0] in "".join(words)
