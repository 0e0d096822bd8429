"""Columns of a design matrix, learnt from the training data and frozen for new data."""

import warnings
from dataclasses import dataclass

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import DataMismatchWarning
from scipy import sparse

from zeromass.design.expressions import CONTEXT
from zeromass.design.formula import as_term, parse_terms
from zeromass.design.frames import read_numbers
from zeromass.design.matrices import Matrix, as_dense
from zeromass.errors import DataError, FormulaError, refuse_rows

MOST_CELLS, MOST_COLUMNS = 250_000_000, 5000
# A matrix of this many cells is stored sparsely, if few of them can be other than 0.
SPARSE_FROM, _MOST_FILLED = 2_000_000, 1 / 3


def _materialise(spec: formulaic.ModelSpec, frame: pd.DataFrame) -> formulaic.ModelMatrix:
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        # formulaic would code an unseen level as the reference.
        warnings.simplefilter("error", DataMismatchWarning)
        try:
            return spec.get_model_matrix(frame.reset_index(drop=True), context=CONTEXT)
        except DataMismatchWarning as warning:
            found = str(warning).partition(": ")[2].partition(". They")[0]
            raise DataError(
                f"In '{spec.formula}', a factor has levels that the model has not seen: {found}. "
                "They have no coefficient, so recode or drop those rows."
            ) from None
        except Exception as error:  # Whatever the formula's functions raise.
            raise FormulaError(
                f"'{spec.formula}' can't be evaluated on the data. {error}"
            ) from None


def _finite(matrix: formulaic.ModelMatrix, index: pd.Index) -> Matrix:
    names = matrix.model_spec.column_names
    if matrix.model_spec.output == "sparse":
        values = sparse.csr_array(matrix.__wrapped__, dtype=np.float64)
        values.eliminate_zeros()
        failing = np.unique(values.indices[~np.isfinite(values.data)])
    else:
        values = np.asarray(matrix, dtype=np.float64).reshape(len(index), len(names))
        failing = np.flatnonzero(~np.isfinite(values).all(axis=0))
    for position in failing:
        column = pd.Series(as_dense(values[:, [position]])[:, 0], index=index)
        refuse_rows(
            column,
            ~np.isfinite(column.to_numpy()),
            f"{names[position]} is not finite",
            "Correct or drop those rows, or use a function that is defined there, such as log1p.",
        )
    return values


@dataclass(frozen=True)
class Encoding:
    """A formula's columns, with the levels, knots and centres of the training data."""

    spec: formulaic.ModelSpec

    @classmethod
    def learn(
        cls, text: str, frame: pd.DataFrame, may_be_sparse: bool = False
    ) -> tuple["Encoding", Matrix]:
        """Return the encoding and the training matrix."""
        terms = parse_terms(text)
        output = "sparse" if _is_sparse(terms, frame, may_be_sparse) else "numpy"
        spec = formulaic.ModelSpec(formula=terms, output=output, na_action="ignore")
        matrix = _materialise(spec, frame)
        return cls(matrix.model_spec), _finite(matrix, frame.index)

    @property
    def labels(self) -> list[str]:
        """The columns' names."""
        return list(self.spec.column_names)

    def encode(self, frame: pd.DataFrame) -> Matrix:
        """Return the matrix for other rows."""
        return _finite(_materialise(self.spec, frame), frame.index)


def _is_sparse(terms: formulaic.SimpleFormula, frame: pd.DataFrame, allowed: bool) -> bool:
    """Say whether to store the matrix sparsely, and refuse one that is too large."""

    def width(expression: str) -> int:
        name = expression.removeprefix("C(").partition(",")[0].rstrip(")").strip("`")
        if name in frame and (name != expression or frame[name].dtype == "category"):
            return frame[name].nunique()
        return 1

    widths = {term: np.prod([width(f.expr) for f in term.factors], dtype=float) for term in terms}
    columns = sum(widths.values())
    chosen = (
        allowed and columns * len(frame) >= SPARSE_FROM and len(widths) <= _MOST_FILLED * columns
    )
    cells = (len(widths) if chosen else columns) * len(frame)
    if cells > MOST_CELLS or columns > MOST_COLUMNS:
        raise DataError(
            f"The design would have about {columns:,.0f} columns and {len(frame):,} rows "
            f"({8e-9 * columns * len(frame):.1f} GB in full), most of them from "
            f"'{max(widths, key=lambda term: widths[term])}'. The limits are {MOST_COLUMNS:,} "
            f"columns and {MOST_CELLS:,} stored cells. Merge levels, or make that factor a group "
            "effect."
        )
    return bool(chosen)


def learn_vector(expression: str, frame: pd.DataFrame) -> tuple[Encoding, np.ndarray]:
    """Evaluate an expression that must give one number for each row."""
    if (name := expression.strip("`")) in frame:
        read_numbers(frame[name])
    encoding, matrix = Encoding.learn(as_term(expression), frame)
    if matrix.shape[1] != 1 or encoding.spec.factor_contrasts:
        raise FormulaError(f"{expression!r} must give one number for each row.")
    return encoding, matrix[:, 0]
