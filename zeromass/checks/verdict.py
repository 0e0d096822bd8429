"""How large each misfit is, and the verdict in words."""

import re
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from zeromass.checks.discrepancies import Misfit
from zeromass.checks.neighbours import Neighbours
from zeromass.checks.statistics import BY_SHARE, HISTOGRAM, Statistic
from zeromass.errors import figure_text
from zeromass.specification.specification import Specification

_MOST_SHOWN = 6
# A misfit is small below this log ratio, or this correlation.
SMALL = 0.05
# Added to counts before their ratio is taken, so that 5 against 1 doesn't lead a verdict.
_FEW = 10
_MOSTLY_ZEROS = 0.9
# What the data have, when a statistic is [above|below] its expectation.
_FINDINGS = {
    "zeros": "[more|fewer] zeros",
    "mean": "a [higher|lower] mean",
    "spread": "[more|less] varied positives",
    "total": "a [larger|smaller] total",
    "dispersion": "[more|less] spread around their fitted means",
    "positive_mean": "[larger|smaller] positives",
    "positive_variance": "[more|less] varied positives",
    "positive_q90": "a [higher|lower] 90th percentile of the positives",
    "positive_q99": "a [higher|lower] 99th percentile of the positives",
    "positive_max": "a [larger|smaller] maximum",
    "all_zero_groups": "[more|fewer] all-zero groups",
    "one_positive_groups": "[more|fewer] groups with exactly one positive",
    "zero_covariance": "zeros that cluster [more|less] within groups",
    "changes_of_state": "[more|fewer] changes between all-zero times and others",
    "single_zero_spells": "[more|fewer] spells of zeros that last one step",
    "longest_zero_spell": "a [longer|shorter] longest spell of zeros",
    "longest_positive_spell": "a [longer|shorter] longest spell of positives",
    HISTOGRAM: "[more|fewer] groups",
    BY_SHARE: "[more|fewer] groups",
}
_MEASURES = {
    "dispersion": "a variance ratio of ",
    "positive_mean": "a mean of ",
    "positive_variance": "a variance of ",
    "spread": "a relative spread of ",
    "zero_covariance": "a covariance of ",
}
_NEXT = {"time": "from one {} to the next", "space": "between nearby places", "group": "within {}"}


@dataclass(frozen=True)
class Subject:
    """What is being checked, as far as the verdict needs to know.

    Attributes
    ----------
    replicates
        How group states and effects were drawn, in words.
    n_draws
        How many draws there were to make replicates from.
    spec
        The model, unless it is hand-written.
    neighbours
        Those in ``"time"``, in ``"space"`` and in a ``"group"``, where they were checked.
    lag
        A predictor that is an earlier response, if one was found.
    """

    title: str
    group: str | None = None
    replicates: str = ""
    prior: bool = False
    n_draws: int = 0
    spec: Specification | None = None
    neighbours: dict[str, Neighbours] = field(default_factory=dict)
    lag: str | None = None

    @property
    def heading(self) -> str:
        """The check's name."""
        return f"{'Prior check' if self.prior else 'Check'} of {self.title}"


@dataclass(frozen=True)
class Finding:
    """A failed statistic.

    Attributes
    ----------
    size
        The log of the factor by which a mean, a count, a share or an sd is off.
    above
        Whether the data lie above the model.
    """

    statistic: Statistic
    words: str
    size: float
    above: bool


def _log_ratio(a: float, b: float) -> float:
    """Return its size. Without a ratio, as at 0, the misfit is taken for a doubling."""
    return abs(float(np.log(a / b))) if a * b > 0 else float(np.log(2))


def _size_of_zeros(a: float, b: float) -> float:
    """Compare two shares of zeros. Rare positives are all of a total, and rare zeros little."""
    return max(_log_ratio(1 - a + 1e-4, 1 - b + 1e-4), _log_ratio(a + 0.1, b + 0.1))


def find(
    statistic: Statistic,
    row: pd.Series,
    misfit: Misfit | None,
    subject: Subject,
    rows: int,
    zeros: int,
) -> Finding:
    """Say what a failed statistic shows. It is of so many ``rows``, with so many ``zeros``."""
    kind, column, cell = statistic
    observed, expected = row["observed"], row["expected"]
    above = observed >= row["lower"]
    if misfit is not None:
        kind, column, cell, observed, expected = misfit
        above = observed >= expected
    words = _FINDINGS.get(kind, f"a [higher|lower] {kind}")
    values = f"{_MEASURES.get(kind, '')}{figure_text(observed)} against {figure_text(expected)}"
    size, where = _log_ratio(observed, expected), f" where {column} is {cell}" * bool(column)
    if near := subject.neighbours.get(str(statistic.within)):
        what = "zeros" if kind.startswith("zeros") else "amounts"
        words = f"{what} that are [more|less] alike "
        where = _NEXT[near.within].format(" and ".join(near.columns))
        values = f"a residual correlation of {observed:.2f} against {round(expected, 2) + 0:.2f}"
        size = abs(np.arctanh(np.clip(observed - expected, -0.999, 0.999)))
    elif kind == "zeros" and misfit is not None:
        values = f"{observed:.1%} of rows against {expected:.1%}"
        if expected > _MOSTLY_ZEROS:
            values = f"{1 - observed:.2%} of rows are positive against {1 - expected:.2%}"
        size = _size_of_zeros(observed, expected)
    elif kind == "zeros":
        size = _size_of_zeros(observed / rows, expected / rows)
    elif kind == "zero_covariance":
        size = abs(observed - expected) * rows**2 / max(zeros * (rows - zeros), 1)
    elif statistic.is_bounded:
        size = _log_ratio(observed + _FEW, expected + _FEW)
        where = f" with {cell} zeros" * bool(cell)
    elif kind in ("dispersion", "positive_variance", "positive_max"):
        size /= 2  # A variance counts as its sd, and so does the one row that sets it.
    finding = re.sub(r"\[(\w+)\|(\w+)]", r"\1" if above else r"\2", words, count=1)
    small = " (a small misfit)" if size < SMALL else ""
    return Finding(statistic, f"{finding}{where}: {values} expected{small}", size, bool(above))


def word_verdict(findings: list[Finding], count: int, subject: Subject, advice: list[str]) -> str:
    """Say what failed, largest first, and what to try."""
    if not findings:
        if subject.prior:
            return f"None of the {count} statistics conflicts with the priors."
        return (
            f"None of the {count} statistics conflicts with the model.\n"
            "That does not show that the model or its mechanism is right: others may fit as well."
        )
    # The largest of each topic, so that one misfit seen in many ways doesn't hide the others.
    topics: dict[tuple[str, str | None], Finding] = {}
    for finding in findings:
        topics.setdefault((finding.statistic.topic, finding.statistic.column), finding)
    first, *others = list(topics.values())[:_MOST_SHOWN]
    lines = [f"The data have {first.words}."]
    tally = f"The model fails {len(findings)} of {count} statistics, allowing for their number"
    lines.append(f"{tally}{', and that misfit is the largest' * (len(findings) > 1)}.")
    lines[-1] += " The data also have" * bool(others)
    lines += [f"- {finding.words}" for finding in others]
    if rest := len(findings) - len(others) - 1:
        lines.append(f"{rest} more {'is' if rest == 1 else 'are'} listed in .failed.")
    if first.size < SMALL:
        lines.append(f"No misfit reaches {SMALL:.0%}, so the model may well serve as it is.")
    return "\n".join([*lines, *advice])
