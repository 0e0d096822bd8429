"""A linear predictor, stated once for the sampler, the PyMC model and prediction."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import reduce
from operator import iadd
from typing import Any

from zeromass.design.matrices import Basis
from zeromass.design.rows import Rows
from zeromass.latent.components import Component
from zeromass.specification.specification import Specification

type Coefficients = str | Component | None
"""Which vector a basis multiplies: a part's coefficients, a component's effects, or else [1]."""


def summands(
    spec: Specification, name: str, rows: Rows, working: bool = False, without: Collection[str] = ()
) -> Iterator[tuple[Coefficients, Basis]]:
    """Yield what adds up to a part's predictor, less the terms in ``without``.

    With ``working``, its coefficients are those of ``Scaling.working_to_raw`` and not the raw ones.
    """
    part, scaling = rows.parts[name], spec.design.parts[name].scaling
    for fixed in scaling.working_bases(part.matrix) if working else [Basis(part.matrix)]:
        yield name, fixed
    for term in (term for term in spec.latent if term.name not in without):
        for component in term.components:
            if component.part == name and (basis := term.basis(rows, component)):
                yield component, basis
    if part.offset is not None:
        yield None, Basis(part.offset[:, None])


def linear_predictor(
    parts: Iterable[tuple[Coefficients, Basis]], vector: Callable[[Coefficients], Any]
) -> Any:
    """Add up ``summands``, with tensors or with arrays by (draw, coefficient)."""
    return reduce(iadd, (basis.times(vector(key)) for key, basis in parts))
