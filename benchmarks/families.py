"""Set the families of counts, shares and heavy tails against other tools, and test weights."""

import argparse
import json
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

import zeromass as zm
from benchmarks.records import Record, plain_name
from benchmarks.space_time import SEASON
from benchmarks.speed.harness import heading, row

# The records' standard errors are the models' own.
_OWN: dict[str, Any] = {"seed": 1, "progress": False, "robust": False}
_FAMILIES = {
    "binomial": "binomial",
    "betabinomial": "beta_binomial",
    "compois": "com_poisson",
    "nbinom1": "negative_binomial_1",
    "beta": "beta",
    "gengamma": "generalized_gamma",
}
_MECHANISMS = {"zi": zm.Inflated, "hurdle": zm.Hurdle}
_POPULATION, _VILLAGE, _SURVEYS = 200_000, 20, 300


def _model(record: Record, data: pd.DataFrame) -> zm.Model:
    formulas, (mechanism, _, name) = record["formulas"], record["family"].rpartition("_")
    if "power" in formulas:
        data = data.assign(doy=pd.to_datetime(data["date"]).dt.dayofyear)
        return zm.Model(SEASON, data, family=zm.families.Tweedie(p=formulas["power"]))
    if "subset" in record:
        data = data[data["species"].isin(re.findall(r"'(\w+)'", record["subset"]))]
    arguments = {"family": _FAMILIES[name], "dispersion": formulas.get("dispersion", "~ 1")}
    arguments |= {"zeros": _MECHANISMS[mechanism](formulas["zero"])} if mechanism else {}
    arguments |= {"trials": "los"} if "cbind" in formulas["mean"] else {}
    return zm.Model(re.sub(r"cbind\((\w+).*?\)", r"\1", formulas["mean"]), data, **arguments)


def _agreement(fit: zm.Fit, record: Record) -> pd.DataFrame:
    """Return each parameter's distance in standard errors, and its sd over that error."""
    ours, theirs = fit.summary().rename(index=plain_name), {}
    for part, values in record["estimates"].items():
        sign = -1 if part == "dispersion" and "beta" in record["family"] else 1
        for label, own in values.items():
            theirs[f"{part.replace('power', 'p')}_coef[{label}]"] = sign * own["est"], own["se"]
    for key, own in record.get("variance_parameters", {}).items():
        if key.startswith("sd_"):
            theirs[f"{key[3:]}_sd[Intercept]"] = own["est"], own["se"]
        elif key in ("sigma", "Q"):
            theirs[key] = own["est"], own["se"]
    if "Q" in theirs:
        q = fit.idata["posterior"]["tail"] / fit.idata["posterior"]["sigma"]
        ours.loc["Q", ["mean", "sd"]] = float(q.mean()), float(q.std())
    table = pd.DataFrame(theirs, index=["est", "se"]).T.join(ours)
    distance = (table["mean"] - table["est"]).abs() / table["se"]
    return pd.DataFrame({"z": distance, "ratio": table["sd"] / table["se"]})


def records(data: Path, reference: Path) -> Iterator[str]:
    """Yield each record's convergence and agreement."""
    yield heading("Record", "R-hat", "ESS", "Divergences", "Largest distance", "sd / se")
    for name, record in json.loads(reference.read_text()).items():
        if record["family"].rpartition("_")[2] in _FAMILIES or "twlss" in name:
            fit = _model(record, pd.read_csv(data / record["data_file"])).fit(**_OWN)
            table, found = _agreement(fit, record), fit.diagnostics
            yield row(
                name + " (warns)" * (not found.ok),
                *(f"{found.r_hat:.3f}", f"{min(found.ess_bulk, found.ess_tail):,.0f}"),
                found.divergences,
                f"{table['z'].max(skipna=False):.2f}, `{table['z'].idxmax()}`",
                f"{table['ratio'].min():.2f} to {table['ratio'].max():.2f}",
            )


def claims(data: Path, reference: Path) -> Iterator[str]:
    """Yield the high quantiles of freMTPL2's single claims, and each family's."""
    policies, levels = pd.read_csv(data / "fremtpl2.csv.gz"), (0.99, 0.999)
    single = policies[policies["ClaimNbSev"] == 1]
    yield heading(f"{len(single):,} claims", *(f"{level:.1%}" for level in levels))
    yield row("Observed", *(f"{value:,.0f}" for value in single["ClaimAmount"].quantile(levels)))
    for family in ("gamma", "lognormal", "generalized_gamma"):
        fit = zm.Model("ClaimAmount ~ 1", single, family=family).fit(**_OWN)
        found = (fit.predict(single[:1], "quantile", at=level)["mean"].item() for level in levels)
        yield row(f"`{family}`", *(f"{value:,.0f}" for value in found))


def _population(rng: np.random.Generator) -> pd.DataFrame:
    """Return people in villages, whose spending no family here describes exactly."""
    village, x = np.arange(_POPULATION) // _VILLAGE, rng.normal(size=_POPULATION)
    shared, own = rng.normal(0, 0.3, village.max() + 1)[village], rng.normal(0, 0.4, _POPULATION)
    spends = rng.random(_POPULATION) < expit(0.5 + 0.5 * x + own)
    y = spends * rng.gamma(2, np.exp(0.4 * x + shared + own))
    return pd.DataFrame({"y": y, "x": x, "village": village, "need": shared + own, "of": shared})


def _answers(fit: zm.Fit, people: pd.DataFrame) -> pd.DataFrame:
    table = fit.summary(prob=0.95).rename(columns={"eti95_lb": "lower", "eti95_ub": "upper"})
    return pd.concat([table[:2], fit.total(people[:100], prob=0.95)])


def weights(data: Path, reference: Path) -> Iterator[str]:
    """Yield how often 95% intervals hold the census values, where need decides who is sampled."""
    rng = np.random.default_rng(0)
    people, names = _population(rng), ["Intercept", "Slope", "Total of 100 people"]
    two_part = {"family": "gamma", "zeros": zm.Hurdle("~ x")}
    yield heading("Model", "Sampled", "Weights", *names)
    for label, model, unit in (("Tweedie", {}, None), ("Hurdle Gamma", two_part, "village")):
        census = zm.Model("y ~ x", people, **model).fit(**_OWN)
        truth = _answers(census, people)["mean"]
        chance = expit(2 * people["of" if unit else "need"])
        chance, held = chance * 2000 / chance.sum(), {"yes": list[Any](), "no": list[Any]()}
        for seed in range(_SURVEYS):
            luck = rng.random(_POPULATION)[people[unit] if unit else people.index]
            sample = people.assign(w=1 / chance)[luck < chance]
            for kind, own in held.items() if seed < _SURVEYS / 6 else [("yes", held["yes"])]:
                given = model | ({"sampling_weights": "w"} if kind == "yes" else {})
                fit = zm.Model("y ~ x", sample, **given).fit(
                    500, 2, seed, progress=False, cluster=unit
                )
                found = _answers(fit, people)
                own.append(truth.between(found["lower"], found["upper"]))
        for kind, own in held.items():
            shares = (f"{share:.1%}" for share in np.mean(own, axis=0))
            yield row(label, f"{len(own)} times, by {unit or 'person'}", kind, *shares)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (records, claims, weights)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of data files")
    parser.add_argument("--reference", type=Path, required=True, help="the records, as JSON")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for part in options.only:
        print()
        for line in parts[part](options.data, options.reference):
            print(line, flush=True)
