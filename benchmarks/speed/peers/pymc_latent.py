"""Time a latent AR(1) or dynamic occupancy, as a careful user would write them in PyMC."""

import json
import sys
import time

import arviz as az
import formulaic
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

import zeromass as zm


def rain(data: pd.DataFrame, kernel: bool) -> None:
    """Add two centred series under a Tweedie, which is ours or else a sum of 60 terms."""
    data = data.sort_values(["location", "date"])
    x = np.asarray(formulaic.model_matrix("location * (sin1 + cos1)", data))
    y, counts = data["precipitation"].to_numpy() / data["precipitation"].mean(), np.arange(1.0, 61)
    sd, rho = pm.HalfNormal("sd", 2.5), pm.Uniform("rho", -1, 1)
    series = pm.AR(
        "series",
        rho=rho,
        sigma=sd * pt.sqrt(1 - rho**2),
        init_dist=pm.Normal.dist(0, sd),
        ar_order=1,
        shape=(2, len(y) // 2),
    )
    log_mu = x @ pm.Normal("beta", 0, 2.5, shape=x.shape[1]) + series.ravel()
    log_phi, p = pm.Normal("log_phi", 0, 2.5), pm.Uniform("p", 1.01, 1.99)
    if kernel:
        zm.Tweedie("y", mu=pt.exp(log_mu), phi=pt.exp(log_phi), p=p, observed=y)
        return
    log_rate, alpha = (2 - p) * log_mu - log_phi - pt.log(2 - p), (2 - p) / (p - 1)
    log_z = np.log(y[y > 0]) - log_phi - pt.log(p - 1) - (p - 1) * log_mu[y > 0]
    terms = (log_rate[y > 0] + alpha * log_z)[:, None] * counts
    terms -= pt.gammaln(counts + 1) + pt.gammaln(counts * alpha)
    of_positives = pt.logsumexp(terms, axis=1) - pt.exp(log_z)
    pm.Potential("likelihood", of_positives.sum() - pt.exp(log_rate).sum())


def occupancy(data: pd.DataFrame) -> None:
    """Add the forward recursion, unrolled over the years and vectorised over the sites."""
    site, year = pd.factorize(data["site"])[0], (data["year"] - data["year"].min()).to_numpy()
    shape, y = (year.max() + 1, site.max() + 1), data["detected"].to_numpy()
    elevation, seen = data["elev_z"].groupby(site).first().to_numpy(), np.zeros(shape, bool)
    seen[year[y > 0], site[y > 0]] = True
    detection, changes = (
        pm.Normal("detection", 0, 2.5, shape=3),
        pm.Normal("b", 0, 2.5, shape=(3, 2)),
    )
    logit = np.asarray(formulaic.model_matrix("day_z + tod_z", data)) @ detection
    if_occupied = pt.exp(pt.zeros(shape)[year, site].inc(-pt.softplus((1 - 2 * y) * logit)))
    first, stay, enter = (pt.sigmoid(changes[k, 0] + changes[k, 1] * elevation) for k in range(3))
    empty, occupied = first * ~seen[0], (1 - first) * if_occupied[0]
    for now in range(1, shape[0]):
        later = empty * stay + occupied * enter
        empty, occupied = later * ~seen[now], (empty + occupied - later) * if_occupied[now]
    pm.Potential("likelihood", pt.log(empty + occupied).sum())


frame, model, draws = pd.read_csv(sys.argv[1]), sys.argv[2], int(sys.argv[3])
began = time.perf_counter()
with pm.Model():
    occupancy(frame) if model == "occupancy" else rain(frame, model == "kernel")
    options = {"random_seed": 1, "progressbar": False, "compute_convergence_checks": False}
    idata = pm.sample(
        draws, tune=min(draws, 400), chains=4, cores=2, nuts_sampler="nutpie", **options
    )
seconds = time.perf_counter() - began
reported = idata.posterior.to_dataset().drop_vars("series", errors="ignore")
ess = min(
    float(v.min()) for kind in ("bulk", "tail") for v in az.ess(reported, method=kind).values()
)
print(json.dumps({"version": pm.__version__, "seconds": seconds, "ess": ess}))
