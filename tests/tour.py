"""Use each part of the package once, in a process of its own: ``python -m tests.tour``."""

import tempfile
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pyarrow as pa
import pymc as pm
from numpy.testing import assert_allclose

import zeromass as zm


def claims(size=300):
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=size), rng.integers(12, size=size)
    mean = np.exp(0.3 + 0.5 * x + rng.normal(0, 0.3, 12)[g])
    y = zm.stats.tweedie(mean, 2.0, 1.5).rvs(random_state=rng)
    day = pd.date_range("2020", periods=size)
    return pd.DataFrame({"y": y, "x": x, "f": rng.choice(list("abc"), size), "g": g, "day": day})


def tour(folder):
    data, quiet = claims(), {"seed": 1, "progress": False}
    print(zm.screen(data["y"]))
    model = zm.Model("y ~ x + f + (1 | g)", data, priors={"mean_coef[x]": zm.priors.Normal(0, 1)})
    print(model, model.prior_check(seed=1), sep="\n")
    fit = model.fit(**quiet)
    assert abs(fit.idata.posterior["mean_coef"].sel(mean_term="x").mean() - 0.5) < 0.2
    print(fit, fit.summary(), fit.check(seed=1), fit.effect("x"), fit.residuals(), sep="\n")
    print(fit.events(), fit.loo(), fit.loo(leave_out="g"), fit.to_arviz(), sep="\n")

    hurdle = zm.Model(
        "y ~ s(x) + poly(day, 2) + scale(g)",
        pa.Table.from_pandas(data),
        family="gamma",
        zeros=zm.Hurdle("~ x"),
    ).fit(**quiet)
    quick = zm.Model("y ~ x", data).fit(method="laplace", **quiet)
    comparison = zm.compare({"tweedie": fit, "hurdle": hurdle, "quick": quick})
    print(comparison, quick.kfold(2), sep="\n")
    for figure in (fit.plot(), fit.effect("x").plot(), comparison.plot()):
        figure.savefig(folder / "figure.png")
    fit.report(folder / "report.html")

    for saved in (fit, hurdle):
        saved.save(folder / "fit.nc")
        loaded = zm.load(folder / "fit.nc")
        assert_allclose(loaded.predict(data[:5])["mean"], saved.predict(data[:5])["mean"])
    print(zm.load(Path(__file__).parent / "reference" / "fit_format_1.nc").predict())
    print(zm.datasets.rainfall(), zm.datasets.salamanders(), sep="\n")

    with pm.Model():
        zm.Tweedie("y", pm.LogNormal("mu"), pm.LogNormal("phi"), 1.5, observed=data["y"])
        idata = pm.sample(200, chains=2, random_seed=1, progressbar=False)
        pm.sample_posterior_predictive(idata, extend_inferencedata=True, progressbar=False)
    print(zm.check(idata, "y"))
    print(model.to_pymc().point_logps())


if __name__ == "__main__":
    matplotlib.use("Agg")
    with tempfile.TemporaryDirectory() as name:
        tour(Path(name))
