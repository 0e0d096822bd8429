"""Time GPBoost's point estimate and standard errors for the cod survey with one field."""

import json
import sys
import time

import gpboost
import pandas as pd

data = pd.read_csv(sys.argv[1])
began = time.perf_counter()
columns = pd.get_dummies(data[["fyear", "depth_scaled", "depth_scaled2"]], dtype=float)
model = gpboost.GPModel(
    gp_coords=data[["X", "Y"]],
    cov_function="matern",
    cov_fct_shape=1.0,
    likelihood="tweedie",
    gp_approx="vecchia",
    num_neighbors=12,
)
model.fit(y=data["density"], X=columns)
model.get_coef(std_err=True)
print(json.dumps({"version": gpboost.__version__, "seconds": time.perf_counter() - began}))
