"""Small fits whose input 0.2.0 read otherwise than today. Only that release can write them."""

import json
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

import zeromass as zm

FOLDER = Path(__file__).with_name("format_1")
QUANTITIES = ("mean", "variance")


class Laplace(zm.priors.Prior):
    pass


def arrow(values):
    return pd.arrays.ArrowExtensionArray(pa.array(values))


def cases():
    """Return the formula, data and other arguments of each fit."""
    rng, i = np.random.default_rng(0), np.arange(24)
    counts, x, t = rng.poisson(2 + i % 4 * 3) + 1, rng.normal(size=24), 1 + i % 3 * 4
    grade = pd.Categorical.from_codes(i % 3, ["low", "mid", "high"], ordered=True)
    poisson = {"family": "poisson"}
    return {
        "gamma": (
            "y ~ k",
            pa.table({"y": rng.gamma(3, t), "t": t, "k": grade.as_unordered()}),
            {"family": "gamma", "exposure": "t"},
        ),
        "labels": (
            "y ~ mill + day + C(id) + (1 | g)",
            pd.DataFrame(
                {
                    "y": counts,
                    "mill": np.where(i % 3, "Old Mill", "Old\xa0Mill"),
                    "day": np.where(i % 5, "1 Jan 2021", "2 Feb 2021"),
                    "id": 1e16 + 2 * (i // 12),
                    "g": [Decimal(["0.5", "0.25", "10", "2"][k % 4]) for k in i],
                    "t": arrow(np.where(i, t, np.nan)),
                }
            ),
            poisson | {"exposure": "t"},
        ),
        # 0.2.0 wrote this one, and could not open it.
        "unopened": (
            "y ~ k + x",
            pd.DataFrame(
                {
                    "y": counts,
                    "k": arrow(grade),
                    "x": x,
                    "t": pd.arrays.FloatingArray(np.where(i, t, np.nan), i < 0),
                }
            ).set_axis(pd.cut(x, 3)),
            poisson | {"exposure": "t", "priors": {"mean_coef[x]": Laplace(mu=1, b=1)}},
        ),
    }


if __name__ == "__main__":
    assert zm.regression.storage.FORMAT_VERSION == 1, "Run this with zeromass 0.2.0."
    FOLDER.mkdir(exist_ok=True)
    predicted = {}
    for name, (formula, data, arguments) in cases().items():
        fit = zm.Model(formula, data, **arguments).fit(draws=20, chains=1, seed=1, retry=False)
        fit.save(FOLDER / f"{name}.nc")
        predicted[name] = {what: fit.predict(what=what)["mean"].tolist() for what in QUANTITIES}
    (FOLDER / "predicted.json").write_text(json.dumps(predicted) + "\n")
