"""The errors and warnings that zeromass raises, and helpers to word them."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd


class ZeromassError(ValueError):
    """Input that zeromass refuses. The message gives the cause and the remedy."""


class DataError(ZeromassError):
    """A column or row that can't be used."""


class FormulaError(ZeromassError):
    """A formula that can't be read or evaluated."""


class ModelError(ZeromassError):
    """An argument, or a combination of them, that defines no model or no result."""


class FitWarning(UserWarning):
    """A result that should not be trusted as it stands."""


class PriorWarning(UserWarning):
    """An estimate that the prior decides, as the data say little of it."""


def listing(items: Iterable[Any], most: int = 12) -> str:
    """Return the first few items, quoted."""
    shown = [repr(item.item() if isinstance(item, np.generic) else item) for item in items]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def figure_text(value: float) -> str:
    """Return a number to four digits, or as a whole one with commas if that takes an exponent."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def in_words(items: list[str]) -> str:
    """Return "a", "a and b" or "a, b and c"."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def choices(given: Any, options: Iterable[Any], most: int = 40) -> str:
    """Return sentences that suggest the nearest option and list them all."""
    options = list(options)
    by_text = {str(option).casefold().strip(): option for option in options}
    nearest = get_close_matches(str(given).casefold().strip(), by_text, n=1)
    suggestion = f"Did you mean {by_text[nearest[0]]!r}? " if nearest else ""
    return f"{suggestion}The choices are {listing(options, most)}."


def check_choice(argument: str, given: Any, options: Iterable[str]) -> None:
    """Refuse an option that is not on offer."""
    if not isinstance(given, str) or given not in options:
        raise ModelError(f"{argument}={given!r} is not known. {choices(given, options)}")


def check_count(argument: str, given: Any, least: int = 1) -> None:
    """Refuse anything but a whole number of at least ``least``."""
    if isinstance(given, bool) or not isinstance(given, int | np.integer) or given < least:
        raise ModelError(f"{argument} must be a whole number of at least {least}, not {given!r}.")


def check_probability(argument: str, given: Any) -> None:
    """Refuse anything but a number strictly between 0 and 1."""
    if not isinstance(given, float | np.floating) or not 0 < given < 1:
        raise ModelError(f"{argument} must lie between 0 and 1, such as 0.89, not {given!r}.")


def rows_of(values: pd.Series, where: Any, most: int = 3) -> str:
    """Name the first rows that a mask selects, by index label, with their values."""
    found = values[np.asarray(where)]
    shown = found.iloc[:most].items()
    examples = ", ".join(f"{listing([label])} ({listing([value])})" for label, value in shown)
    if len(found) == 1:
        return f"row {examples}"
    return f"rows {examples}" + (f" and {len(found) - most:,} more" if len(found) > most else "")


def refuse_rows(values: pd.Series, where: Any, problem: str, remedy: str) -> None:
    """Raise a ``DataError`` that names the rows, if the mask selects any."""
    if np.any(where):
        raise DataError(f"{problem} in {rows_of(values, where)}. {remedy}")
