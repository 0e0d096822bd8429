"""Take the rows level by level, where a parameter with a formula has only a few values.

Within a level it is one number, so that the rows can share the work that depends on it alone.
"""

from copy import copy
from dataclasses import dataclass
from itertools import chain

import numpy as np
from pytensor.tensor import TensorVariable

from zeromass.compiler.layout import Layout
from zeromass.compiler.tables import filling
from zeromass.compiler.terms import Term
from zeromass.design.rows import number_distinct
from zeromass.families import Parameter
from zeromass.zeros.likelihood import Inputs, Likelihood

_MOST_LEVELS = 32


@dataclass(frozen=True)
class _Value:
    parameter: Parameter

    def __call__(self, likelihood: Likelihood, inputs: Inputs) -> TensorVariable:
        return self.parameter.inverse_link(inputs["predictor"]) + 0.0


def by_level(layout: Layout, free: int) -> tuple[list[Term], list[tuple[Layout, np.ndarray]], int]:
    """Return terms that fill slots from ``free``, each level's layout and rows, and a free slot."""
    rows, likelihood = layout.spec.rows, layout.spec.likelihood
    varying = [parameter for parameter in likelihood.extra if parameter.formula]
    own = [parameter.name for parameter in varying]
    for names in (list(dict.fromkeys([*own, *rows.parts.keys() & {"dispersion"}])), own):
        columns = chain(*map(rows.columns, names)) if varying else ()
        level, first = number_distinct(columns, len(rows))
        if varying and len(first) <= _MOST_LEVELS:
            break
    else:
        return [], [(layout, np.ones(len(rows), bool))], free
    count = len(names) + len(varying)
    slots, some = free + np.arange(count * len(first)).reshape(count, -1), rows.take(first)
    terms = [filling(likelihood, layout.columns(n, some), slots[k]) for k, n in enumerate(names)]
    for at, parameter in zip(slots[len(names) :], varying, strict=True):
        terms += [filling(likelihood, layout.columns(parameter.name, some), at, _Value(parameter))]
    levels = []
    for number, at in enumerate(slots.T.tolist()):
        within = copy(layout)
        within.scalars = layout.scalars | dict(zip(names, at, strict=False))
        within.values = dict(zip(own, at[len(names) :], strict=True))
        levels.append((within, level == number))
    return terms, levels, free + slots.size
