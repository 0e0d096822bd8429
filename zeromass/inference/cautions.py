"""Ways in which soundly sampled estimates can still be misread."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from zeromass.design.recording import hides_small_values
from zeromass.errors import in_words
from zeromass.inference.posterior import Draws
from zeromass.specification.specification import Specification

# A limit leaves an edge: this many positives lie within a factor of 2 of the smallest.
_FEWEST_AT_EDGE = 5
_GAP_BY_CHANCE = 1e-3
_MOST_ROWS = 2000


def cautions(spec: Specification, posterior: xr.Dataset) -> Iterator[str]:
    """Yield a sentence for each."""
    yield from _empty_cells(spec)
    if len(spec.frame):  # It names a value of y, which a refit and a fit without rows must not.
        yield from _unstated_limit(spec, posterior)


def _empty_cells(spec: Specification) -> Iterator[str]:
    found = (cells for part in spec.design.parts.values() for cells in part.fixed.cells)
    for factors in dict.fromkeys(in_words([f.label for f in own.factors]) for own in found):
        yield (
            f"Some combinations of {factors} have no rows, so their interaction lacks some "
            "columns, and the coefficients may not be the contrasts that their labels suggest. "
            "Read differences between cells from predict."
        )


def log_chance_of_gap(draws: Draws) -> float:
    """Return the log probability that no positive row is below the smallest, at one draw."""
    rows = draws.spec.rows
    positive = np.flatnonzero(rows.y > 0)
    count, smallest = rows.repeats[positive].sum(), rows.y[positive].min()
    if len(positive) > _MOST_ROWS:
        positive = np.random.default_rng(0).choice(positive, _MOST_ROWS, replace=False)
    inputs = draws.inputs(rows.take(positive)) | {"y": np.full((1, len(positive)), smallest)}
    by_row = draws.spec.likelihood.by_row
    above = draws.evaluate("log_survival", inputs, by_row)
    above = above - draws.evaluate("log_recorded_positive", inputs, by_row)
    return float(count * np.average(above[0], weights=rows.repeats[positive]))


def _unstated_limit(spec: Specification, posterior: xr.Dataset) -> Iterator[str]:
    rows, roles = spec.rows, spec.design.roles
    if (
        spec.is_discrete
        or hides_small_values(roles.recording)
        or roles.observed
        or rows.y.min() > 0
    ):
        return
    smallest = rows.y[rows.y > 0].min(initial=np.inf)
    if rows.repeats @ ((rows.y > 0) & (rows.y <= 2 * smallest)) < _FEWEST_AT_EDGE:
        return
    if (logp := log_chance_of_gap(Draws.of(spec, posterior).mean())) < np.log(_GAP_BY_CHANCE):
        yield (
            f"No positive is below {smallest:.4g}, where the model expects about {-logp:,.0f}. If "
            f"smaller values were recorded as 0, pass detection_limit={float(smallest)!r}, or "
            "resolution= if all were rounded. Without that, the family's shape is biased."
        )
