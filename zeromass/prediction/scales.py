"""An effect as a difference or as a ratio: what to average over rows, and what to make of that."""

import numpy as np

from zeromass.prediction.counterfactual import Parts
from zeromass.priors.distributions import POSITIVE, REAL, Bounds

COMPONENTS = "total", "occurrence", "amount"


class Difference:
    """The change in an average. The mean's is the sum of those by occurrence and by amount."""

    null, bounds = 0.0, REAL

    def terms(self, before: Parts, after: Parts, width: np.ndarray | None = None) -> Parts:
        """Return what is averaged. With a ``width``, it is for one unit of the column."""
        per_unit = 1 if width is None else 1 / width
        if len(before) == 1:
            return [(after[0] - before[0]) * per_unit]
        (p0, m0), (p1, m1) = before, after
        return [(p1 - p0) * (m1 + m0) * (per_unit / 2), (m1 - m0) * (p1 + p0) * (per_unit / 2)]

    def components(self, averages: np.ndarray, is_slope: bool) -> np.ndarray:
        """Return the total and any split, on the first axis as the terms were."""
        return averages if len(averages) == 1 else np.array([averages.sum(axis=0), *averages])

    def between(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Return the effect of going from one average to another."""
        return high - low


class Ratio(Difference):
    """The ratio of two averages. The mean's is the product of those by occurrence and by amount."""

    null = 1.0
    bounds: Bounds = POSITIVE

    def terms(self, before: Parts, after: Parts, width: np.ndarray | None = None) -> Parts:
        """Return the levels, and then the changes or else the second levels."""
        old, new = ([own[0] * own[1], own[0]] if len(own) > 1 else own for own in (before, after))
        if width is None:
            return [*old, *new]
        pairs = list(zip(old, new, strict=True))
        return [*((a + b) / 2 for a, b in pairs), *((b - a) / width for a, b in pairs)]

    def components(self, averages: np.ndarray, is_slope: bool) -> np.ndarray:
        """Return the ratios. A slope's is the factor for one unit, at its present rate."""
        ratios = self.between(*np.split(averages, 2))
        ratios = np.exp(ratios) if is_slope else ratios
        return ratios if len(ratios) == 1 else np.array([*ratios, self.between(*ratios[::-1])])

    def between(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Return their ratio."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return high / low


SCALES = {"difference": Difference(), "ratio": Ratio()}
