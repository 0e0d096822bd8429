"""Fit every reference record with default settings, and set the posterior against it."""

import argparse
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import zeromass as zm
from benchmarks.marginal import Marginal
from benchmarks.records import Record, agreement, build_model, disagrees, load_records

_IMPORTANCE_BUDGET, _MOST_PROFILED = 200_000_000, 200_000
# The records' standard errors are the models' own.
_OWN: dict[str, Any] = {"seed": 1, "progress": False, "robust": False}


def _only_estimates_count(record: Record) -> bool:
    """Say whether its standard errors are of another kind: Pearson's, or given phi and p."""
    return record["tool"].startswith("cplm")


def _explain(fit: zm.Fit, table: pd.DataFrame) -> str:
    """Profile the worst parameter, and find its posterior again by importance sampling."""
    name = np.maximum(
        table["z"].abs() / 0.5, np.abs(np.log(table["ratio"])) / np.log(1.33)
    ).idxmax()
    marginal, row = Marginal(fit), table.loc[name]
    k = marginal.names.index(name)
    estimates, found = (
        table["est"][marginal.names].to_numpy(),
        f"`{name}` | {row['z']:+.2f}, {row['ratio']:.2f}",
    )
    if marginal.plan.evaluations > _MOST_PROFILED:
        theirs, ours = marginal.log_likelihood(np.array([estimates, marginal.sample.mean(axis=0)]))
        return f"{found} | | log-likelihood {ours - theirs:+.1f} at our mean | "
    peak, height = marginal.maximise(estimates)
    lean = np.cov(marginal.sample.T)[k] / marginal.sample[:, k].var()
    drops = [height - marginal.maximise(peak + side * row["se"] * lean, k)[1] for side in (-2, 2)]
    points, weights = marginal.importance_sample(
        int(np.clip(_IMPORTANCE_BUDGET / marginal.plan.evaluations, 400, 40_000))
    )
    mean = weights @ points[:, k]
    sd = np.sqrt(weights @ (points[:, k] - mean) ** 2)
    z, exact = (np.array([mean, peak[k]]) - row["est"]) / row["se"]
    again = f"{z:+.2f}, {sd / row['se']:.2f} ({1 / (weights**2).sum():.0f})"
    return f"{found} | {again} | {exact:+.2f} | {drops[0]:.1f}, {drops[1]:.1f}"


def _zhang(record: Record, data: pd.DataFrame) -> str:
    """Return the FineRoot posterior under the priors of Zhang (2013), beside the published one."""
    priors = {
        "mean_coef": zm.priors.Normal(0, 100),
        "phi": zm.priors.Uniform(0, 100),
        "p": zm.priors.Uniform(1, 2),
        "mean_Plant_var": zm.priors.InverseGamma(0.001, 0.001),
    }
    fit, published = (
        build_model(record, data, priors=priors).fit(**_OWN),
        record["published"]["bayesian"][0],
    )
    ours = fit.summary().rename(index=lambda name: name.replace("[T.", "["))
    theirs = {f"mean_coef[{k}]": f"{v['est']} ({v['se']})" for k, v in published["mean"].items()}
    theirs |= {
        "phi": published["phi"],
        "p": published["p"],
        "mean_Plant_sd[Intercept]": published["sd"],
    }
    lines = [
        f"| `{k}` | {ours.at[k, 'mean']:.3f} ({ours.at[k, 'sd']:.2f}) | {v} |"
        for k, v in theirs.items()
    ]
    median = float(fit.idata["posterior"]["mean_Plant_sd"].median())
    lines.append(f"| its median | {median:.3f} | |")
    return "\n".join(
        [
            "| Parameter | Ours: mean (sd) | Published |",
            "|---|---|---|",
            *lines,
            "",
            str(fit.diagnostics),
        ]
    )


def main(data_dir: Path, reference: Path, only: str) -> None:
    """Print the table of all records, then the one that explains those that differ."""
    warnings.simplefilter("ignore", zm.PriorWarning)
    records = {
        name: record for name, record in load_records(reference).items() if re.search(only, name)
    }
    fits: dict[str, zm.Fit] = {}
    explained = []
    print(
        "| Record | R-hat | ESS | Divergences | Largest distance | sd / se | Outside "
        "|\n|---|---|---|---|---|---|---|"
    )
    for name, record in records.items():
        model = build_model(record, pd.read_csv(data_dir / record["data_file"]))
        first = repr(model) not in fits  # Several tools fitted some models.
        fit = fits[repr(model)] = model.fit(**_OWN) if first else fits[repr(model)]
        table, d = agreement(fit, record), fit.diagnostics
        if _only_estimates_count(record):
            table = table.assign(
                z=(table["mean"] - table["est"]) / table["sd"], ratio=np.nan
            ).dropna(subset="se")
        ratios = (
            ""
            if table["ratio"].isna().all()
            else f"{table['ratio'].min():.2f} to {table['ratio'].max():.2f}"
        )
        outside = disagrees(table)
        print(
            f"| {name} | {d.r_hat:.3f} | {min(d.ess_bulk, d.ess_tail):,.0f} | {d.divergences} | "
            f"{table['z'].abs().max():.2f} | {ratios} | {outside.sum() or ''} |",
            flush=True,
        )
        if outside.any():
            explained.append(f"| {name} | {_explain(fit, table)} |")
    print(
        "\n| Record | Parameter | Our fit | Importance sampling (ESS) | Exact maximum | Profile "
        "|\n|---|---|---|---|---|---|"
    )
    print("\n".join(explained))
    if record := records.get("fineroot_tw_ri_tmb"):
        print("\n" + _zhang(record, pd.read_csv(data_dir / record["data_file"])))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of data files")
    parser.add_argument("--reference", type=Path, required=True, help="the records, as JSON")
    parser.add_argument("--only", default="", help="a pattern that the records' ids must match")
    arguments = parser.parse_args()
    main(arguments.data, arguments.reference, arguments.only)
