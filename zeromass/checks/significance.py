"""P-values from replicates, and which statistics fail."""

import numpy as np
import pandas as pd

FALSE_ALARM_RATE = 0.05
# The outer tenth of at least this many replicates tells how fast their tail falls.
_FEWEST_FOR_TAIL = 100
# It mirrors all_zero_groups, so it is no further chance of a false alarm.
_MIRROR = "any_positive_groups"


def _upper_tail(observed: float, values: np.ndarray, step: float) -> float:
    """Return the probability of a value at least this large."""
    # Ties count, and the data count as one more replicate, so it is never 0.
    beyond = np.sum((values > observed) | np.isclose(values, observed, rtol=1e-9, atol=0))
    share = (beyond + 1) / (len(values) + 1)
    if beyond or len(values) < _FEWEST_FOR_TAIL:
        return share
    # Past every replicate, counting can go no lower. The tail is then taken to be exponential,
    # which is heavier than a normal's, with its rate as uncertain as the outer values leave it.
    count = len(values) // 10
    threshold, *outer = np.sort(values)[-count - 1 :]
    excess = max(np.sum(outer) - count * threshold, count * step / 2)
    if not 0 < excess < np.inf:
        return share
    return min(share, (count + 1) * share * (1 + (observed - threshold) / excess) ** -count)


def p_value(observed: float, replicates: np.ndarray, two_sided: bool = True) -> float:
    """Return the probability of a replicate as extreme, or else as large."""
    if np.isnan(observed):
        return np.nan
    whole = bool(np.all(replicates % 1 == 0))
    if not whole and min(observed, replicates.min()) > 0:  # A power law's logs are exponential.
        upper = _upper_tail(np.log(observed), np.log(replicates), 0)
    else:
        upper = _upper_tail(observed, replicates, whole)
    lower = _upper_tail(-observed, -replicates, whole)
    return max(min(1.0, 2 * upper, 2 * lower) if two_sided else upper, np.finfo(float).tiny)


def tested(table: pd.DataFrame) -> pd.Series:
    """Return the p-values that count."""
    return table["p_value"].drop(_MIRROR, errors="ignore").dropna()


def failures(table: pd.DataFrame) -> list[str]:
    """Return the statistics that fail, by Holm's method."""
    p_values = tested(table).sort_values(kind="stable")
    small = p_values <= FALSE_ALARM_RATE / np.arange(len(p_values), 0, -1)
    return list(p_values.index[np.logical_and.accumulate(small.to_numpy())])
