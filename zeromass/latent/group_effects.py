"""Group effects: intercepts and slopes that are normal, and independent between levels."""

from collections.abc import Mapping

import numpy as np
import pytensor.tensor as pt

from zeromass.design.design import Design
from zeromass.design.labels import variable_name
from zeromass.design.matrices import Basis, block_diag, matrix_root
from zeromass.design.parts import Varying
from zeromass.design.rows import Rows
from zeromass.latent.base import LatentTerm, Normals, Values
from zeromass.latent.components import Block, Component
from zeromass.priors.variables import Variables


class GroupEffects(LatentTerm):
    """All that varies by one grouping, in any part.

    As its levels are independent, one can be drawn afresh or integrated out through ``loadings``.
    """

    def __init__(self, design: Design, group: str) -> None:
        self.name, self.labels, self._blocks = group, design.groupings[group].labels, list[Block]()
        self.size = len(self.labels)
        joint: dict[tuple[str, object], list[tuple[list[Component], Varying]]] = {}
        for name, part in design.parts.items():
            for varying in (v for v in part.varying if v.term.group == group):
                term, labels = varying.term, part.varying_labels[group]
                own = [Component(name, group, k, labels.index(k)) for k in varying.encoding.labels]
                if term.correlated:
                    key = term.tie or name, None if term.tie else term
                    joint.setdefault(key, []).append((own, varying))
                else:
                    self._blocks += map(Block.single, own, varying.scaling.max_abs, strict=True)
        for (owner, _), terms in joint.items():
            components = tuple(component for own, _ in terms for component in own)
            to_standard = block_diag(*(varying.scaling.to_standard for _, varying in terms))
            max_abs = np.concatenate([varying.scaling.max_abs for _, varying in terms])
            self._blocks.append(Block(components, to_standard, max_abs, owner))

    @property
    def blocks(self) -> list[Block]:
        return self._blocks

    def column(self, rows: Rows, component: Component) -> np.ndarray:
        """Return what a component's effect multiplies in each row."""
        return rows.parts[component.part].varying[self.name][:, component.column]

    def basis(self, rows: Rows, component: Component) -> Basis | None:
        codes = rows.codes.get(self.name)
        if codes is None or not (known := codes < self.size).any():
            return None
        return Basis((known * self.column(rows, component))[:, None], (known * codes)[:, None])

    def covariance_root(self, values: Values) -> np.ndarray:
        """Return, by draw, the matrix that turns standard normals into one level's effects."""
        components, taken = self.components, dict[str, int]()
        sds = np.transpose([component.draws(values, "sd") for component in components])
        correlation = np.tile(np.eye(len(components)), (len(sds), 1, 1))
        for block in self.blocks:
            name, at = block.correlation_name, components.index(block.components[0])
            for a, b in block.pairs.values():
                value = values[name][:, taken.get(name, 0)]
                correlation[:, at + a, at + b] = correlation[:, at + b, at + a] = value
                taken[name] = taken.get(name, 0) + 1
        return sds[..., None] * matrix_root(correlation)

    def loadings(self, values: Values, rows: Rows) -> dict[str, np.ndarray]:
        """Return how each part moves with a level's standard normals, by (normal, draw, row)."""
        root, loadings = self.covariance_root(values), dict[str, np.ndarray]()
        for k, component in enumerate(self.components):
            own = root[:, k].T[..., None] * self.column(rows, component)
            loadings[component.part] = loadings.get(component.part, 0) + own
        return loadings

    def new_effects(self, values: Values, rows: Rows, normals: Normals) -> dict[str, np.ndarray]:
        codes = rows.codes.get(self.name)
        if codes is None or not (new := codes >= self.size).any():
            return {}
        return self.effects(values, rows, new * normals(codes, len(self.components)))

    def effects(self, values: Values, rows: Rows, z: np.ndarray) -> dict[str, np.ndarray]:
        """Return what standard normals by (normal, draw, row) add to each part."""
        return {part: (own * z).sum(axis=0) for part, own in self.loadings(values, rows).items()}

    def report(
        self, variables: Variables, sds: Mapping, effects: Mapping, parameters: Mapping
    ) -> None:
        level = variable_name(self.name)
        level += "_" * (level in variables.reported)  # A grouping may be called p or shape.
        for part in dict.fromkeys(component.part for component in self.components):
            own = sorted((c for c in self.components if c.part == part), key=lambda c: c.column)
            variable = own[0].variable
            terms = {variable("term"): [component.label for component in own]}
            variables.report(variable("sd"), pt.stack([sds[c] for c in own]), **terms)
            stacked = pt.stack([effects[c] for c in own], axis=1)
            variables.report(variable("effect"), stacked, **{level: self.labels.tolist()}, **terms)
