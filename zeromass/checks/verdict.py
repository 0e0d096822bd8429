"""Which statistics failed, and what that means."""

import textwrap

import pandas as pd

from zeromass.checks.statistics import Statistic

FALSE_ALARM_RATE = 0.05
_MOST_SHOWN = 6
# What the data have, when a statistic is above and when it is below its expectation.
_FINDINGS = {
    "zeros": ("more zeros", "fewer zeros"),
    "positive_mean": ("larger positives", "smaller positives"),
    "positive_variance": ("more varied positives", "less varied positives"),
}


def failures(table: pd.DataFrame, replicates: pd.DataFrame) -> list[str]:
    """Return the statistics that fail, by Holm's method, most extreme first."""
    p_values = table["p_value"].dropna().sort_values(kind="stable")
    failed = []
    for rank, (name, p_value) in enumerate(p_values.items()):
        # With many statistics no p-value can be small enough. Lying outside every replicate,
        # by a margin, is then the evidence.
        values = replicates[name].dropna()
        outside = max(
            table.at[name, "observed"] - values.max(), values.min() - table.at[name, "observed"]
        )
        remote = len(values) >= 100 and outside > values.std()
        if p_value <= FALSE_ALARM_RATE / (len(p_values) - rank) or remote:
            failed.append(str(name))
    return failed


def _finding(statistic: Statistic, row: pd.Series) -> str:
    finding = _FINDINGS[statistic.kind][int(row["observed"] < row["expected"])]
    where = "" if statistic.column is None else f" where {statistic.column} is {statistic.cell}"
    return f"- {finding}{where}: {row['observed']:.5g} against {row['expected']:.5g} expected"


def _advice(failed: list[Statistic]) -> list[str]:
    pooled = {statistic.kind for statistic in failed if statistic.column is None}
    advice = []
    if "zeros" in pooled:
        advice.append("Give the zeros a process of their own, with zeros=zm.Hurdle().")
    if pooled & {"positive_mean", "positive_variance"}:
        advice.append("For the positives, try a dispersion formula or another family.")
    for column in dict.fromkeys(s.column for s in failed if s.column and s.kind not in pooled):
        advice.append(f"Let {column} act on the mean, on the dispersion or on a hurdle's zeros.")
    return advice


def word_verdict(statistics: list[Statistic], table: pd.DataFrame, failed: list[str]) -> str:
    """Say what failed and what to try."""
    count = int(table["p_value"].notna().sum())
    if not failed:
        return textwrap.fill(
            f"None of the {count} statistics conflicts with the model. That does not show that the "
            "model is right: others may fit as well.",
            100,
        )
    by_name = {str(statistic): statistic for statistic in statistics}
    lines = [f"The model fails {len(failed)} of {count} statistics. The data have"]
    lines += [_finding(by_name[name], table.loc[name]) for name in failed[:_MOST_SHOWN]]
    if len(failed) > _MOST_SHOWN:
        lines.append(f"- and {len(failed) - _MOST_SHOWN} more, listed in .failed")
    advice = " ".join(_advice([by_name[name] for name in failed]))
    return "\n".join([*lines, textwrap.fill(advice, 100)])
