"""Time one whole call of ours in a new process, on a CSV file and a JSON job."""

import json
import sys
import time

import pandas as pd

import zeromass as zm

if __name__ == "__main__":
    data, job = pd.read_csv(sys.argv[1]), json.loads(sys.argv[2])
    seed, arguments = job.pop("seed"), job
    if "zeros" in job:
        kind, formula = job["zeros"]
        arguments["zeros"] = getattr(zm, kind)(formula)
    began = time.perf_counter()
    diagnostics = zm.Model(data=data, **arguments).fit(seed=seed).diagnostics
    seconds = time.perf_counter() - began
    print(json.dumps({"seconds": seconds, "ess": diagnostics.ess_bulk, "r_hat": diagnostics.r_hat}))
