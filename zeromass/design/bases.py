"""The functions of a formula that learn from the training data, and keep that in ``_state``."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from formulaic.materializers.types import FactorValues
from formulaic.transforms import TRANSFORMS
from scipy.interpolate import BSpline


def natural_spline(
    x: np.ndarray,
    df: int | None = None,
    knots: Sequence[float] | None = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    *,
    _state: dict[str, Any],
) -> FactorValues:
    """Return the cubic splines that are 0 at the lower bound, and straight beyond both bounds."""
    if not _state:
        lower = x.min() if lower_bound is None else lower_bound
        bounds = lower, x.max() if upper_bound is None else upper_bound
        edges = np.array([bounds[0], *_inner_knots(x, df, knots, bounds), bounds[1]], float)
        if not np.all(np.diff(edges) > 0):
            raise ValueError("Its knots must differ, and lie between the bounds.")
        padded, size = np.pad(edges, 3, mode="edge"), len(edges) + 2
        bends = BSpline(padded, np.eye(size), 3)(edges[[0, -1]], 2)[:, 1:]
        unbent = np.linalg.qr(bends.T, mode="complete")[0][:, 2:]
        _state["curves"] = BSpline(padded, np.pad(unbent, ((1, 0), (0, 0))), 3)
    curves = _state["curves"]
    values = continued_straight(curves, x, curves.t[0], curves.t[-1])
    return FactorValues(dict(enumerate(values.T, 1)))


def _inner_knots(
    x: np.ndarray, df: int | None, knots: Sequence[float] | None, bounds: tuple[float, float]
) -> np.ndarray:
    if (df is None) == (knots is None) or (df is not None and df < 1):
        raise ValueError("Give either df, of 1 or more, or knots.")
    if df is None:
        return np.sort(np.atleast_1d(np.array(knots, float)))
    inside, shares = x[(bounds[0] <= x) & (x <= bounds[1])], np.linspace(0, 1, df + 1)
    edges = np.quantile(inside, shares)
    tied = np.any(np.diff(edges) == 0)  # As in a column of many zeros.
    return (np.quantile(np.unique(inside), shares) if tied else edges)[1:-1]


def continued_straight(curves: Any, x: np.ndarray, lower: float, upper: float) -> np.ndarray:
    """Return SciPy splines at x, along their tangents beyond the bounds."""
    inside = np.clip(x, lower, upper)
    return curves(inside) + (x - inside)[:, None] * curves(inside, 1)


def _cubic_spline(name: str, *arguments: Any, _state: dict[str, Any], **keywords: Any) -> Any:
    """Mark a basis that adds up to 1, so that it gives up a column to an intercept."""
    basis = TRANSFORMS[name](*arguments, _state=_state, **keywords)
    if "spans" not in _state:
        _state["spans"] = np.allclose(sum(basis.values()), 1)
    return FactorValues(basis, spans_intercept=_state["spans"])


def cut(x: np.ndarray, breaks: Any, right: bool = True, *, _state: dict[str, Any]) -> pd.Series:
    """Return each value's band. Those beyond the breaks are bands too, so that no row is lost."""
    if not isinstance(breaks, list) or not breaks or not np.all(np.diff(breaks) > 0):
        raise ValueError("Give its breaks as a rising list, as in cut(age, [25, 40, 60]).")
    # The data's extreme would otherwise have a band to itself.
    is_end = x.min() == breaks[0] if right else x.max() == breaks[-1]
    is_closed = _state.setdefault("is_closed", bool(is_end and len(breaks) > 1))
    band = np.searchsorted(breaks, x, "left" if right else "right")
    band += is_closed * ((x == breaks[0]) if right else -1 * (x == breaks[-1]))
    ends = ["-inf", *(f"{end:.15g}" for end in breaks), "inf"]
    names = [f"({a}, {b}]" if right else f"[{a}, {b})" for a, b in pairwise(ends)]
    names[0], names[-1] = f"({names[0][1:]}", f"{names[-1][:-1]})"
    if is_closed:
        at = 1 if right else -2
        names[at] = f"[{names[at][1:-1]}]"
    return pd.Series(pd.Categorical.from_codes(band, names)).cat.remove_unused_categories()


def learner(name: str) -> Callable[..., Any]:
    """Return the function of this name."""
    if name in ("cr", "cc", "cs"):
        return partial(_cubic_spline, name)
    own: dict[str, Callable[..., Any]] = {"ns": natural_spline, "cut": cut}
    return own.get(name) or TRANSFORMS[name]
