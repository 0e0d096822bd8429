"""Hand a model's replicates to the checks."""

from typing import Any

import numpy as np

from zeromass.checks.cells import cells_by
from zeromass.checks.result import Check
from zeromass.checks.statistics import Tally
from zeromass.errors import check_probability
from zeromass.regression.description import title
from zeromass.regression.posterior import Draws, row_blocks
from zeromass.regression.sampling import as_seed
from zeromass.regression.scoring import copies

# Replicates are as many as the draws, unless that would simulate more values than this.
_BUDGET = 40_000_000
_FEWEST_REPLICATES = 400


def check_fit(draws: Draws, by: Any, prob: float, seed: Any) -> Check:
    """Simulate the data anew for each draw, and tally the statistics as the blocks pass."""
    check_probability("prob", prob)
    spec, rng = draws.spec, np.random.default_rng([as_seed(seed), 1])
    row = copies(spec)
    groupings = [cells.take(row) for cells in cells_by(spec.frame.iloc[spec.rows.position], by)]
    draws = draws.thin(max(_FEWEST_REPLICATES, _BUDGET // len(row)))
    y = spec.rows.y[row]
    observed, replicated = Tally(groupings, y, 1), Tally(groupings, y, len(draws))
    observed.add(slice(None), y[None])
    for block in row_blocks(len(row), len(draws)):
        replicated.add(block, draws.simulate(spec.rows.take(row[block]), rng))
    return Check(observed.statistics(), replicated.statistics(), prob, title(spec))
