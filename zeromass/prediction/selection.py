"""The rows that a prediction is for, with the arguments that name their columns."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from zeromass.design.design import read_repeats, read_weights
from zeromass.design.frames import is_missing, read_labels, read_numbers, require_columns
from zeromass.design.groups import group_columns, group_rows
from zeromass.design.rows import WEIGHT, Rows
from zeromass.errors import DataError, ModelError, check_choice, listing, refuse_rows
from zeromass.prediction.quantities import AS_RECORDED, QUANTITIES
from zeromass.specification.specification import MOST_COPIES, Specification


def frame_to_predict(spec: Specification, new: Any) -> pd.DataFrame:
    """Return the user's rows, or else the model's own."""
    if new is not None:
        return spec.design.new_rows(new)
    spec.require_rows()
    return spec.frame.iloc[spec.design.complete]


@dataclass(frozen=True)
class Selection:
    """A frame, those of its rows that can be predicted, and the positions of the unexposed."""

    spec: Specification
    frame: pd.DataFrame
    rows: Rows
    unexposed: np.ndarray

    @classmethod
    def each(cls, spec: Specification, new: Any) -> Selection:
        """Take each row once."""
        frame = frame_to_predict(spec, new)
        return cls(spec, frame, *spec.design.encode(frame))

    @classmethod
    def counted(cls, spec: Specification, new: Any) -> Selection:
        """Take rows with their repeats, to be summed or averaged. By default, the fitted ones."""
        if new is None:
            return cls(spec, spec.frame, spec.rows, np.zeros(0, int))
        own = cls.each(spec, new)
        if (name := spec.design.roles.repeats) in own.frame:
            repeats = read_repeats(own.column("repeats", name).to_frame(), name)
            own = replace(own, rows=replace(own.rows, repeats=repeats).take(repeats > 0))
        if (name := spec.design.roles.sampling_weights) in own.frame:
            weights = read_weights(own.column("sampling_weights", name).to_frame(), name)
            data = {**own.rows.data, WEIGHT: weights / spec.design.mean_weight}
            own = replace(own, rows=replace(own.rows, data=data).take(weights > 0))
        if len(own.rows) == 0:
            raise DataError("new has no complete row with any exposure. Pass other rows.")
        return own

    def column(self, argument: str, name: Any) -> pd.Series:
        """Return a column's values in the rows, or refuse a missing one."""
        require_columns(self.frame, [name], f"{argument}=")
        values = self.frame[name].iloc[self.rows.position]
        problem = f"{argument}={name!r} is missing"
        refuse_rows(values, is_missing(values), problem, "Fill them in, or drop those rows.")
        return values

    def numbers(self, argument: str, given: Any, unlimited: bool = False) -> pd.Series:
        """Return a number or a column for each row. If ``unlimited``, infinity is allowed."""
        if isinstance(given, Real) and not isinstance(given, bool) and not np.isnan(float(given)):
            values = pd.Series(float(given), self.frame.index[self.rows.position], name=argument)
        elif isinstance(given, str):
            values = self.column(argument, given)
        else:
            shown = repr(given) if np.ndim(given) == 0 else f"a {type(given).__name__}"
            raise ModelError(f"{argument}= takes a number or a column's name, not {shown}.")
        return read_numbers(values.replace(np.inf, 1e300) if unlimited else values)

    def asking(self, what: str, at: Any) -> Selection:
        """Return the rows with what a quantity needs of them, or refuse it."""
        check_choice("what", what, QUANTITIES)
        spec = self.spec
        if what in AS_RECORDED:
            require_columns(self.frame, spec.design.roles.recording_columns, f"what={what!r}")
        if what == "prob_occupied" and spec.likelihood.process is None:
            raise ModelError(
                "Only a model with zeros=zm.GroupState(group=...) says which groups are occupied. "
                'For a row mechanism, use what="prob_structural".'
            )
        if not QUANTITIES[what].takes_at:
            if at is not None:
                takers = listing(name for name, own in QUANTITIES.items() if own.takes_at)
                raise ModelError(f"what={what!r} takes no at=, which is for {takers}.")
            return self
        wanted = "a probability between 0 and 1" if what == "quantile" else "an amount of 0 or more"
        if at is None:
            raise ModelError(f"what={what!r} needs at=, {wanted} or a column of them.")
        values = self.numbers("at", at, unlimited=True)
        outside = (values <= 0) | (values >= 1) if what == "quantile" else values < 0
        if outside.any() and not isinstance(at, str):
            raise ModelError(f"For what={what!r}, at= takes {wanted}, not {at!r}.")
        refuse_rows(values, outside, f"at={at!r} is not {wanted}", "Correct them.")
        data = {**self.rows.data, "at": values.to_numpy()}
        return replace(self, rows=replace(self.rows, data=data))

    def levels(self, by: Any) -> tuple[pd.Index, np.ndarray]:
        """Return the levels of one or several columns, and each row's. None has the one "all"."""
        if by is None:
            return pd.Index(["all"]), np.zeros(len(self.rows), np.intp)
        listed = by if isinstance(by, list | tuple) else [by]
        if not listed or not all(isinstance(name, str) for name in listed):
            raise ModelError("by= takes a column's name, or a list of them.")
        names = dict.fromkeys(own for name in listed for own in group_columns(name, self.frame))
        labels, codes = zip(*map(self._levels_of, names), strict=True)
        if len(names) == 1:
            return labels[0], codes[0]
        found, codes = np.unique(np.transpose(codes), axis=0, return_inverse=True)
        return pd.MultiIndex(labels, found.T, names=list(names)), codes

    def _levels_of(self, name: str) -> tuple[pd.Index, np.ndarray]:
        labels, codes = group_rows(self.column("by", name).to_frame(), "by", name)
        every = self.frame[name]
        if isinstance(every.dtype, pd.CategoricalDtype):
            every = every.cat.categories.to_series()
        every = pd.Series(every.unique())
        offered = read_labels(every[~is_missing(every)]).cat.categories
        if len(empty := offered[~offered.astype(str).isin(labels.astype(str))]):
            raise DataError(
                f"by={name!r} has no complete row with any exposure at {listing(empty, 5)}, so "
                "there is no result for it. Drop its rows, and for a categorical call "
                ".cat.remove_unused_categories()."
            )
        return labels, codes

    def written_out(self) -> Selection:
        """Return each row as often as it is repeated."""
        if (total := self.rows.repeats.sum()) == len(self.rows):
            return self
        if total > MOST_COPIES:
            raise ModelError(
                f"The repeats add up to {total:,.0f} rows, and {MOST_COPIES:,} at most can be "
                "taken one by one, as this needs. Pass fewer rows at a time."
            )
        rows = self.rows.take(np.repeat(np.arange(len(self.rows)), self.rows.repeats.astype(int)))
        return replace(self, rows=replace(rows, repeats=np.ones(len(rows))))
