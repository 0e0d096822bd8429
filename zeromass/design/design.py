"""All of a model's formulas and columns, checked and frozen on the training data."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from zeromass.design.cells import EmptyCellError
from zeromass.design.clock import Clock
from zeromass.design.evaluation import Vector
from zeromass.design.expressions import Expression, Uses
from zeromass.design.format_1 import count_orders
from zeromass.design.formula import RightSide, refuse_bare_powers, refuse_namesakes
from zeromass.design.frames import Column, complete_rows, read_numbers, require_columns
from zeromass.design.groups import Grouping, group_columns, lies_within
from zeromass.design.new_rows import Kind, as_new_rows
from zeromass.design.parts import Part
from zeromass.design.periods import Periods
from zeromass.design.recording import Recording, recording_data, with_largest_at_limit
from zeromass.design.rows import WEIGHT, Rows
from zeromass.errors import DataError, ModelError, refuse_rows


@dataclass(frozen=True)
class Roles:
    """What a model reads from a frame.

    Attributes
    ----------
    observed
        Further outcomes that the family reads, such as claim counts: its input's name and
        the column.
    state_group, state_time, state_parts
        The columns that tell which rows share a zero state, and the parts that are the state's.
    whole_steps
        Whether the state's times must be whole steps apart.
    largest
        The value that the family only approaches.
    legacy
        Whether the model was first saved in format 1, and so keeps the meaning that it had then.
        A number above 1 picks another of ``Design.readings``.
    """

    response: str
    formulas: Mapping[str, RightSide]
    exposure: str | None = None
    repeats: str | None = None
    observed: Mapping[str, str] = field(default_factory=dict)
    drop_missing: bool = False
    recording: Recording = field(default_factory=dict)
    legacy: bool = False
    state_group: str | None = None
    state_time: str | None = None
    state_parts: tuple[str, ...] = ()
    whole_steps: bool = False
    trials: str | float | None = None
    sampling_weights: str | None = None
    largest: float = np.inf

    def __post_init__(self) -> None:
        named = {"exposure": self.exposure, "repeats": self.repeats, "time": self.state_time}
        named["sampling_weights"] = self.sampling_weights
        for argument, name in (named | dict(self.observed)).items():
            if not isinstance(name, str | None):
                raise ModelError(
                    f"{argument}= takes a column's name, not a {type(name).__name__}. Put the "
                    "values in the data, so that they stay with their rows."
                )

    @property
    def recording_columns(self) -> list[str]:
        """The columns that hold a limit or a resolution."""
        return [source for source in self.recording.values() if isinstance(source, str)]

    @property
    def size_columns(self) -> list[str]:
        """Those of the exposure and the trials, without which nothing can be predicted."""
        return [name for name in (self.exposure, self.trials) if isinstance(name, str)]

    @property
    def plain_columns(self) -> list[str]:
        """The columns that latent terms read as they are."""
        return [name for formula in self.formulas.values() for name in formula.plain_columns]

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
    clock
        What turns a state's times into the input ``time``.
    kinds
        What the columns that new rows need held.
    response
        Its expression, unless it is a column.
    mean_weight
        That of the fitted rows' sampling weights.
    """

    roles: Roles
    columns: tuple[Column, ...]
    used: tuple[str, ...]
    complete: np.ndarray
    parts: Mapping[str, Part]
    groupings: Mapping[str, Grouping]
    clock: Clock | None
    kinds: Mapping[str, Kind]
    response: Vector | None
    mean_weight: float = 1.0

    @property
    def data_names(self) -> tuple[str, ...]:
        """The names in the fitted rows' ``data``."""
        roles = self.roles
        others = {"time": roles.state_time, "log_exposure": roles.exposure}
        others |= {"trials": "trials" if roles.trials else None, WEIGHT: roles.sampling_weights}
        return "y", *roles.recording, *(name for name in others if others[name]), *roles.observed

    def cautions(self, rows: Rows) -> list[str]:
        """Return a sentence for each term that is valid, but is unlikely to be what was meant."""
        offsets = ((name, offset) for name, part in self.parts.items() for offset in part.offsets)
        found = (offset.caution(rows, name == "mean") for name, offset in offsets)
        return list(dict.fromkeys(filter(None, found)))

    @property
    def readings(self) -> int:
        """How many meanings format 1 could have given these formulas. It is nearly always 1."""
        names = [column.name for column in self.columns]
        encodings = (encoding for part in self.parts.values() for encoding in part.encodings)
        return max(count_orders(encoding.expressions, names) for encoding in encodings)

    @classmethod
    def learn(
        cls, roles: Roles, frame: pd.DataFrame, saved: Design | None = None
    ) -> tuple[Design, Rows]:
        """Return the design and the rows that inform the fit, coded as any ``saved`` one has it."""
        available, predictors = set(frame.columns), Uses()
        for formula in roles.formulas.values():
            predictors.update(formula.uses(available, roles.legacy))
        if not roles.legacy:
            for formula in roles.formulas.values():
                refuse_bare_powers(formula)
            refuse_namesakes(roles.formulas.values())
        groups = {t.group: t.columns for formula in roles.formulas.values() for t in formula.groups}
        if roles.state_group is not None:
            groups[roles.state_group] = group_columns(roles.state_group, frame)
        sources = _response_columns(roles, available)
        others = [
            *roles.size_columns,
            roles.repeats,
            roles.sampling_weights,
            *roles.observed.values(),
        ]
        others += [*sum(groups.values(), ()), roles.state_time, *roles.recording_columns]
        others += roles.plain_columns
        used = list(dict.fromkeys([*sources, *predictors.columns, *filter(None, others)]))
        complete = complete_rows(frame, used, roles.drop_missing, frame.shape[1] > 1)
        frame = frame.iloc[complete][used]
        if frame.empty:
            raise DataError("The data have no complete rows to fit.")

        response = None
        if sources != [roles.response_name]:
            code = roles.response.strip("{}")
            response = Vector.learn(code, _as_read(frame, sources), roles.legacy)[0]
        y, repeats = _response(roles, frame, response), read_repeats(frame, roles.repeats)
        weights = read_weights(frame, roles.sampling_weights)
        informative = _informative(roles, y, repeats * weights, frame)
        frame, repeats, weights = frame[informative], repeats[informative], weights[informative]
        learnt = (Column.learn(frame[n], n in predictors.factors) for n in predictors.columns)
        clean = _read(columns := saved.columns if saved else tuple(learnt), frame)
        known = saved.parts if saved else {}
        parts = {
            name: Part.learn(name, terms, clean, frame, repeats, roles.legacy, known.get(name))
            for name, terms in roles.formulas.items()
        }
        found = {name: Grouping.learn(names, frame) for name, names in groups.items()}
        clock = Clock.learn(frame[time], roles.whole_steps) if (time := roles.state_time) else None
        needed = {*predictors.columns, *sum(groups.values(), ()), *roles.recording_columns}
        needed |= {*roles.size_columns, *filter(None, [roles.state_time]), *roles.plain_columns}
        # Any one value shows a column's kind, unless it holds objects.
        kinds = {
            k: Kind.of(v if v.dtype == object else v[:1]) for k, v in frame.items() if k in needed
        }
        coding = (
            _nth(parts, 0),
            _nth(found, 0),
            clock,
            kinds,
            response,
            np.average(weights, weights=repeats),
        )
        design = cls(roles, columns, tuple(used), complete, *coding)
        data = {"y": y.to_numpy()[informative], **design._row_data(frame)}
        data |= {key: read_numbers(frame[name]).to_numpy() for key, name in roles.observed.items()}
        data |= {WEIGHT: weights / design.mean_weight} if roles.sampling_weights else {}
        data = with_largest_at_limit(data, roles.largest)
        rows = Rows(complete[informative], repeats, _nth(parts, 1), _nth(found, 1), data)
        design._check_state(frame, rows)
        return design, rows

    def new_rows(self, new: Any) -> pd.DataFrame:
        """Return a user's rows as a frame, if their columns hold what the fitted ones did."""
        return as_new_rows(new, self.kinds, self.roles.exposure)

    @property
    def response_columns(self) -> list[str]:
        """The columns that the response is read from."""
        return _response_columns(self.roles, set(self.used))

    def outcomes(self, frame: pd.DataFrame) -> pd.Series:
        """Return the response of complete rows."""
        y = _response(self.roles, frame, self.response)
        _refuse_impossible(self.roles, y, frame)
        return y

    def encode(self, frame: pd.DataFrame) -> tuple[Rows, np.ndarray]:
        """Return the rows of a frame to predict, and the positions of those with no exposure."""
        present = {k: g for k, g in self.groupings.items() if g.is_in(frame)}
        needed = [*(column.name for column in self.columns), *filter(None, [self.roles.state_time])]
        needed += [name for grouping in present.values() for name in grouping.columns]
        needed += self.roles.plain_columns
        if self.roles.exposure is not None:
            role = "A prediction is a total over an exposure (1 gives a rate), so it"
            require_columns(frame, [self.roles.exposure], role)
        role = "A prediction is a count out of some trials (1 gives a probability), so it"
        require_columns(frame, self.roles.size_columns, role)
        needed += self.roles.size_columns
        needed += [name for name in self.roles.recording_columns if name in frame]
        position = complete_rows(frame, needed, self.roles.drop_missing)
        exposed = _has_size(self.roles, frame.iloc[position])
        count, frame = len(frame), frame.iloc[position[exposed]]
        if len(frame) == 0:
            return Rows(position[exposed], np.ones(0)), position
        clean = _read(self.columns, frame)
        try:
            parts = {name: part.encode(clean, frame) for name, part in self.parts.items()}
        except EmptyCellError as error:
            found = [e.in_empty_cells(clean) for p in self.parts.values() for e in p.encodings]
            error.rows = np.zeros(count, bool)
            error.rows[position[exposed]] = np.any(found, axis=0)
            raise
        codes = {name: grouping.encode(frame) for name, grouping in present.items()}
        rows = Rows(position[exposed], np.ones(len(frame)), parts, codes, self._row_data(frame))
        self._check_state(frame, rows)
        return rows, position[~exposed]

    def _row_data(self, frame: pd.DataFrame) -> dict[str, np.ndarray]:
        """Return the inputs that are data and are known before the outcome."""
        name, data = self.roles.exposure, recording_data(self.roles.recording, frame)
        if self.roles.trials is not None:
            data["trials"] = _trials(frame, self.roles.trials)
        if self.clock is not None:
            column = frame[self.roles.state_time]
            data["time"] = self.clock.steps(column)
            problem = f"{column.name!r} is before the state's first fitted time"
            refuse_rows(column, data["time"] < 0, problem, "Drop them, or fit with them.")
        return data if name is None else data | {"log_exposure": np.log(_exposure(frame, name))}

    def _check_state(self, frame: pd.DataFrame, rows: Rows) -> None:
        group = self.roles.state_group
        if group is None or group not in rows.codes:
            return
        period = Periods.of(rows.codes[group], rows.data.get("time")).of_row
        within = " at one ".join(repr(name) for name in (group, self.roles.state_time) if name)
        remedy = "Use a summary for each group, such as its mean, or move it to another formula."
        for formula in (self.roles.formulas[part] for part in self.roles.state_parts):
            coarser = [name for term in formula.groups for name in term.columns if name in frame]
            coarser += formula.plain_columns
            for name in (*formula.uses(set(frame.columns), self.roles.legacy).columns, *coarser):
                problem = f"A state belongs to a whole group, but its covariate {name!r} varies"
                varies = ~lies_within(period, pd.factorize(frame[name])[0])
                refuse_rows(frame[name], varies, f"{problem} within {within}", remedy)


def _nth[T](pairs: Mapping[str, tuple[T, ...]], n: int) -> dict:
    return {key: pair[n] for key, pair in pairs.items()}


def _read(columns: tuple[Column, ...], frame: pd.DataFrame) -> pd.DataFrame:
    arrays = {column.name: column.read(frame[column.name]).array for column in columns}
    return pd.DataFrame(arrays, index=frame.index)


def _response_columns(roles: Roles, available: set[str]) -> list[str]:
    if roles.response_name in available or roles.response[-1] not in ")}":
        return [roles.response_name]
    return list(Expression.parse(roles.response.strip("{}"), roles.legacy).uses(available).columns)


def _as_read(frame: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    return _read(tuple(Column.learn(frame[name], False) for name in names), frame)


def _response(roles: Roles, frame: pd.DataFrame, vector: Vector | None) -> pd.Series:
    name = roles.response_name
    if vector is None:
        values = read_numbers(frame[name]).to_numpy()
    else:
        values = vector.encode(_as_read(frame, vector.expression.uses(set(frame.columns)).columns))
    y = pd.Series(values + 0.0, index=frame.index, name=name)  # Adding turns -0.0 into 0.0.
    remedy = "These models need y >= 0, so correct or drop them."
    refuse_rows(y, y < 0, f"The response {name!r} is negative", remedy)
    return y


def _refuse_impossible(roles: Roles, y: pd.Series, frame: pd.DataFrame) -> None:
    problem = f"The response {y.name!r} is positive at an exposure ({roles.exposure!r}) of 0"
    remedy = "Nothing can happen without exposure, so correct or drop them."
    refuse_rows(y, (_exposure(frame, roles.exposure) == 0) & (y > 0), problem, remedy)
    if roles.trials is not None:
        problem = f"The response {y.name!r} is more than its trials ({roles.trials!r})"
        remedy = "Give all the trials, and not only the failures, or correct those rows."
        refuse_rows(y, y > _trials(frame, roles.trials), problem, remedy)


def _informative(
    roles: Roles, y: pd.Series, repeats: np.ndarray, frame: pd.DataFrame
) -> np.ndarray:
    informative = (repeats > 0) & _has_size(roles, frame)
    _refuse_impossible(roles, y.where(repeats > 0, 0), frame)
    if not np.any(y[informative] > 0):
        raise DataError(
            f"The response {y.name!r} is 0 in every row, so there is no amount to model. Check "
            "that it is the right column, and that a filter hasn't removed the positives."
        )
    return informative


def _exposure(frame: pd.DataFrame, name: str | None) -> np.ndarray:
    if name is None or len(frame) == 0:
        return np.ones(len(frame))
    values = read_numbers(frame[name])
    refuse_rows(values, values < 0, f"The exposure {name!r} is negative", "Correct or drop them.")
    return values.to_numpy()


def _trials(frame: pd.DataFrame, source: str | float | None) -> np.ndarray:
    if not isinstance(source, str) or len(frame) == 0:
        return np.full(len(frame), source if isinstance(source, float) else 1.0)
    values = read_numbers(frame[source])
    problem = f"trials={source!r} is not a whole number of 0 or more"
    refuse_rows(values, (values < 0) | (values % 1 != 0), problem, "Correct or drop them.")
    return values.to_numpy()


def _has_size(roles: Roles, frame: pd.DataFrame) -> np.ndarray:
    return (_exposure(frame, roles.exposure) > 0) & (_trials(frame, roles.trials) > 0)


def read_weights(frame: pd.DataFrame, name: str | None) -> np.ndarray:
    """Return each row's sampling weight, as it was given."""
    if name is None:
        return np.ones(len(frame))
    values = read_numbers(frame[name])
    problem = f"sampling_weights={name!r} is negative"
    refuse_rows(values, values < 0, problem, "Give inverse inclusion probabilities, or drop them.")
    return values.to_numpy()


def read_repeats(frame: pd.DataFrame, name: str | None) -> np.ndarray:
    """Return how many identical rows each row stands for."""
    if name is None:
        return np.ones(len(frame))
    values = read_numbers(frame[name])
    problem = f"repeats={name!r} counts identical rows, but is not a whole number of 0 or more"
    remedy = "For time at risk or any other size use exposure=, and for a survey sampling_weights=."
    refuse_rows(values, (values < 0) | (values % 1 != 0), problem, remedy)
    return values.to_numpy()
