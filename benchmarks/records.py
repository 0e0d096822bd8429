"""Turn a reference fit's record into a zeromass model, and into figures under our names."""

import json
import math
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import zeromass as zm

type Record = dict[str, Any]

_FAMILIES = {"nbinom2": "negative_binomial", "tweedie_with_counts": "tweedie"}


def load_records(path: Path) -> dict[str, Record]:
    """Return the records by id."""
    return {record["id"]: record for record in json.loads(path.read_text())}


def _kind(record: Record) -> tuple[str, str]:
    found = re.fullmatch(r"(?:(hurdle|zi|groupstate)_)?(.+)", record["family"])
    assert found is not None
    return found[1], _FAMILIES.get(found[2], found[2])


def build_model(record: Record, data: pd.DataFrame, **overrides: Any) -> zm.Model:
    """Return the record's model, with default priors."""
    if "subset" in record:
        data = data.query(record["subset"])
    formulas, (mechanism, family) = dict(record["formulas"]), _kind(record)
    for part, groups in record.get("random_effects", {}).items():
        if "|" not in formulas[part]:  # The quadrature records describe their intercept in words.
            formulas[part] += "".join(f" + (1 | {group})" for group in groups)
    arguments: dict[str, Any] = {"family": family}
    if rate := re.match(r"I\((\w+)/(\w+)\)(.*)", formulas["mean"]):
        formulas["mean"], arguments["exposure"] = rate[1] + rate[3], rate[2]
    arguments["dispersion"] = formulas.get("dispersion", "~ 1").partition(" + offset")[0]
    if "counts" in record:
        arguments["family"] = zm.families.Tweedie(events=record["counts"])
    if mechanism == "groupstate":
        group, formula = record.get("group", "site"), formulas["state"]
        if "first row" in record.get("note", ""):
            for name in re.findall(r"\w+", formula):
                data = data.assign(
                    **{f"first_{name}": data.groupby(group)[name].transform("first")}
                )
            formula = re.sub(r"(\w+)", r"first_\1", formula)
        arguments["zeros"] = zm.GroupState(formula, group=group)
    elif mechanism:
        arguments["zeros"] = {"hurdle": zm.Hurdle, "zi": zm.Inflated}[mechanism](formulas["zero"])
    return zm.Model(formulas["mean"], data, **(arguments | overrides))


def plain_name(name: str) -> str:
    """Return one of our parameter names as the records spell it."""
    return name.replace("[T.", "[").replace("first_", "")


def estimates(record: Record) -> pd.DataFrame:
    """Return ``est`` and ``se`` by parameter. Group sds are on the log scale."""
    sign = 1 if _kind(record)[1] == "tweedie" else -1  # The records give the log of a shape.
    rows = {
        f"{part}_coef[{label}]": ((sign if part == "dispersion" else 1) * value["est"], value["se"])
        for part, values in record["estimates"].items()
        for label, value in values.items()
    }
    constant = "dispersion_coef[Intercept]"
    if constant not in rows and (natural := record.get("phi", record.get("theta"))):
        rows[constant] = sign * math.log(natural), record.get("log_theta_se", math.nan)
    if "p" in record:
        rows["p"] = record["p"], record.get("p_se", math.nan)
    for part, groups in record.get("random_effects", {}).items():
        for group, figures in groups.items():
            for label, sd in figures["sd"].items():
                error = figures.get("log_sd_se", math.nan)
                rows[f"log {part}_{group}_sd[{label}]"] = math.log(sd), error
    return pd.DataFrame(rows, index=["est", "se"]).T


def agreement(fit: zm.Fit, record: Record) -> pd.DataFrame:
    """Return the record's ``est`` and ``se``, our ``mean`` and ``sd``, ``z`` and ``ratio``."""
    table, posterior = estimates(record), fit.idata["posterior"]
    ours = fit.summary().rename(index=plain_name)[["mean", "sd"]]
    for name in table.index[table.index.str.startswith("log ")]:
        variable, _, label = name[4:-1].partition("[")
        logs = np.log(posterior[variable].sel({f"{variable[:-3]}_term": label}))
        ours.loc[name] = float(logs.mean()), float(logs.std())
    table = table.join(ours)
    return table.assign(
        z=(table["mean"] - table["est"]) / table["se"], ratio=table["sd"] / table["se"]
    )


def disagrees(table: pd.DataFrame) -> pd.Series:
    """Say which parameters are over 0.5 standard errors off, or have an sd outside 0.75 to 1.33."""
    return (table["z"].abs() > 0.5) | (table["ratio"] < 0.75) | (table["ratio"] > 1.33)
