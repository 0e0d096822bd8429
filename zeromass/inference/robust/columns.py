"""The parameters that a sandwich is of, as one vector, and the group effects beside them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from zeromass.design.matrices import as_dense, block_diag
from zeromass.design.rows import Rows
from zeromass.inference.posterior import Draws
from zeromass.latent import LatentTerm, Sequential
from zeromass.latent.components import Component
from zeromass.priors.distributions import REAL, WIDTH
from zeromass.priors.resolution import PriorSlot


@dataclass(frozen=True)
class Piece:
    """A posterior variable, the input that it moves, and the map to it from its entries."""

    variable: str
    input: str
    to_raw: np.ndarray
    prior_sds: np.ndarray
    term: LatentTerm | None = None


def _has_independent_effects(term: LatentTerm) -> bool:
    return type(term).correlate is LatentTerm.correlate and not isinstance(term, Sequential)


@dataclass(frozen=True)
class Coefficients:
    """Standardised coefficients, the effects of smooths, and the family's constants."""

    draws: Draws
    inputs: list[str]

    @cached_property
    def pieces(self) -> list[Piece]:
        """Its variables in order. A term with correlated effects stays as drawn."""
        spec, values, pieces = self.draws.spec, self.draws.values, []
        for name in self.inputs:
            if (part := spec.design.parts.get(name)) is None:
                pieces.append(Piece(name, name, np.eye(1), np.full(1, WIDTH)))
                continue
            if part.labels:
                to_raw = part.scaling.working_to_raw @ part.scaling.standard_to_working
                pieces.append(Piece(f"{name}_coef", name, to_raw, np.full(len(to_raw), WIDTH)))
            for term in filter(_has_independent_effects, part.latent):
                sds = np.tile(np.sqrt(np.mean(values[term.variable("sd")] ** 2, axis=0)), term.size)
                pieces.append(Piece(term.variable("effect"), name, np.eye(len(sds)), sds, term))
        return pieces

    @cached_property
    def owner(self) -> np.ndarray:
        """The number of the input that each entry moves."""
        numbers = [self.inputs.index(piece.input) for piece in self.pieces]
        return np.repeat(numbers, [len(piece.to_raw) for piece in self.pieces])

    @cached_property
    def to_raw(self) -> np.ndarray:
        """The map to the reported variables."""
        return block_diag(*(piece.to_raw for piece in self.pieces))

    @cached_property
    def raw(self) -> np.ndarray:
        """Those variables, by (draw, entry)."""
        arrays = (self.draws.values[piece.variable] for piece in self.pieces)
        return np.hstack([values.reshape(len(values), -1) for values in arrays])

    def variables(self, raw: np.ndarray) -> dict[str, np.ndarray]:
        """Cut an array like ``raw`` into the variables."""
        ends = np.cumsum([len(piece.to_raw) for piece in self.pieces])[:-1]
        named = zip((piece.variable for piece in self.pieces), np.split(raw, ends, 1), strict=True)
        return {name: own.reshape(self.draws.values[name].shape) for name, own in named}

    @cached_property
    def _slots(self) -> list[PriorSlot | None]:
        """Each entry's prior. The effects of a smooth have none of their own."""
        spec, slots = self.draws.spec, list[PriorSlot | None]()
        for piece in self.pieces:
            if piece.term:
                slots += [None] * len(piece.to_raw)
            else:
                slots += spec.coefficient_slots(piece.input) or [spec.priors[piece.input]]
        return slots

    @property
    def has_other_prior(self) -> np.ndarray:
        """Which entries have a prior that ``prior_sds`` doesn't describe."""
        constants = self.draws.spec.likelihood.estimated
        return np.array([bool(s and (s.given or s.variable in constants)) for s in self._slots])

    @property
    def bounds(self) -> np.ndarray:
        """The least and the greatest value of each entry. A constant dispersion's is its log."""
        names = {piece.variable for piece in self.pieces}
        own = (slot if slot and slot.variable in names else None for slot in self._slots)
        return np.transpose([slot.prior.within(slot.bounds) if slot else REAL for slot in own])

    def matrix(self, rows: Rows) -> np.ndarray:
        """Return what each entry multiplies, by (row, entry)."""
        columns = []
        for piece in self.pieces:
            if term := piece.term:
                bases = filter(None, (term.basis(rows, own) for own in term.components))
                stacked = np.dstack([basis.times(np.eye(term.size)).T for basis in bases])
                columns.append(stacked.reshape(len(rows), -1))
            elif piece.input in rows.parts:
                columns.append(as_dense(rows.parts[piece.input].matrix @ piece.to_raw))
            else:
                columns.append(np.ones((len(rows), 1)))
        return np.hstack(columns)


@dataclass(frozen=True)
class Effects:
    """The effects of all groupings by grouping, component and level, and of sequential terms."""

    draws: Draws

    @cached_property
    def _terms(self) -> dict[Component, LatentTerm]:
        terms = *self.draws.spec.group_effects.values(), *self.draws.spec.sequential
        return {component: term for term in terms for component in term.components}

    @cached_property
    def spans(self) -> dict[Component, slice]:
        """Each component's place."""
        sizes = {component: term.size for component, term in self._terms.items()}
        ends = np.cumsum([0, *sizes.values()])
        return dict(zip(sizes, map(slice, ends[:-1], ends[1:], strict=True), strict=True))

    def __len__(self) -> int:
        return int(max((span.stop for span in self.spans.values()), default=0))

    def matrix(self, name: str) -> sparse.csr_array:
        """Return what each effect adds to an input, by (row, effect)."""
        rows = self.draws.spec.rows
        matrix = sparse.csr_array((len(rows), len(self)))
        for component in (own for own in self.spans if own.part == name):
            if basis := self._terms[component].basis(rows, component):
                at = np.arange(len(rows)), self.spans[component].start + basis.index[:, 0]
                matrix += sparse.csr_array((basis.values[:, 0], at), matrix.shape)
        return matrix

    @cached_property
    def whitening(self) -> sparse.csr_array:
        """The map from effects to standard normals, at their mean covariance."""
        maps = []
        for term in self.draws.spec.group_effects.values():
            root = term.covariance_root(self.draws.values)
            inverse = np.linalg.inv(np.linalg.cholesky((root @ root.mT).mean(axis=0)))
            maps.append(sparse.kron(inverse, sparse.eye_array(term.size)))
        maps += [term.whitening(self.draws.values) for term in self.draws.spec.sequential]
        return sparse.block_diag(maps, "csr") if maps else sparse.csr_array((0, 0))

    def normals(self, draw: Draws) -> np.ndarray:
        """Return the standard normals behind one draw's group effects."""
        found = [np.zeros(0)]
        for term in draw.spec.group_effects.values():
            effects = [component.draws(draw.values, "effect")[0] for component in term.components]
            found.append(np.linalg.solve(term.covariance_root(draw.values)[0], effects).ravel())
        return np.concatenate(found)
