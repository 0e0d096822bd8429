"""Units that hold most of what the data know of some coefficient, such as a level's."""

import numpy as np
import pandas as pd
from scipy import linalg

from zeromass.comparison.plan import Plan
from zeromass.design.rows import blocks
from zeromass.specification.specification import Specification

_MOST_LEVERAGE = 0.7
# A level may have no row that informs it. This is a negligible fraction of one.
_RIDGE = 1e-4


def high_leverage(spec: Specification, plan: Plan) -> np.ndarray:
    """Say which units have a high leverage.

    Their importance weights have a tail with k near their leverage, which the k that is
    estimated from the draws can miss.
    """
    rows, likelihood = plan.rows, spec.likelihood
    inputs = (*rows.parts, *likelihood.constants, *rows.data)
    learnt_from_zeros = likelihood.reads("log_recorded_zero", inputs)
    found, alone = np.zeros(plan.n_units, bool), np.bincount(plan.unit) == 1
    for name, part in spec.design.parts.items():
        informs = (rows.y > 0) | (name in learnt_from_zeros)
        matrix, share = rows.parts[name].matrix, np.sqrt(plan.removed * informs)[:, None]
        information = part.scaling.working_gram(matrix, rows.repeats * informs)
        factor = linalg.cholesky(information + _RIDGE * np.eye(len(information)), lower=True)
        root = linalg.solve_triangular(factor, part.scaling.working_to_raw.T, lower=True).T.copy()
        leverages = [
            np.square(matrix[block] @ root * share[block]).sum(axis=1)
            for block in blocks(*matrix.shape)
        ]
        high = np.bincount(plan.unit, np.concatenate(leverages)) > _MOST_LEVERAGE
        found |= high & alone
        # The sum over several rows only bounds their leverage in any one direction.
        unsure = np.flatnonzero((high & ~found)[plan.unit])
        for unit, own in pd.Index(unsure).groupby(plan.unit[unsure]).items():
            found[unit] = np.linalg.norm(matrix[own] @ root * share[own], 2) ** 2 > _MOST_LEVERAGE
    return found
