"""One linear predictor: its columns, offsets, group terms and latent terms."""

from collections import Counter
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd

from zeromass.design.encoding import Encoding
from zeromass.design.formula import GroupTerm, RightSide
from zeromass.design.matrices import Matrix
from zeromass.design.offsets import Offset
from zeromass.design.rows import PartRows
from zeromass.design.scaling import Scaling
from zeromass.errors import FormulaError


@dataclass(frozen=True)
class Varying:
    """The columns of one group term."""

    term: GroupTerm
    encoding: Encoding
    scaling: Scaling


@dataclass(frozen=True)
class Part:
    """A right-hand side, frozen on the training data."""

    fixed: Encoding
    scaling: Scaling
    offsets: tuple[Offset, ...]
    varying: tuple[Varying, ...]
    latent: tuple[Any, ...]

    @classmethod
    def learn(
        cls,
        name: str,
        formula: RightSide,
        frame: pd.DataFrame,
        raw: pd.DataFrame,
        weights: np.ndarray,
        legacy: int,
        saved: Part | None = None,
    ) -> tuple[Part, PartRows]:
        """Return the part and its training rows. A ``saved`` one lacks only its scaling.

        The frame has the predictors as formulas read them, and ``raw`` the columns as they came.
        """

        def encoded(number: int, text: str) -> tuple[Encoding, Matrix]:
            if saved is None:
                return Encoding.learn(text, frame, may_be_sparse=not number, legacy=legacy)
            return saved.encodings[number], saved.encodings[number].encode(frame)

        (fixed, matrix), varying = encoded(0, formula.linear), []
        for number, term in enumerate(formula.groups, 1):
            encoding, columns = encoded(number, term.terms)
            if not encoding.labels:
                raise FormulaError(f"{term} has nothing that varies. Write (1 | {term.group}).")
            if not legacy:
                term.check_width(len(encoding.labels))
            scaling = Scaling.learn(encoding, columns, frame, weights)
            varying.append(Varying(term, encoding, scaling))
        scaling = Scaling.learn(fixed, matrix, frame, weights)
        learnt = (Offset.learn(offset, frame, bool(legacy)) for offset in formula.offsets)
        offsets = saved.offsets if saved else tuple(learnt)
        latent: list[Any] = []
        for call, term in zip_longest(formula.calls, saved.latent if saved else ()):
            if term is None:
                term = call.kind.kind_for(call)(call, name, raw if call.columns else frame, weights)
                term.share_with(latent)
            latent.append(term)
        part = cls(fixed, scaling, offsets, tuple(varying), tuple(latent))
        for group, labels in part.varying_labels.items():
            if twice := [label for label, count in Counter(labels).items() if count > 1]:
                raise FormulaError(
                    f"In '{formula}', {twice[0]} varies by {group} twice. A group term has an "
                    f"intercept unless it starts with 0, as in (0 + x | {group})."
                )
        return part, part.encode(frame, raw, matrix)

    @property
    def labels(self) -> list[str]:
        """The names of its coefficients."""
        return self.fixed.labels

    @property
    def varying_labels(self) -> dict[str, list[str]]:
        """The names of the columns that vary by each grouping."""
        labels: dict[str, list[str]] = {}
        for varying in self.varying:
            labels.setdefault(varying.term.group, []).extend(varying.encoding.labels)
        return labels

    @property
    def is_constant(self) -> bool:
        """Whether it is an intercept and nothing else."""
        level = self.labels == ["Intercept"] and bool(self.scaling.intercepts[0])
        return level and not (self.offsets or self.varying or self.latent)

    @property
    def encodings(self) -> list[Encoding]:
        """Those of its fixed columns and of its group terms."""
        return [self.fixed, *(varying.encoding for varying in self.varying)]

    def encode(
        self, frame: pd.DataFrame, raw: pd.DataFrame, matrix: Matrix | None = None
    ) -> PartRows:
        """Return the columns for some rows. ``matrix`` is the fixed ones, if already known."""
        offsets = [offset.vector.encode(frame) for offset in self.offsets]
        fixed, varying = self.fixed.encode(frame) if matrix is None else matrix, {}
        for group in self.varying_labels:
            own = [v.encoding.encode(frame) for v in self.varying if v.term.group == group]
            varying[group] = np.hstack(own)
        latent = {t.name: t.encode(raw if t.reads_columns else frame) for t in self.latent}
        return PartRows(fixed, np.sum(offsets, axis=0) if offsets else None, varying, latent)
