"""Figures that set a fit against its data."""

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import isotonic_regression
from scipy.special import ndtri
from scipy.stats import binom

from zeromass.plots.style import DATA, FAILED, LINE, MODEL, panels, text

_BAND = 0.89
_TAILS = [(1 - _BAND) / 2, (1 + _BAND) / 2]
_BAND_LABEL = f"Replicates ({_BAND:.0%})"
_MOST_POINTS, _MOST_COUNTS, _PIT_POINTS = 5000, 40, 200


def plot_calibration(prob_zero: np.ndarray, y: np.ndarray, replicates: np.ndarray) -> Figure:
    """Draw the share of zeros against its prediction, each made monotone, as in a CORP diagram."""
    levels, member, sizes = np.unique(prob_zero, return_inverse=True, return_counts=True)
    shown = np.unique(np.linspace(0, len(levels) - 1, 500).astype(int))

    def curve(values: np.ndarray) -> np.ndarray:
        return isotonic_regression(np.bincount(member, values == 0) / sizes, weights=sizes).x[shown]

    lower, upper = np.quantile([curve(one) for one in replicates], _TAILS, axis=0)
    figure, (axes,) = panels(height=4.4)
    axes.axline((levels[0], levels[0]), slope=1, color=LINE, linestyle=":", label="Calibrated")
    if len(levels) <= 20:
        axes.vlines(levels, lower, upper, color=MODEL, linewidth=6, label=_BAND_LABEL)
        axes.plot(levels, curve(y), "o", color=DATA, label="Data")
    else:
        axes.fill_between(levels[shown], lower, upper, color=MODEL, linewidth=0, label=_BAND_LABEL)
        axes.plot(levels[shown], curve(y), color=DATA, label="Data")
    axes.set(xlabel="Predicted probability of a zero", ylabel="Share of zeros")
    axes.legend(frameon=False)
    return figure


def plot_rootogram(y: np.ndarray, replicates: np.ndarray, response: str) -> Figure:
    """Draw how often each count occurs, on a square-root scale."""
    top = int(min(max(np.quantile(y[y > 0], 0.98), 1), 1e12))
    width = -(-top // _MOST_COUNTS)
    edges = np.concatenate([[-0.5], np.arange(0.5, top + width, width), [np.inf]])
    lower, upper = np.quantile([np.histogram(one, edges)[0] for one in replicates], _TAILS, axis=0)
    place = np.arange(len(edges) - 1)
    figure, (axes,) = panels(width=6.5)
    axes.bar(place, upper - lower, 0.7, lower, color=MODEL, label=_BAND_LABEL)
    axes.plot(place, np.histogram(y, edges)[0], "o", color=DATA, ms=4, label="Data", clip_on=False)
    axes.set_yscale("function", functions=(lambda v: np.sqrt(np.maximum(v, 0)), np.square))
    ticks = [*place[:-1][:: -(-len(place) // 8)][: -1 if len(place) > 8 else None], place[-1]]
    axes.set_xticks(ticks, [f"{edges[k] + 0.5:.0f}" + "+" * int(k == place[-1]) for k in ticks])
    axes.set(xlabel=text(response), ylabel="Rows (square-root scale)")
    axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
    axes.legend(frameon=False)
    return figure


def plot_positives(y: np.ndarray, replicates: np.ndarray, response: str) -> Figure:
    """Draw the positives' distribution, and their upper tail on a log scale."""
    positives = y[y > 0]
    grid = np.geomspace(positives.min() / 1.5, positives.max() * 1.5, 300)

    def survival(values: np.ndarray) -> np.ndarray:
        ordered = np.sort(values[values > 0])
        return 1 - np.searchsorted(ordered, grid, side="right") / max(len(ordered), 1)

    band, observed = np.quantile([survival(one) for one in replicates], _TAILS, axis=0), survival(y)
    figure, (body, tail) = panels(2)
    for axes, (lower, upper), line in ((body, 1 - band, 1 - observed), (tail, band, observed)):
        axes.fill_between(grid, lower, upper, color=MODEL, linewidth=0, label=_BAND_LABEL)
        axes.plot(grid, line, color=DATA, label="Data")
        axes.set(xscale="log", xlabel=text(response))
    body.set_ylabel("Share of the positives at or below")
    tail.set(yscale="log", ylabel="Share of the positives above", ylim=(0.7 / len(positives), 1))
    tail.set_xlim(np.median(positives), grid[-1])
    body.legend(frameon=False)
    return figure


def plot_residuals(residuals: np.ndarray, fitted: np.ndarray) -> Figure:
    """Draw quantile residuals against the normal's quantiles, and against the fitted mean."""
    count, order = len(residuals), np.argsort(residuals)
    shown = np.arange(count)
    if count > _MOST_POINTS:  # The extremes are all kept, since they matter most.
        even = np.linspace(0, count - 1, _MOST_POINTS).astype(int)
        shown = np.unique(np.concatenate([shown[:200], even, shown[-200:]]))
    figure, (quantiles, trend) = panels(2)
    dots = {"color": DATA, "ms": 2.5, "alpha": 0.5, "linestyle": "", "marker": "o", "mew": 0}
    quantiles.axline((0, 0), slope=1, color=LINE)
    quantiles.plot(ndtri((shown + 0.5) / count), residuals[order[shown]], **dots)
    quantiles.set(xlabel="Normal quantile", ylabel="Quantile residual")
    trend.plot(fitted[order[shown]], residuals[order[shown]], **dots)
    for level, style in ((-1.96, ":"), (0, "-"), (1.96, ":")):
        trend.axhline(level, color=LINE, linestyle=style)
    trend.set(xlabel="Fitted mean", xscale="log" if fitted.max() > 30 * fitted.min() else "linear")
    return figure


def _uniform_band(count: int, grid: np.ndarray) -> np.ndarray:
    """Return ends that hold 95% of uniform samples' whole ECDFs (Säilynoja and others 2022)."""
    cells = np.diff(grid, prepend=0, append=1)
    below = np.random.default_rng(0).multinomial(count, cells, 1000).cumsum(axis=1)[:, :-1]
    tails = np.minimum(binom.cdf(below, count, grid), binom.sf(below - 1, count, grid))
    level = 1 - 2 * np.quantile(tails.min(axis=1), 0.05)
    return np.array(binom.interval(level, count, grid)) / count


def plot_loo_pit(pit: np.ndarray) -> Figure:
    """Draw the PIT values' distribution function less the uniform's, in a simultaneous band."""
    grid = np.linspace(0, 1, min(len(pit), _PIT_POINTS) + 2)[1:-1]
    lower, upper = _uniform_band(len(pit), grid)
    observed = np.searchsorted(np.sort(pit), grid, side="right") / len(pit)
    figure, (axes,) = panels(width=6)
    label = "95% band for the whole curve"
    axes.fill_between(grid, lower - grid, upper - grid, color=MODEL, linewidth=0, label=label)
    outside = (observed < lower) | (observed > upper)
    axes.plot(grid, observed - grid, color=DATA, label="Data")
    axes.plot(grid, np.where(outside, observed - grid, np.nan), color=FAILED)
    axes.set_xlabel("LOO probability integral transform")
    axes.set_ylabel("Share at or below, less the uniform's")
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure
