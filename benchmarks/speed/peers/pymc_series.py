"""Time the Tweedie as it is written by hand in PyMC, with 60 terms, on a CSV file and a job."""

import json
import sys
import time

import arviz as az
import formulaic
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

data, job = pd.read_csv(sys.argv[1]), json.loads(sys.argv[2])
began = time.perf_counter()
y, x = map(np.asarray, formulaic.model_matrix(job["formula"], data))
# It gets the help that a careful user would give: scaled data, and no series for the zeros.
x = np.column_stack([x[:, 0], (x[:, 1:] - x[:, 1:].mean(axis=0)) / x[:, 1:].std(axis=0)])
y, counts = y[:, 0] / y.mean(), np.arange(1.0, 61.0)
positive = y > 0
with pm.Model():
    log_mu = x @ pm.Normal("beta", 0, 2.5, shape=x.shape[1])
    log_phi, p = pm.Normal("log_phi", 0, 2.5), pm.Uniform("p", 1.01, 1.99)
    log_rate, alpha = (2 - p) * log_mu - log_phi - pt.log(2 - p), (2 - p) / (p - 1)
    log_z = np.log(y[positive]) - log_phi - pt.log(p - 1) - (p - 1) * log_mu[positive]
    terms = (log_rate[positive] + alpha * log_z)[:, None] * counts - (
        pt.gammaln(counts + 1) + pt.gammaln(counts * alpha)
    )
    of_positives = pt.logsumexp(terms, axis=1) - pt.exp(log_z)
    pm.Potential("likelihood", of_positives.sum() - pt.exp(log_rate).sum())
    idata = pm.sample(chains=4, cores=2, random_seed=1, progressbar=False, **job["options"])
seconds = time.perf_counter() - began
ess = min(float(values.min()) for values in az.ess(idata.posterior.to_dataset()).values())
print(json.dumps({"version": pm.__version__, "seconds": seconds, "ess": ess}))
