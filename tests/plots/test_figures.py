"""What the figures draw, read back from their axes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import zeromass as zm
from tests.helpers import fit_at
from zeromass.plots.fit import plot_loo_pit


def test_the_rootogram_shows_the_counts(state_fit, salamanders):
    (dots,) = state_fit.plot("distribution").axes[0].lines
    last = dots.get_xdata()[-1]  # It stands for that count and all above.
    assert last > 10
    assert list(dots.get_ydata()) == list(np.bincount(salamanders["count"].clip(upper=last)))


@pytest.fixture(scope="module")
def known():
    """Counts in groups of three with rates of 1 and 2, and a fit that knows those rates."""
    rate = np.repeat([1.0, 2.0], 300)
    data = pd.DataFrame({"y": np.random.default_rng(0).poisson(rate)})
    data = data.assign(f=np.repeat(["a", "b"], 300), g=data.index // 3)
    return data, fit_at(zm.Model("y ~ f", data, family="poisson"), 400, mean_coef=[0, np.log(2)])


def assert_binomial_band(lower, upper, size, chance):
    """From 400 replicates, each end has an error of a tenth of an sd, and is a whole number."""
    law = stats.binom(size, chance)
    assert np.all(np.abs(np.subtract([lower, upper], law.interval(0.89))) <= 0.45 * law.std() + 1)


def test_the_calibration_plot_shows_the_shares_of_zeros(known):
    data, fit = known
    axes, chance = fit.plot("calibration").axes[0], np.exp([-2.0, -1.0])
    shares = (data["y"] == 0).groupby(data["f"]).mean()[["b", "a"]]
    assert_allclose(axes.lines[-1].get_data(), [chance, shares])
    assert_binomial_band(*300 * np.array(axes.collections[0].get_segments())[..., 1].T, 300, chance)


def test_the_rootograms_bars_are_those_of_the_family(known):
    fit = fit_at(zm.Model("y ~ 1", known[0], family="poisson"), 400, mean_coef=np.log(1.5))
    bars = np.array([bar.get_bbox().intervaly for bar in fit.plot().axes[0].patches])
    chance = -np.diff([*stats.poisson.sf(np.arange(len(bars)) - 1, 1.5), 0])
    assert_binomial_band(*bars.T, 600, chance)


def test_the_residual_plots_show_each_rows_place_in_its_distribution():
    x = np.linspace(-1, 1, 60)
    y = np.random.default_rng(0).exponential(np.exp(x))
    fit = fit_at(zm.Model("y ~ x", {"y": y, "x": x}, family="gamma"), 100, mean_coef=[0, 1])
    pit = stats.expon.cdf(y, scale=np.exp(x))
    scores, order = stats.norm.ppf(np.sort(pit)), np.argsort(pit)
    quantiles, trend = fit.plot("residuals").axes
    normal = stats.norm.ppf((np.arange(60) + 0.5) / 60)
    assert_allclose(quantiles.lines[-1].get_data(), [normal, scores])
    assert_allclose(trend.lines[0].get_data(), [np.exp(x[order]), scores])
    grid, excess = fit.plot("loo_pit").axes[0].lines[0].get_data()
    assert_allclose(excess, stats.ecdf(pit).cdf.evaluate(grid) - grid, atol=1e-12)


@pytest.mark.parametrize("count", [60, 3000])
def test_the_band_of_the_transform_holds_95_percent_of_uniform_samples(count):
    samples = np.sort(np.random.default_rng(1).random((2000, count)))
    (band,) = plot_loo_pit(samples[0]).axes[0].collections
    ends = pd.DataFrame(band.get_paths()[0].vertices).groupby(0)[1].agg(["min", "max"])
    grid = ends.index.to_numpy()
    excess = np.array([np.searchsorted(own, grid) for own in samples]) / count - grid
    inside = (ends["min"].to_numpy() <= excess) & (excess <= ends["max"].to_numpy())
    assert inside.all(axis=1).mean() == pytest.approx(0.95, abs=0.025)


def test_the_plot_of_the_positives_leaves_out_the_zeros(frame):
    body, tail = fit_at(zm.Model("y ~ 1", frame), 100, p=1.5).plot().axes
    observed = stats.ecdf(frame["y"][frame["y"] > 0])
    for axes, function in ((body, observed.cdf), (tail, observed.sf)):
        grid, share = axes.lines[0].get_data()
        assert_allclose(share, function.evaluate(grid), atol=1e-12)


def test_the_panel_and_the_groups_zeros_show_the_data(known):
    data, fit = known
    zero, panel = data["y"] == 0, fit.check(by="f").plot().axes
    assert panel[0].get_title().startswith("Number of zeros")
    assert panel[0].lines[0].get_xdata()[0] == zero.sum()
    (cells,) = (axes for axes in panel if axes.get_xlabel() == "Number of zeros")
    bars, dots = cells.collections
    assert list(dots.get_offsets()[:, 0]) == list(zero.groupby(data["f"]).sum())
    assert_binomial_band(*np.array(bars.get_segments())[..., 0].T, 300, np.exp([-1.0, -2.0]))
    (dots,) = fit.plot("group_zeros", "g").axes[0].collections
    in_group = zero.groupby(data["g"]).sum()
    assert list(dots.get_offsets()[:, 1]) == list(np.bincount(in_group, minlength=4))
