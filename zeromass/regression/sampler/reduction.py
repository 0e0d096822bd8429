"""The likelihood of the whole data as terms, over as few rows as give the same sum.

Zeros and positives have separate expressions, so no row pays for the other's branch. Rows
that agree in all that an expression reads are evaluated once.
"""

import numpy as np
from pytensor.tensor import TensorVariable

from zeromass.design.rows import Rows, number_distinct
from zeromass.families.base import Positives
from zeromass.regression.sampler.engine import Program
from zeromass.regression.sampler.layout import Layout
from zeromass.regression.sampler.terms import Expression, Term, inputs_read, lower
from zeromass.zeros.likelihood import Inputs, Likelihood


def _at_zero(likelihood: Likelihood, inputs: Inputs) -> TensorVariable:
    return likelihood.outcome(inputs).log_prob_zero


def _weight(likelihood: Likelihood, inputs: Inputs) -> TensorVariable:
    return likelihood.outcome(inputs).log_weight


def _density(likelihood: Likelihood, inputs: Inputs) -> TensorVariable:
    return likelihood.family.log_density(inputs["y"], likelihood.outcome(inputs).parameters)


def build_program(layout: Layout) -> Program:
    """Return the sum over rows of ``Outcome.log_likelihood``."""
    rows = layout.spec.rows
    zeros, positives = np.flatnonzero(rows.y == 0), np.flatnonzero(rows.y > 0)
    terms = [_collapsed_density(layout, positives) or _term(layout, _density, positives)]
    if layout.spec.likelihood.mechanisms:
        terms.append(_term(layout, _weight, positives))
    if len(zeros):
        terms.append(_term(layout, _at_zero, zeros))
    return Program(terms, 0)


def _distinct(rows: Rows, among: np.ndarray, names: list[str]) -> tuple[np.ndarray, Rows]:
    """Return each row's cell of equal inputs, and one row from each cell."""
    columns = (column[among] for name in names for column in rows.columns(name))
    cell, first = number_distinct(columns, len(among))
    return cell, rows.take(among[first])


def _term(layout: Layout, expression: Expression, among: np.ndarray) -> Term:
    spec = layout.spec
    names = (*spec.rows.parts, *spec.likelihood.extra_names, *spec.rows.data)
    read = [name for name in names if name in inputs_read(spec.likelihood, expression, names)]
    scalars = tuple(name for name in read if name in layout.scalars)
    data = tuple(name for name in read if name in spec.rows.data)
    predictors = tuple(name for name in read if name not in scalars + data)
    cell, rows = _distinct(spec.rows, among, [*predictors, *data])
    kernel, block, lay_out = lower(spec.likelihood, expression, names, predictors, scalars, data)
    return Term(
        kernel,
        block,
        weights=np.bincount(cell, spec.rows.repeats[among]),
        data=lay_out(rows.data),
        predictors=[layout.columns(name, rows) for name in predictors],
        scalars=[layout.scalars[name] for name in scalars],
    )


def _collapsed_density(layout: Layout, among: np.ndarray) -> Term | None:
    """Return the family's own sum over the positives, where only the mean varies by row."""
    spec, family = layout.spec, layout.spec.likelihood.family
    shared = ("dispersion", *spec.likelihood.extra_names)
    if set(spec.rows.data) != {"y"} or not set(shared) <= set(layout.scalars):
        return None
    cell, rows = _distinct(spec.rows, among, ["mean"])
    total = family.total(Positives(spec.rows.y[among], spec.rows.repeats[among], cell))
    if total is None:
        return None
    kernel, packed = total
    scalars = [layout.scalars[name] for name in shared]
    return Term(
        kernel, len(rows), np.ones(len(rows)), packed, [layout.columns("mean", rows)], scalars
    )
