"""Where each row falls in its predictive distribution given the other rows."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from zeromass.comparison.marginal import Marginal
from zeromass.comparison.units import Units
from zeromass.design.recording import is_at_limit
from zeromass.inference.posterior import Draws

_BUDGET, _FEWEST_DRAWS, _MOST_DRAWS = 2_000_000, 100, 1000


def loo_residuals(draws: Draws, seed: int) -> pd.DataFrame:
    """Return each row's randomised LOO probability integral transform, and its normal score."""
    spec, units = draws.spec, Units.of(draws.spec, None)
    plan, same = units.merged_plan(draws)
    draws = draws.thin(int(np.clip(_BUDGET // plan.evaluations, _FEWEST_DRAWS, _MOST_DRAWS)))
    sized = plan.prepared(draws)

    def chances(block: np.ndarray, marginal: Marginal) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        of_y, over_survival = marginal.scores(sized), marginal.scores(sized, instead="survival")
        fitted = marginal.scores(sized, "joint") if spec.design.roles.observed else of_y
        weights = np.exp(fitted.min(axis=0) - fitted)
        # Truncated importance sampling (Ionides 2008): only outliers have heavy weights, and
        # their transform is near 0 or 1 in any case.
        weights = np.minimum(weights, np.sqrt(len(weights)) * weights.mean(axis=0))
        above = np.average(np.exp(of_y - over_survival), axis=0, weights=weights)
        return block, above, np.average(np.exp(np.minimum(of_y, 0)), axis=0, weights=weights)

    above, at = np.empty((2, plan.n_units))
    for block, *found in plan.over_blocks(chances, len(draws)):
        above[block], at[block] = found
    at *= (plan.rows.y == 0) | spec.is_discrete
    capped = is_at_limit(plan.rows.data)
    above, at = above * ~capped, np.where(capped, above, at)
    row, kind = units.reported, same[units.reported]
    within = np.random.default_rng(seed).random(len(row)) * at[kind]
    beyond = np.clip(above[kind] + within, 1e-300, 1 - 1e-16)
    return pd.DataFrame({"pit": 1 - beyond, "residual": -ndtri(beyond)}, index=spec.index[row])
