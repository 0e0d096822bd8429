"""Set fields, series, areal effects and Markov states against other tools, and against refits."""

import argparse
import json
import warnings
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import zeromass as zm
from benchmarks.speed.harness import heading, row

_QUIET: dict[str, Any] = {"seed": 1, "progress": False}
COD = "density ~ 0 + fyear + depth_scaled + depth_scaled2 + gp(X, Y{0})"
YEARLY = COD + " + gp(X, Y, by=year{0})"
SEASON = "precipitation ~ location + s(doy, by=location, period=366, k=11)"
_SURVEYS = COD + " + gp(X, Y, by=survey, time='{1}')"
_HURDLE: dict[str, Any] = {"family": "gamma", "zeros": zm.Hurdle()}
_FIELDS = {"range": "gp(X, Y)_range", "sd_spatial": "gp(X, Y)_sd"}
_FIELDS["sd_spatiotemporal"] = "gp(X, Y, by=year)_sd"
_PARTS = {"stay_empty": "stay", "extinction": "enter"}
_REFITTED = 12


class Study:
    """The data and the records, and each model's fit."""

    def __init__(self, data: Path, reference: Path) -> None:
        self.records = json.loads(reference.read_text())
        cod, rain = (pd.read_csv(data / f"{name}.csv") for name in ("pcod", "rain_seattle_nyc"))
        self.cod = cod.assign(survey=cod["year"].rank(method="dense"))
        self.rain = rain.assign(doy=pd.to_datetime(rain["date"]).dt.dayofyear)
        self.seattle = self.rain[self.rain["location"] == "Seattle"]
        years = cod[["year", "fyear"]].drop_duplicates()
        self.grid = pd.read_csv(data / "pcod_grid.csv.gz").merge(years, how="cross")
        self.sids, self.warblers = (
            pd.read_csv(data / name) for name in ("nc_sids.csv", "hubbard_warbler.csv.gz")
        )
        self.counties = {"family": "poisson", "exposure": "births74"}
        # In both directions, so that a county that is left out is still an area.
        pairs = pd.read_csv(data / "nc_sids_edges.csv").to_numpy()
        self.counties["neighbors"] = {"county": np.vstack([pairs, pairs[:, ::-1]])}
        self.fit = cache(lambda name: zm.Model(**self.arguments(name)).fit(**_QUIET))

    def arguments(self, name: str) -> dict[str, Any]:
        """Return those of ``zm.Model`` for a record."""
        covariate = "nonwhite74 + " * ("nonwhite" in name)
        state = zm.MarkovState(
            "~ elev_z", group="site", time="year", stay="~ elev_z", enter="~ elev_z"
        )
        formula, data, others = {
            "pcod_tw_iid_nomesh": (YEARLY.format(""), self.cod, {}),
            "doubled": (YEARLY.format(", nearest=24"), self.cod, {}),
            "pcod_tw_spatial_c10": (COD.format(""), self.cod, {}),
            "pcod_tw_ar1_c10": (_SURVEYS.format("", "ar1"), self.cod, {}),
            "pcod_tw_rw_c10": (_SURVEYS.format("", "rw"), self.cod, {}),
            "pcod_hgamma_iid_c10": (YEARLY.format(""), self.cod, _HURDLE),
            "rain_tw_ar1_exact": (
                "precipitation ~ location * (sin1 + cos1) + ar1(date, by=location)",
                self.rain,
                {},
            ),
            "rain_seattle_tw_ar1_exact": (
                "precipitation ~ sin1 + cos1 + ar1(date)",
                self.seattle,
                {},
            ),
            "rain_tw_cyclic_mgcv": (SEASON, self.rain, {}),
            "hubbard_colext_unmarked": (
                "detected ~ day_z + tod_z",
                self.warblers,
                {"family": "bernoulli", "zeros": state},
            ),
        }.get(name) or (f"sids74 ~ {covariate}car(county)", self.sids, self.counties)
        if "icar" in name:  # BYM2 with all its variance in the CAR.
            others = others | {"priors": {"mean_car(county)_share": zm.priors.Uniform(0.999, 1)}}
        return {"formula": formula, "data": data, **others}

    def _distances(self, name: str) -> pd.DataFrame:
        """Return our mean and sd, and the record's estimate and error, for all that both have."""
        fit, record = self.fit(name), self.records[name]
        ours = fit.summary().rename(index=lambda label: label.replace("[T.", "["))
        derived, theirs = record["derived"], {}
        for part, own in record["estimates"].items():
            theirs |= {f"{_PARTS.get(part, part)}_coef[{k}]": v for k, v in own.items()}
        for key, own in record.get("variance_parameters", {}).items():
            ending = _FIELDS.get(key, key)
            found = [k for k in ours.index if k == key or k.endswith(f"_{ending}")]
            theirs |= {k: own | derived.get("one_step", {}).get(key, {}) for k in found[:1]}
        pairs = [
            (*ours.loc[k, ["mean", "sd"]], v["est"], v["se"])
            for k, v in theirs.items()
            if "se" in v
        ]
        for own in derived.get("fitted_mean", []) + derived.get("rate_per_1000", []):
            new = pd.DataFrame([own]).assign(births74=1000)
            new = new.merge(self.sids[["county", "nonwhite74"]]) if "county" in own else new
            draws = fit.predict_draws(new, "mean", seed=1).to_numpy()
            if "log_se" in own:
                draws, own = np.log(draws), {"est": np.log(own["est"]), "se": own["log_se"]}
            pairs.append((draws.mean(), draws.std(), own["est"], own["se"]))
        return pd.DataFrame(pairs, columns=["mean", "sd", "est", "se"])

    def records_table(self) -> Iterator[str]:
        """Yield each record's convergence and agreement. Those of a mesh have only the first."""
        yield heading(
            "Record", "R-hat", "ESS", "Divergences", "Largest distance", "sd / se", "Fails"
        )
        kinds = "nomesh", "exact", "nc_sids", "colext", "tw_cyclic", "spatial_c", "1_c10", "rw_c"
        for name in (k for k in self.records if any(map(k.__contains__, (*kinds, "hgamma")))):
            fit, agreement = self.fit(name), ["", ""]
            table = fit.summary()
            if not name.endswith("c10"):
                own = self._distances(name)
                z, ratio = (own["mean"] - own["est"]).abs() / own["se"], own["sd"] / own["se"]
                agreement = [f"{z.max():.2f}", f"{ratio.min():.2f} to {ratio.max():.2f}"]
            ess = table[["ess_bulk", "ess_tail"]].min(axis=None)
            failed = ", ".join(k for k in fit.check(progress=False).failed if "_in_" in k)
            figures = f"{table['r_hat'].max():.3f}", f"{ess:,.0f}", fit.diagnostics.divergences
            yield row(name + " (warns)" * (not fit.diagnostics.ok), *figures, *agreement, failed)

    def index(self) -> Iterator[str]:
        """Yield the cod's index against the record's, and how far more neighbours move it."""
        usual, doubled = self.fit("pcod_tw_iid_nomesh"), self.fit("doubled")
        tables = [own.total(self.grid, by="year", times=4, **_QUIET) for own in (usual, doubled)]
        medians = [own["median"] for own in self.records["pcod_tw_iid_nomesh"]["derived"]["index"]]
        errors = tables[0]["median"] / medians - 1
        yield f"The medians are {errors.min():+.1%} to {errors.max():+.1%} from the record's."
        cells = self.grid.sample(500, random_state=0)
        logs = (np.log(own.predict_draws(cells, "mean", seed=1)) for own in (usual, doubled))
        dims = ["chain", "draw"]
        summaries = {
            "parameters": [usual.summary(), doubled.summary()],
            "index": tables,
            "cells' log means": [{"mean": v.mean(dims), "sd": v.std(dims)} for v in logs],
        }
        for name, (one, other) in summaries.items():
            moves = np.abs(other["mean"] - one["mean"]) / one["sd"]
            yield f"Doubling nearest= moves the {name} by at most {float(moves.max()):.2f} sd."

    def loo(self) -> Iterator[str]:
        """Yield the errors of the rows of highest Pareto k, and of as many random ones."""
        yield heading("Model", "Rows", "Refitted by `loo`", "Random rows", "Worst k", "Largest")
        cod = self.cod[self.cod["year"] <= 2004]
        cases = {
            "car": self.arguments("nc_sids_bym2_pymc"),
            "ar1": self.arguments("rain_seattle_tw_ar1_exact") | {"data": self.seattle[:365]},
            "two fields": self.arguments("pcod_tw_iid_nomesh") | {"data": cod},
        }
        for name, arguments in cases.items():
            data = arguments.pop("data")
            loo = zm.Model(data=data, **arguments).fit(**_QUIET).loo(progress=False)
            scores, worst = (
                loo.elpd_i.to_series(),
                loo.pareto_k.to_series().nlargest(_REFITTED // 2),
            )
            errors = []
            for label in [*worst.index, *scores.sample(_REFITTED // 2, random_state=0).index]:
                rest = zm.Model(data=data.drop(label), **arguments).fit(retry=False, **_QUIET)
                errors.append(abs(rest.evaluate(data.loc[[label]], **_QUIET).elpd - scores[label]))
            figures = *np.reshape(errors, (2, -1)).mean(axis=1)[::-1], max(errors)
            yield row(name, len(data), len(loo.refitted), *(f"{x:.3f}" for x in figures))


if __name__ == "__main__":
    parts = ["records_table", "index", "loo"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of data files")
    parser.add_argument("--reference", type=Path, required=True, help="the records, as JSON")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    study = Study(options.data, options.reference)
    for part in options.only:
        print()
        for line in getattr(study, part)():
            print(line, flush=True)
