"""Rows of data as arrays: what the likelihood is evaluated on."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from itertools import chain
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from zeromass.design.matrices import Matrix, vectors_of
from zeromass.errors import DataError

# Values in one block of draws by rows.
BLOCK_VALUES = 1_000_000
# The name of the sampling weights in the rows' data.
WEIGHT = "sampling_weight"


def _take(item: Any, rows: Any) -> Any:
    if isinstance(item, np.ndarray | sparse.csr_array):
        return item[rows]
    if isinstance(item, Mapping):
        return {key: _take(value, rows) for key, value in item.items()}
    return None if item is None else item.take(rows)


@dataclass(frozen=True)
class _ByRow:
    def take(self, rows: Any) -> Self:
        """Return some of the rows, by slice, mask or number."""
        return replace(self, **{f.name: _take(getattr(self, f.name), rows) for f in fields(self)})


@dataclass(frozen=True)
class PartRows(_ByRow):
    """One linear predictor's columns: fixed, varying by each grouping, and of each latent term."""

    matrix: Matrix
    offset: np.ndarray | None
    varying: Mapping[str, np.ndarray]
    latent: Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Rows(_ByRow):
    """Rows to fit or to predict.

    Attributes
    ----------
    position
        Where each row stands in the user's frame.
    repeats
        How many identical rows each stands for.
    parts
        Each linear predictor's columns, by name.
    codes
        Each row's level of each grouping whose columns are present.
    data
        The likelihood's inputs that are data: ``y`` in training, ``log_exposure``, and so on.
    """

    position: np.ndarray
    repeats: np.ndarray
    parts: Mapping[str, PartRows] = field(default_factory=dict)
    codes: Mapping[str, np.ndarray] = field(default_factory=dict)
    data: Mapping[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.position)

    @property
    def y(self) -> np.ndarray:
        """The response."""
        return self.data["y"]

    @property
    def weights(self) -> np.ndarray:
        """The sampling weights, over the mean of the fitted ones, or else ones."""
        return self.data.get(WEIGHT, np.ones(len(self)))

    def with_latent(self, part: str, term: str, columns: np.ndarray) -> Rows:
        """Return the rows with other columns for one latent term."""
        own = replace(self.parts[part], latent={**self.parts[part].latent, term: columns})
        return replace(self, parts={**self.parts, part: own})

    def columns(self, name: str) -> Iterator[np.ndarray]:
        """Yield vectors that determine one of the likelihood's inputs."""
        if name not in self.parts:
            yield self.data[name]
            return
        part = self.parts[name]
        for matrix in (part.matrix, *part.varying.values(), *part.latent.values()):
            yield from vectors_of(matrix)
        yield from (self.codes[group] for group in part.varying if group in self.codes)
        yield from [] if part.offset is None else [part.offset]

    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """Return ``number_distinct`` of all that the likelihood reads."""
        columns = (column for name in (*self.parts, *self.data) for column in self.columns(name))
        return number_distinct(chain(columns, self.codes.values()), len(self))


class RowsNotSaved:
    """Stands for the fitted rows of a fit that was saved without them, and refuses any use."""

    def __len__(self) -> int:
        raise self.refusal()

    def __getattr__(self, name: str) -> Any:
        # Copying looks for private names, and must find none.
        raise AttributeError(name) if name.startswith("_") else self.refusal()

    @staticmethod
    def refusal() -> DataError:
        """Return the error for a call that needs them."""
        return DataError(
            "This needs the fitted rows, and the fit was saved without them (data=False). Pass "
            "rows of your own as new=, if the call takes that, or use a fit saved with its data."
        )


def joined(first: Any, second: Any) -> Any:
    """Return two sets of ``Rows`` as one, with the inputs that the first has."""
    if isinstance(first, Mapping):
        return {key: joined(value, second[key]) for key, value in first.items()}
    if isinstance(first, _ByRow):
        return replace(first, **joined(vars(first), vars(second)))
    if sparse.issparse(first):
        return sparse.vstack([first, second], format="csr")
    return None if first is None else np.concatenate([first, second])


def number_distinct(columns: Iterable[np.ndarray], size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a number for each row, equal where the rows are, and the first row with each."""
    codes, span = np.zeros(size, np.intp), 1
    for column in columns:
        values, levels = pd.factorize(column, use_na_sentinel=False)
        if span * len(levels) >= 2**62:
            codes, found = pd.factorize(codes)
            span = len(found)
        codes, span = codes * len(levels) + values, span * len(levels)
        if len(levels) == size:
            break
    codes = pd.factorize(codes)[0]
    first = np.empty(codes.max(initial=-1) + 1, np.intp)
    first[codes[::-1]] = np.arange(size)[::-1]
    return codes, first


def summing(codes: np.ndarray, count: int | None = None) -> sparse.csr_array:
    """Return the matrix M for which ``values @ M`` adds up the columns with each code."""
    shape = len(codes), codes.max() + 1 if count is None else count
    return sparse.csr_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)), shape)


def blocks(count: int, width: int, values: int = BLOCK_VALUES) -> Iterator[slice]:
    """Cut ``count`` items, each of ``width`` values, into blocks."""
    step = max(1, values // max(width, 1))
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def whole_groups(codes: np.ndarray, size: int) -> list[np.ndarray]:
    """Cut items into blocks of about this size, so that those with one code stay together."""
    block = (np.cumsum(np.bincount(codes)) // max(size, 1))[codes]
    return list(pd.Series(block).groupby(block).indices.values())
