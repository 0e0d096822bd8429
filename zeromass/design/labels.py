"""When two labels are one, and when they are too alike to be taken for two."""

import re
import unicodedata
from collections import defaultdict
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from zeromass.design.dtypes import beyond_exact
from zeromass.errors import listing, refuse_rows

LOOKALIKE = "only by case or outer spaces, or by inner spaces, invisible marks or a final stop"
_PLAIN_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?")
_TRUTH = {"False": Decimal(0), "True": Decimal(1)}


def variable_name(text: str) -> str:
    """Return a name that a DataTree accepts for a column or an expression."""
    name = text.replace("/", "_over_")
    return f"{name}_" if name in ("row", "chain", "draw") else name


def fold(label: object) -> str:
    """Return a label without its case, a final stop, or what can't be seen in print."""
    text = str(label)
    if not text.isprintable():
        seen = (c for c in text if c.isspace() or unicodedata.category(c) not in ("Cc", "Cf"))
        text = "".join(seen)
    return " ".join(unicodedata.normalize("NFKC", text).split()).casefold().removesuffix(".")


def refuse_near_duplicates(column: pd.Series, labels: pd.Series, remedy: str) -> None:
    """Refuse text labels that look the same, unless declared categorical."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return
    levels = labels.cat.categories
    folded = levels.map(fold)
    if folded.has_duplicates:
        twins = levels[folded == folded[folded.duplicated()][0]]
        refuse_rows(
            labels,
            labels == labels.value_counts()[twins].idxmin(),
            f"Column {column.name!r} has the labels {listing(twins)}, which differ {LOOKALIKE}, "
            "or in how a letter or accent is encoded. The rarest is",
            f"Make them the same, as with .replace(). If they do differ, {remedy}.",
        )


def refuse_unseen(subject: str, values: pd.Series, where: Any, levels: pd.Index) -> None:
    """Refuse a factor's rows that have a new level."""
    remedy = f"It has no coefficient, so recode or drop it. The levels are {listing(levels)}."
    refuse_rows(values, where, f"{subject} has a level that the model has not seen", remedy)


def refuse_rounded_labels(column: pd.Series) -> None:
    """Refuse long identifiers held as floats, of which several may have become one."""
    refuse_rows(
        column,
        beyond_exact(column),
        f"Column {column.name!r} holds labels as floats too large to keep their last digits",
        'Read it as text or as "Int64", as with dtype= in pd.read_csv. If the values are exact, '
        'say so with .astype("category").',
    )


def spelled_as(labels: pd.Series, known: pd.Index, of_numbers: bool = False) -> pd.Index:
    """Return each level of a categorical as text, spelled as the known text that it stands for.

    A number has no spelling of its own, so 7 is a known "007" and 1 a known "1.0". If the known
    labels are ``of_numbers``, the reverse holds too.
    """
    levels = labels.cat.categories
    text = levels.astype(str)
    unknown = ~text.isin(known)
    if not unknown.any() or (types.infer_dtype(levels) == "string" and not of_numbers):
        return text
    by_value: dict[Decimal | None, list[str]] = defaultdict(list)
    for spelling in known:
        if (value := _value(spelling)) is not None:
            by_value[value].append(spelling)
    spelled = text.to_numpy(object, copy=True)
    for at in np.flatnonzero(unknown):
        spelled[at], *others = by_value.get(_value(spelled[at]), [spelled[at]])
        if others:
            refuse_rows(
                labels,
                labels.cat.codes == at,
                f"Column {labels.name!r} has a number that could be any of the labels "
                f"{listing([spelled[at], *others])}",
                "Give the labels as text, as with dtype=str in pd.read_csv.",
            )
    return pd.Index(spelled, dtype=text.dtype)


def _value(text: str) -> Decimal | None:
    return Decimal(text) if _PLAIN_NUMBER.fullmatch(text) else _TRUTH.get(text)
