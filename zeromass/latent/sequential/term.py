"""A latent term whose effects are each normal given a few earlier ones."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy import sparse

from zeromass.design.matrices import Basis
from zeromass.design.rows import Rows
from zeromass.latent.base import LatentTerm, Values
from zeromass.latent.components import Component
from zeromass.latent.sequential.conditionals import Conditionals
from zeromass.priors.variables import Variables


class Sequential(LatentTerm):
    """Each row reads one effect, which is the first thing that ``encode`` gives, or -1 for none."""

    reads_columns: ClassVar[bool] = True

    @property
    def parameters(self) -> dict[str, str]:
        """For each axis of its conditionals, its own suffix and the variable that is sampled."""
        raise NotImplementedError

    @property
    def labels(self) -> pd.Index:
        """Those of its effects."""
        raise NotImplementedError

    def conditionals(self) -> Conditionals:
        """Return those of its values, at an sd of 1."""
        raise NotImplementedError

    def along_axes(self, values: Values) -> np.ndarray:
        """Return the draws of its parameters, by (draw, axis). One with none has an idle axis."""
        idle = [np.ones(len(values[self.variable("sd")]))]
        return np.column_stack([values[name] for name in self.parameters.values()] or idle)

    def read(self, rows: Rows) -> np.ndarray:
        """Return the number of each row's effect."""
        return self.columns(rows)[:, 0].astype(np.intp)

    def basis(self, rows: Rows, component: Component) -> Basis | None:
        if not (known := (effect := self.read(rows)) >= 0).any():
            return None
        return Basis(1.0 * known[:, None], (known * effect)[:, None])

    def given_the_rest(self, values: Values) -> tuple[np.ndarray, np.ndarray]:
        """Return each effect's excess over its mean given all the others, and its sd given them."""
        effects = np.ascontiguousarray(values[self.variable("effect")])
        gaps, spreads = self.conditionals().given_the_rest(self.along_axes(values), effects)
        return gaps, spreads * values[self.variable("sd")][:, None]

    def whitening(self, values: Values) -> sparse.csr_array:
        """Return a map from its effects to about standard normals, at its mean parameters."""
        typical = self.along_axes(values).mean(axis=0)
        return self.conditionals().whitening(typical) / values[self.variable("sd")].mean()

    def report(
        self, variables: Variables, sds: Mapping, effects: Mapping, parameters: Mapping[str, Any]
    ) -> None:
        (own,) = self.components
        variables.report(own.variable("sd"), sds[own])
        for suffix, name in self.parameters.items():
            variables.report(own.variable(suffix), parameters[name])
        labels = {own.variable(self.labels.name): self.labels}
        variables.report(own.variable("effect"), effects[own][self.hidden :], **labels)
