"""Which statistics failed, and what that means."""

import re
from dataclasses import dataclass

import pandas as pd

from zeromass.checks.statistics import HISTOGRAM, Statistic
from zeromass.errors import in_words

FALSE_ALARM_RATE = 0.05
_MOST_SHOWN = 6
# What the data have, when a statistic is [above|below] its expectation.
_FINDINGS = {
    "zeros": "[more|fewer] zeros",
    "positive_mean": "[larger|smaller] positives",
    "positive_variance": "[more|less] varied positives",
    "positive_q90": "a [higher|lower] 90th percentile of the positives",
    "positive_q99": "a [higher|lower] 99th percentile of the positives",
    "positive_max": "a [larger|smaller] maximum",
    "all_zero_groups": "[more|fewer] all-zero groups",
    "any_positive_groups": "[more|fewer] groups with a positive",
    "one_positive_groups": "[more|fewer] groups with exactly one positive",
    "zero_covariance": "zeros that cluster [more|less] within groups",
    HISTOGRAM: "[more|fewer] groups",
}
# It mirrors all_zero_groups, so it is no further chance of a false alarm.
_MIRROR = "any_positive_groups"


@dataclass(frozen=True)
class Subject:
    """What is being checked, as far as the verdict needs to know.

    Attributes
    ----------
    replicates
        How group states and effects were drawn, in words.
    has
        What the model already has: ``hurdle``, ``inflation``, and for the checked grouping
        ``state``, ``propensity`` and ``intercept``. Also ``counts`` and ``dispersion``.
    n_draws
        How many draws there were to make replicates from.
    exposure
        The column that holds it, if there is one.
    """

    title: str
    group: str | None = None
    replicates: str = ""
    has: frozenset[str] = frozenset()
    prior: bool = False
    n_draws: int = 0
    exposure: str | None = None

    @property
    def heading(self) -> str:
        """The check's name."""
        return f"{'Prior check' if self.prior else 'Check'} of {self.title}"


def failures(table: pd.DataFrame, replicates: pd.DataFrame) -> list[str]:
    """Return the statistics that fail, by Holm's method, most extreme first."""
    p_values = table["p_value"].drop(_MIRROR, errors="ignore").dropna().sort_values(kind="stable")
    failed = []
    for rank, (name, p_value) in enumerate(p_values.items()):
        # With many statistics no p-value can be small enough. Lying outside every replicate,
        # by a margin, is then the evidence.
        values, observed = replicates[name].dropna(), table.at[name, "observed"]
        outside = max(observed - values.max(), values.min() - observed)
        remote = len(values) >= 100 and outside > 0 and outside > values.std() > 0
        if p_value <= FALSE_ALARM_RATE / (len(p_values) - rank) or remote:
            failed.append(str(name))
    return failed


def _finding(statistic: Statistic, row: pd.Series) -> str:
    words = _FINDINGS.get(statistic.kind, f"a [higher|lower] {statistic.kind}")
    chosen = r"\2" if row["observed"] < row["lower"] else r"\1"
    finding = re.sub(r"\[(\w+)\|(\w+)]", chosen, words, count=1)
    where = "" if statistic.column is None else f" where {statistic.column} is {statistic.cell}"
    if statistic.kind == HISTOGRAM:
        where = f" with {statistic.cell} zeros"
    return f"- {finding}{where}: {row['observed']:.5g} against {row['expected']:.5g} expected"


def _advice(failed: list[Statistic], table: pd.DataFrame, subject: Subject) -> list[str]:
    if subject.prior:
        return [
            "These priors make the data implausible. Widen or move them, and check their units."
        ]
    has, group = subject.has, subject.group
    pooled = {statistic.kind for statistic in failed if statistic.column is None}
    advice = []
    if "zeros" in pooled:
        excess = table.at["zeros", "observed"] > table.at["zeros", "expected"]
        options = {
            "zeros=zm.Inflated()": excess and "inflation" not in has,
            "zeros=zm.Hurdle()": "hurdle" not in has,
        }
        offered = " or ".join(option for option, new in options.items() if new)
        offered = offered or "other terms in the zero formula"
        advice.append(f"For the number of zeros, try {offered}.")
    if any("group" in kind or kind == "zero_covariance" for kind in pooled):
        levels = {
            "state": f"a group state, zm.GroupState(group={group!r})",
            "propensity": f'a group propensity, zm.Inflated("~ (1 | {group})")',
            "intercept": f"a random intercept, (1 | {group})",
        }
        offered = "; or ".join(text for name, text in levels.items() if name not in has)
        offered = offered or "covariates of the groups"
        advice.append(f"For the pattern of zeros within {group}, try {offered}.")
    if any(kind.startswith("positive_") for kind in pooled):
        two_part = 'a hurdle with family="gamma" or "lognormal"'
        other = "another family" if "hurdle" in has else two_part
        if "counts" in has:
            other = "a group effect" if "dispersion" in has else 'family="negative_binomial"'
        formula = "a dispersion formula or " * ("dispersion" in has)
        advice.append(f"For the positives, try {formula}{other}.")
    for column in dict.fromkeys(s.column for s in failed if s.column and s.kind not in pooled):
        if column in ("exposure", subject.exposure) and subject.exposure:
            advice.append(
                "Events may not be in proportion to the exposure: try adding "
                f"log({subject.exposure}) to the mean formula."
            )
            continue
        kinds = {s.kind for s in failed if s.column == column}
        places = {
            "zeros": "a hurdle's zeros",
            "positive_mean": "the mean",
            "positive_variance": "the dispersion",
        }
        where = in_words([text for kind, text in places.items() if kind in kinds])
        advice.append(f"The fit varies with {column}: try a term for it in the formula of {where}.")
    return advice


def word_verdict(
    statistics: list[Statistic], table: pd.DataFrame, failed: list[str], subject: Subject
) -> str:
    """Say what failed and what to try."""
    count = int(table["p_value"].drop(_MIRROR, errors="ignore").notna().sum())
    if not failed:
        if subject.prior:
            return f"None of the {count} statistics conflicts with the priors."
        return (
            f"None of the {count} statistics conflicts with the model.\n"
            "That does not show that the model or its mechanism is right: others may fit as well."
        )
    by_name = {str(statistic): statistic for statistic in statistics}
    tally = f"{len(failed)} of {count} statistics"
    lines = [f"The model fails {tally}, allowing for their number. The data have"]
    lines += [_finding(by_name[name], table.loc[name]) for name in failed[:_MOST_SHOWN]]
    if len(failed) > _MOST_SHOWN:
        lines.append(f"- and {len(failed) - _MOST_SHOWN} more, listed in .failed")
    return "\n".join([*lines, *_advice([by_name[name] for name in failed], table, subject)])
