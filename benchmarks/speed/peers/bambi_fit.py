"""Time a Bambi fit with nutpie. Runs in Bambi's environment, on a CSV file and a JSON job."""

import json
import sys
import time

import arviz as az
import bambi as bmb
import pandas as pd

data, job = pd.read_csv(sys.argv[1]), json.loads(sys.argv[2])
began = time.perf_counter()
parts = [f"psi {job['zero']}"] if job["zero"] else []
model = bmb.Model(bmb.Formula(job["formula"], *parts), data, family=job["family"])
idata = model.fit(
    job["draws"],
    chains=4,
    cores=2,
    inference_method="nutpie",
    random_seed=job["seed"],
    progressbar=False,
    **job["options"],
)
seconds = time.perf_counter() - began
ess = min(float(values.min()) for values in az.ess(idata.posterior.to_dataset()).values())
print(json.dumps({"version": bmb.__version__, "seconds": seconds, "ess": ess}))
