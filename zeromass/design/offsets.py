"""Offsets, and the sign that one is a size whose log was meant."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from zeromass.design.evaluation import Vector
from zeromass.design.rows import Rows

# No sizes differ by a factor of e^25, and the logs of sizes are not whole numbers.
_WIDEST_LOGS, _WIDEST_WHOLE = 25, 4


@dataclass(frozen=True)
class Offset:
    """What is added to a linear predictor with no coefficient.

    Attributes
    ----------
    sizes
        Its training values, if they look like sizes and not like logs.
    """

    vector: Vector
    sizes: np.ndarray | None

    @classmethod
    def learn(cls, code: str, frame: pd.DataFrame, legacy: bool) -> Offset:
        """Freeze the expression on the training rows."""
        vector, values = Vector.learn(code, frame, legacy)
        logged = vector.expression.calls("log", "log1p", "log2", "log10")
        widest = _WIDEST_WHOLE if np.all(values % 1 == 0) else _WIDEST_LOGS
        like_sizes = not logged and values.min() >= 0 and np.ptp(values) > widest
        return cls(vector, values if like_sizes else None)

    def caution(self, rows: Rows, of_mean: bool) -> str | None:
        """Return a warning, unless the values or the response bear the offset out."""
        if self.sizes is None:
            return None
        if of_mean and rows.y.max() > rows.y[rows.y > 0].min():  # The response has amounts.
            if _follows_as_it_is(self.sizes, rows):
                return None
        elif np.ptp(self.sizes) <= _WIDEST_LOGS:
            return None
        name = self.vector.expression.label
        return (
            f"offset({name}) runs from {self.sizes.min():.4g} to {self.sizes.max():.4g}, and is "
            f"added on the log or logit scale, where 1 more is a factor of 2.7. Was log({name}) "
            f"meant? If so, write offset(log({name}))."
        )


def _follows_as_it_is(sizes: np.ndarray, rows: Rows) -> bool:
    """Say whether the response is shared out more like exp(sizes) than like the sizes."""
    some = sizes > 0
    weights, exposure = rows.repeats[some], rows.take(some).data.get("log_exposure", 0.0)
    as_it_is, as_log = (
        (weights * rows.y[some]) @ (offset - logsumexp(offset, b=weights))
        for offset in (sizes[some] + exposure, np.log(sizes[some]) + exposure)
    )
    return bool(as_it_is > as_log)
