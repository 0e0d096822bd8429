"""What a widened fit reports: the model's own estimates, with the wide draws' spread."""

import json
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from html import escape
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import xarray as xr

from zeromass.inference.posterior import Draws
from zeromass.inference.summary import parameter_table


@dataclass(frozen=True, eq=False)
class Robust:
    """By how much a fit's intervals were widened, and why. It prints as a sentence.

    Attributes
    ----------
    factors : Series
        For each parameter in the summary, its sd over the model's own.
    reason : str
        What called for it.
    clusters : str
        The groupings within which scores were summed, if any.
    inflated : str
        The group sds that the misfit had inflated, if any.
    estimated_again : tuple of str
        The variables that were then estimated again. No other estimate has changed.
    doubt : str
        Any reason not to trust that second run of the sampler.
    """

    factors: pd.Series
    reason: str
    clusters: str
    inflated: str
    doubt: str
    estimated_again: tuple[str, ...]

    @classmethod
    def of(cls, idata: xr.DataTree) -> Robust | None:
        """Return it from a fit's groups, or None if nothing was widened."""
        if "robust_posterior" not in idata:
            return None
        own, wide = (_shown(idata[name].to_dataset()) for name in ("posterior", "robust_posterior"))
        facts = idata["robust_posterior"].attrs
        texts = {k: str(facts.get(k, "")) for k in ("reason", "clusters", "inflated", "doubt")}
        again = tuple(json.loads(facts.get("estimated_again", "[]")))
        return cls((wide.std() / own.std()).rename("factor"), **texts, estimated_again=again)

    def __repr__(self) -> str:
        of_mean = self.factors[self.factors.index.str.startswith("mean_coef[")]
        low, high = (
            f"{x:.2f}" for x in (of_mean if len(of_mean) else self.factors).agg(["min", "max"])
        )
        widest = self.factors.fillna(1).idxmax()
        text = f"Intervals are widened, as {self.reason}: "
        text += f"{' to '.join(dict.fromkeys([low, high]))} times"
        text += " for the mean's coefficients" * bool(len(of_mean))
        if self.factors[widest] > 1.05 * float(high):
            text += f", and {self.factors[widest]:.2f} for {widest}"
        text += "." + f" Scores are summed within {self.clusters}." * bool(self.clusters)
        if self.inflated:
            text += (
                f" The misfit had inflated {self.inflated}, which is estimated again, with the "
                "family's other parameters."
            )
        return f"{text} {self.doubt}".strip()


def _shown(posterior: xr.Dataset) -> pd.DataFrame:
    """Return the draws of the parameters in a summary, under their names there."""
    columns: dict[str, np.ndarray] = {}
    for name, variable in posterior.items():
        if not str(name).endswith("_effect"):
            values = variable.to_numpy().reshape(variable.shape[0] * variable.shape[1], -1)
            labels = [f"[{x}]" for dim in variable.dims[2:] for x in variable[dim].to_numpy()]
            columns |= {f"{name}{k}": v for k, v in zip(labels or [""], values.T, strict=False)}
    return pd.DataFrame(columns)


class NotedTable(pd.DataFrame):
    """A table with a note beneath it, such as that its intervals were widened."""

    _metadata: ClassVar[list[str]] = ["note"]
    note = ""

    @property
    def _constructor(self) -> type[NotedTable]:
        return NotedTable

    def __repr__(self) -> str:
        return f"{super().__repr__()}\n\n{textwrap.fill(self.note, 100)}".rstrip()

    def _repr_html_(self) -> str | None:
        table = super()._repr_html_()
        return table and f"{table}<p>{escape(self.note)}</p>"


def noted(table: pd.DataFrame, note: Robust | str | None) -> pd.DataFrame:
    """Return a table with a note beneath it, if there is one."""
    if not note:
        return table
    table = NotedTable(table)
    table.note = str(note)
    return table


def estimates(own: Draws, wide: Draws, again: Sequence[str]) -> Draws:
    """Return the draws whose averages are reported, with the variables estimated again.

    Wide draws would raise every mean, so all but the effects are drawn in to their former spread.
    """
    values = dict(own.values)
    for name in again:
        values[name] = new = wide.values[name]
        if not name.endswith("_effect"):
            ratio = np.median(own.values[name].std(axis=0) / new.std(axis=0))
            values[name] = new + max(1 - ratio, 0) * (new.mean(axis=0) - new)
    return replace(own, values=values)


def keep_means(wide: np.ndarray, own: np.ndarray, bounds: Any) -> np.ndarray:
    """Return wide draws with the means of others, shifted or else scaled towards a bound."""
    (lower, upper), mean, wanted = bounds, wide.mean(axis=0), own.mean(axis=0)
    if np.all(np.isinf(lower) & np.isinf(upper)):
        return wide + (wanted - mean)
    end = np.where(np.isinf(upper) | (np.isfinite(lower) & (mean > wanted)), lower, upper)
    with np.errstate(all="ignore"):
        factor = (wanted - end) / (mean - end)
    return end + (wide - end) * np.where(np.isfinite(factor) & (factor > 0), factor, 1)


def with_spread(own: pd.DataFrame, wide: pd.DataFrame) -> pd.DataFrame:
    """Return a table with the sds and intervals of a wider one. None of them narrows."""
    wider = {"sd": np.maximum, "lower": np.fmin, "upper": np.fmax}
    kinds = {name: wider.get(str(name).rpartition("_")[2]) for name in own}
    return own.assign(
        **{k: pick(own[k].to_numpy(), wide[k].to_numpy()) for k, pick in kinds.items() if pick}
    )


def robust_table(idata: xr.DataTree, robust: Robust, prob: float) -> pd.DataFrame:
    """Return the summary of the parameters, with the wide draws' sds and intervals."""
    own, wide = (idata[name].to_dataset() for name in ("posterior", "robust_posterior"))
    own = own.assign({name: wide[name] for name in robust.estimated_again})
    groups = {name: node.to_dataset() for name, node in idata.children.items()}
    table = parameter_table(xr.DataTree.from_dict(groups | {"posterior": own}), prob)
    values = _shown(wide).to_numpy()
    factors = values.std(axis=0, ddof=1) / table["sd"]
    table[["sd", "mcse_sd"]] = table[["sd", "mcse_sd"]].mul(factors, axis=0)
    ends = [name for name in table if name.startswith("eti")]
    table[ends] = np.quantile(values, [(1 - prob) / 2, (1 + prob) / 2], axis=0).T
    return table
