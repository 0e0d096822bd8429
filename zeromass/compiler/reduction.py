"""The likelihood of the whole data as terms, over as few rows as give the same sum.

Zeros and positives have separate expressions, so no row pays for the other's branch. Rows
that agree in all that an expression reads are evaluated once.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from zeromass.compiler.fusion import fuse
from zeromass.compiler.layout import Layout
from zeromass.compiler.levels import by_level
from zeromass.compiler.tables import tabulate
from zeromass.compiler.terms import Column, Kernel, Term, lower
from zeromass.design.periods import Periods
from zeromass.design.recording import hides_small_values, is_at_limit
from zeromass.design.rows import WEIGHT, Rows, number_distinct
from zeromass.families.base import Positives
from zeromass.zeros.likelihood import Likelihood, Quantity

# In sorted data each row waits for the last to add to their level's gradient. Shuffling ends
# that. It stays within runs of levels that fit in the processor's cache.
_SHUFFLED_FROM, _CACHED_LEVELS = 2000, 2048


def build_terms(layout: Layout) -> list[Term]:
    """Return the log-likelihood of the model's rows, with any group process summed out.

    A term that fills slots comes before those that read them.
    """
    rows, likelihood = layout.spec.rows, layout.spec.likelihood
    by_row, positive, capped = likelihood.by_row, rows.y > 0, is_at_limit(rows.data)
    weighted, quick = replace(rows, repeats=rows.repeats * rows.weights), by_row.suited_to(rows.y)
    periods = likelihood.process.periods(rows) if likelihood.process else None
    free = layout.one + 1 + (len(periods) * (2 if periods.steps else 1) if periods else 0)
    fillers, levels, free = by_level(layout, free)
    # A period with a positive is known to be capable, so its rows simply add up. The rows of
    # each other one are summed into a slot, which that period's own term reads.
    summed = periods.all_zero(rows.y)[periods.of_row] if periods else np.zeros(len(rows), bool)
    terms: list[Term | None] = [*fillers]
    for own, among in levels:
        exact = among & positive & ~capped
        collapsed = _collapsed_density(own, weighted, exact)
        terms.append(collapsed or _term(own, quick, "log_of_family", weighted, exact))
        terms.append(_term(own, by_row, "log_of_tail", weighted, among & capped))
        if by_row.mechanisms:
            terms.append(_term(own, by_row, "log_weight", weighted, among & positive))
        if periods:
            zeros, slots = _fold_exposure(by_row, rows), layout.one + 1 + periods.of_row
            terms.append(_term(own, by_row, "log_recorded_zero", zeros, among & summed, slots))
    terms += _of_periods(layout, periods) if periods else ()
    zeros, plain = _fold_exposure(by_row, weighted), ~positive & ~summed
    terms += (_term(own, by_row, "log_recorded_zero", zeros, at & plain) for own, at in levels)
    present = [term for term in terms if term is not None]
    return [fuse(term) for term in tabulate(present, likelihood, free)]


def _of_periods(layout: Layout, periods: Periods) -> Iterator[Term | None]:
    """Yield the forward recursion, a step a term, and then the periods' log-likelihood.

    The slots of the periods' sums are followed by those of their logits after their own rows. A
    positive settles a state, so the recursion starts afresh there and runs only through zeros.
    """
    spec, number = layout.spec, np.arange(len(periods))
    all_zero = periods.all_zero(spec.rows.y)
    rows = replace(spec.rows.take(periods.first_row), repeats=np.ones(len(periods)))
    logits = layout.one + 1 + len(periods) + number
    assert spec.likelihood.process is not None
    gap = spec.likelihood.process.after_gaps(periods)

    def terms(quantity: str, among: np.ndarray, *rest: Any) -> Iterator[Term | None]:
        for own, data in ((~gap, {}), (gap, periods.data)):
            repeats = rows.weights if quantity == "log_likelihood" else rows.repeats
            given = replace(rows, repeats=repeats, data={"all_zero": all_zero * 1.0, **data})
            yield _term(layout, spec.likelihood, f"process.{quantity}", given, among & own, *rest)

    first = {"if_capable": np.where(all_zero, number, all_zero.argmin())}
    previous = np.where(np.roll(all_zero, 1), number - 1, all_zero.argmin())
    later = first | {"previous": len(periods) + previous}
    depth = number - np.maximum.accumulate(number * ((periods.rank == 0) | ~all_zero))
    is_read = np.isin(number, previous[periods.rank > 0])
    for step in range(depth[is_read].max(initial=-1) + 1):
        sums = later if step else first
        yield from terms("logit_after", is_read & (depth == step), logits, sums)
    yield from terms("log_likelihood", periods.rank == 0, None, first)
    yield from terms("log_likelihood", periods.rank > 0, None, later)


def _fold_exposure(likelihood: Likelihood, rows: Rows) -> Rows:
    """Return rows in which a zero over an exposure of t is t zeros, if that is the same."""
    recorded = hides_small_values(rows.data)
    divisible = likelihood.family.divisible and not (likelihood.mechanisms or recorded)
    if not divisible or "log_exposure" not in rows.data:
        return rows
    data = dict(rows.data)
    return replace(rows, repeats=rows.repeats * np.exp(data.pop("log_exposure")), data=data)


def _cells(
    rows: Rows, among: np.ndarray, names: list[str], keys: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the cell of equal inputs of each selected row, and one row from each cell."""
    columns = chain(*map(rows.columns, names), keys)
    cell, first = number_distinct((column[among] for column in columns), among.sum())
    position = np.flatnonzero(among)[first]
    if len(first) >= _SHUFFLED_FROM:
        finest = max(rows.codes.values(), key=np.max, default=np.zeros(len(rows), int))
        order = np.random.default_rng(0).permutation(len(first))
        order = order[np.argsort(finest[position[order]] // _CACHED_LEVELS, kind="stable")]
        cell, position = np.argsort(order)[cell], position[order]
    return cell, position


def _term(
    layout: Layout,
    likelihood: Likelihood,
    quantity: Quantity,
    rows: Rows,
    among: np.ndarray,
    targets: np.ndarray | None = None,
    sums: Mapping[str, np.ndarray] = {},
) -> Term | None:
    """Return a quantity's sum over some rows. ``sums`` are inputs that other terms fill."""
    if not among.any():
        return None
    names = (*rows.parts, *likelihood.constants, *rows.data, *sums)
    read = likelihood.reads(quantity, names)
    scalars = tuple(name for name in read if name in layout.scalars)
    data = tuple(name for name in read if name in rows.data)
    parts = tuple(name for name in read if name in rows.parts and name not in scalars)
    keys = [*sums.values(), *([] if targets is None else [targets])]
    cell, first = _cells(rows, among, [*parts, *data], keys)
    if "y" in data and "resolution" in data:  # Rows with one interval then share its nodes.
        order = np.argsort(rows.y[first], kind="stable")
        cell, first = np.argsort(order)[cell], first[order]
    cells = rows.take(first)
    kernel = lower(likelihood, quantity, names, (*parts, *sums), scalars, data)
    assert kernel.lay_out is not None
    summed = [[Column(layout.one + 1, None, codes[first])] for codes in sums.values()]
    predictors = [*(layout.columns(name, cells) for name in parts), *summed]
    weights, slots = np.bincount(cell, rows.repeats[among]), [layout.scalars[k] for k in scalars]
    filled = None if targets is None else targets[first]
    return Term(kernel, weights, kernel.lay_out(cells.data), predictors, slots, filled)


def _collapsed_density(layout: Layout, rows: Rows, among: np.ndarray) -> Term | None:
    """Return the family's own sum over the positives, where only the mean varies by row."""
    likelihood, slots = layout.spec.likelihood, layout.scalars | layout.values
    shared = ("dispersion", *(parameter.name for parameter in likelihood.extra))
    other_data = set(rows.data) - {"y", "detection_limit", "upper_limit", "time", WEIGHT}
    if other_data or not set(shared) <= set(layout.scalars) or not among.any():
        return None
    cell, first = _cells(rows, among, ["mean"], [])
    total = likelihood.family.total(Positives(rows.y[among], rows.repeats[among], cell))
    if total is None:
        return None
    columns, scalars = layout.columns("mean", rows.take(first)), [slots[name] for name in shared]
    return Term(Kernel(total[0], len(first)), np.ones(len(first)), total[1], [columns], scalars)
