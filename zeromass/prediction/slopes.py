"""Steps over which each row's slope in a column can be measured, or why it has none."""

import numpy as np

from zeromass.design.rows import Rows, blocks, number_distinct
from zeromass.errors import ModelError
from zeromass.inference.posterior import Draws
from zeromass.prediction.counterfactual import ROWS_AT_A_TIME, Counterfactual

_ROUNDS, _SHRINK = 14, 16
_INTERVALS, _PIECES = 60, 32
# Two steps' slopes agree to the first. Rounding error may leave them as far apart as the second.
_AGREED, _TOLERATED = 1e-3, 0.05
_SMALLEST_JUMP = 1e-6


def slope_ends(
    draws: Draws, setter: Counterfactual, x: np.ndarray, fitted: np.ndarray
) -> np.ndarray:
    """Return a value just below and one just above each row's, or refuse if there is no slope."""
    draws, every = draws.thin(2), np.append(x, fitted)
    if np.ptp(x):
        _refuse_jumps(draws, setter, x)
    kind, typical = number_distinct([x, *setter.partners], len(x))
    chunks = (typical[chunk] for chunk in blocks(len(typical), 4, ROWS_AT_A_TIME))
    return np.hstack([_settled(draws, setter, x, rows, every) for rows in chunks])[:, kind]


def _settled(
    draws: Draws, setter: Counterfactual, x: np.ndarray, rows: np.ndarray, every: np.ndarray
) -> np.ndarray:
    """Return the ends for some rows. ``every`` value known sets the steps and their limits."""

    def around(among: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
        # One-sided at the ends of the data, where a spline may stop.
        ends = np.clip(x[among] + [[-step], [step]], every.min(), every.max())
        low, high = np.hsplit(_predictors(draws, setter, np.tile(among, 2), ends.ravel()), 2)
        with np.errstate(invalid="ignore"):
            return ends, (high - low) / (ends[1] - ends[0])

    # No one step suits a skewed column, so each row's shrinks until its slope has settled.
    pending, step = rows, 1e-2 * every.std()
    best, errors = np.empty((2, len(x))), np.full(len(x), np.inf)
    coarse = around(pending, step)[1]
    typical = np.abs(coarse).mean(axis=1, keepdims=True) + np.finfo(float).tiny
    skew = np.log(max(every.std() / np.abs(every[every != 0]).min(), 1)) / np.log(_SHRINK)
    for _ in range(_ROUNDS + int(skew)):
        ends, fine = around(pending, step := step / _SHRINK)
        error = (np.abs(fine - coarse) / (np.abs(fine) + typical)).max(axis=0)
        # The predictors must also move little, since the mean is not linear in them.
        error = np.maximum(error, np.abs(fine).max(axis=0) * (ends[1] - ends[0]))
        better = error < errors[pending]
        best[:, pending[better]], errors[pending[better]] = ends[:, better], error[better]
        unsettled = errors[pending] > np.where(better, _AGREED, _TOLERATED)
        pending, coarse = pending[unsettled], fine[:, unsettled]
        if not len(pending):
            return best[:, rows]
    raise _no_slope(setter.column, f"is infinitely steep at {x[pending[0]]:.6g}")


def _predictors(
    draws: Draws, setter: Counterfactual, among: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """Return all the likelihood's inputs at a few draws, by (input, row)."""
    inputs = draws.inputs(setter.rows(among, values)).values()
    return np.vstack([np.broadcast_to(one, (len(one), len(among))) for one in inputs])


def _rounding(draws: Draws, rows: Rows) -> float:
    """Return a bound on a predictor's rounding error, which is large where raw powers cancel."""
    parts = {f"{name}_coef": own.matrix for name, own in rows.parts.items() if own.matrix.shape[1]}
    sums = (abs(matrix) @ np.abs(draws.values[name]).T for name, matrix in parts.items())
    return 1e-14 * (100 + sum(map(np.max, sums)))


def _refuse_jumps(draws: Draws, setter: Counterfactual, x: np.ndarray) -> None:
    """Narrow down on the largest change in stretches of the data. Only a jump survives that."""
    firsts = np.unique(x, return_index=True)[1]
    knots = firsts[np.unique(np.linspace(0, len(firsts) - 1, _INTERVALS + 1).astype(int))]
    among, high, sizes = knots[:-1].repeat(2), x[knots[1:]].repeat(2), None
    # A jump against the trend lessens a change. So each stretch is searched twice: for the
    # largest change, and for the one that is furthest from the trend.
    low, detrended = x[among], np.arange(len(among)) % 2
    for _ in range(_ROUNDS):
        grid = np.linspace(low, high, _PIECES + 1, axis=1)
        values = _predictors(draws, setter, among.repeat(_PIECES + 1), grid.ravel())
        changes = np.diff(values.reshape(len(values), *grid.shape))
        if sizes is None:
            floor = _rounding(draws, setter.rows(knots, x[knots])) / _SMALLEST_JUMP
            sizes = np.abs(changes).sum(axis=(1, 2), keepdims=True) + floor
        changes = changes / sizes
        trend = np.median(changes, axis=2, keepdims=True) * detrended[:, None]
        piece = np.abs(changes - trend).max(axis=0).argmax(axis=1)
        kept = np.flatnonzero(np.abs(changes).max(axis=(0, 2)) > _SMALLEST_JUMP)
        if not len(kept):
            return
        among, detrended = among[kept], detrended[kept]
        low, high = grid[kept, piece[kept]], grid[kept, piece[kept] + 1]
    place = np.round(low[0], 9 - int(np.log10(np.abs(x).max()))) + 0.0
    raise _no_slope(setter.column, f"jumps at {place:.6g}")


def _no_slope(column: str, reason: str) -> ModelError:
    return ModelError(
        f"As a function of {column!r} the model {reason}, so an average slope would mislead. "
        f"Contrast two values instead, as in effect({column!r}, values=[a, b])."
    )
