"""All of a model's formulas and columns, checked and frozen on the training data."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from zeromass.design.expressions import Uses, inspect_expression
from zeromass.design.formula import RightSide
from zeromass.design.frames import Column, is_missing, read_numbers, require_columns
from zeromass.design.parts import Part, learn_vector
from zeromass.design.rows import Rows
from zeromass.errors import DataError, ModelError, refuse_rows


@dataclass(frozen=True)
class Roles:
    """What a model reads from a frame."""

    response: str
    formulas: Mapping[str, RightSide]
    exposure: str | None = None
    repeats: str | None = None
    drop_missing: bool = False

    def __post_init__(self) -> None:
        for argument, name in (("exposure", self.exposure), ("repeats", self.repeats)):
            if not isinstance(name, str | None):
                raise ModelError(
                    f"{argument}= takes a column's name, not a {type(name).__name__}. Put the "
                    "values in the data, so that they stay with their rows."
                )

    @property
    def response_name(self) -> str:
        """The response as it is shown."""
        return self.response.strip("`")


@dataclass(frozen=True)
class Design:
    """Turns frames into ``Rows``.

    Attributes
    ----------
    columns
        How each predictor column is read.
    used
        Every column that fitting reads.
    complete
        The positions of the training rows that have all of those.
    """

    roles: Roles
    columns: tuple[Column, ...]
    used: tuple[str, ...]
    complete: np.ndarray
    parts: Mapping[str, Part]

    @classmethod
    def learn(cls, roles: Roles, frame: pd.DataFrame) -> tuple["Design", Rows]:
        """Return the design and the rows that inform the fit."""
        available = set(frame.columns)
        predictors = Uses()
        for formula in roles.formulas.values():
            predictors.update(formula.uses(available))
        plain = roles.response_name in available or "(" not in roles.response
        sources = (
            [roles.response_name]
            if plain
            else inspect_expression(roles.response, available).columns
        )
        sizes = [name for name in (roles.exposure, roles.repeats) if name is not None]
        used = list(dict.fromkeys([*sources, *predictors.columns, *sizes]))
        complete = _complete_rows(frame, used, roles.drop_missing, frame.shape[1] > 1)
        frame = frame.iloc[complete][used]
        if frame.empty:
            raise DataError("The data have no complete rows to fit.")

        numbers = pd.DataFrame({name: read_numbers(frame[name]).array for name in sources})
        numbers.index = frame.index
        y = numbers.iloc[:, 0].to_numpy() if plain else learn_vector(roles.response, numbers)[1]
        y = pd.Series(y + 0.0, index=frame.index)  # Adding turns -0.0 into 0.0.
        name = f"The response {roles.response_name!r}"
        refuse_rows(
            y, y < 0, f"{name} is negative", "These models need y >= 0: correct or drop them."
        )
        exposure, repeats = _exposure(frame, roles.exposure), _repeats(frame, roles.repeats)
        informative = repeats > 0
        if exposure is not None:
            refuse_rows(
                y,
                informative & (exposure == 0) & (y > 0),
                f"{name} is positive at an exposure ({roles.exposure!r}) of 0",
                "Nothing can happen without exposure, so correct or drop them.",
            )
            informative &= exposure > 0
        if not np.any(y[informative] > 0):
            raise DataError(f"{name} is 0 in every row, so there is no amount to model.")

        frame, repeats = frame[informative], repeats[informative]
        columns = tuple(Column.learn(frame[n], n in predictors.factors) for n in predictors.columns)
        clean = _read(columns, frame)
        learnt = {
            key: Part.learn(formula, clean, repeats) for key, formula in roles.formulas.items()
        }
        parts = {key: part for key, (part, _) in learnt.items()}
        design = cls(roles, columns, tuple(used), complete, parts)
        rows = Rows(complete[informative], {key: arrays for key, (_, arrays) in learnt.items()})
        logs = None if exposure is None else np.log(exposure[informative])
        return design, replace(
            rows, log_exposure=logs, y=y.to_numpy()[informative], repeats=repeats
        )

    def encode(self, frame: pd.DataFrame) -> tuple[Rows, np.ndarray]:
        """Return the rows of a frame to predict, and the positions of those with no exposure."""
        needed = [column.name for column in self.columns]
        needed += [] if self.roles.exposure is None else [self.roles.exposure]
        position = _complete_rows(frame, needed, self.roles.drop_missing)
        exposure = _exposure(frame.iloc[position], self.roles.exposure) if len(position) else None
        exposed = np.ones(len(position), bool) if exposure is None else exposure > 0
        if not exposed.any():
            return Rows(position[exposed], {}), position
        clean = _read(self.columns, frame.iloc[position[exposed]])
        parts = {name: part.encode(clean) for name, part in self.parts.items()}
        rows = Rows(
            position[exposed], parts, None if exposure is None else np.log(exposure[exposed])
        )
        return rows, position[~exposed]


def _read(columns: tuple[Column, ...], frame: pd.DataFrame) -> pd.DataFrame:
    arrays = {column.name: column.read(frame[column.name]).array for column in columns}
    return pd.DataFrame(arrays, index=frame.index)


def _complete_rows(
    frame: pd.DataFrame, names: list[str], drop_missing: bool, skip_empty: bool = True
) -> np.ndarray:
    """Return the positions of the rows to use.

    A wholly empty row is a spreadsheet's padding and is skipped, unless the frame has one
    column, where it can't be told from a missing value.
    """
    require_columns(frame, names)
    missing = {name: is_missing(frame[name]) for name in names}
    incomplete = np.any([np.zeros(len(frame), bool), *missing.values()], axis=0)
    if incomplete.any() and not drop_missing:
        suspects = frame[incomplete]
        filled = incomplete.copy()
        if skip_empty:
            filled[incomplete] = ~np.all([is_missing(v) for _, v in suspects.items()], axis=0)
        for name, where in missing.items():
            refuse_rows(
                frame[name],
                where & filled,
                f"Column {name!r} is missing",
                'Fill or drop them, or pass missing="drop" to zm.Model.',
            )
    return np.flatnonzero(~incomplete)


def _exposure(frame: pd.DataFrame, name: str | None) -> np.ndarray | None:
    if name is None:
        return None
    values = read_numbers(frame[name])
    refuse_rows(values, values < 0, f"The exposure {name!r} is negative", "Correct or drop them.")
    return values.to_numpy()


def _repeats(frame: pd.DataFrame, name: str | None) -> np.ndarray:
    if name is None:
        return np.ones(len(frame))
    values = read_numbers(frame[name])
    refuse_rows(
        values,
        (values < 0) | (values % 1 != 0),
        f"repeats={name!r} counts identical rows, but is not a whole number of 0 or more",
        "For time at risk or any other size, use exposure= instead.",
    )
    return values.to_numpy()
