"""Time one whole call of ours, and then any index, on a CSV file and a JSON job."""

import json
import sys
import time

import pandas as pd

import zeromass as zm
from benchmarks.speed.harness import peak_memory


def _since(began: float) -> dict[str, float]:
    return {"seconds": time.perf_counter() - began, "memory": peak_memory()}


if __name__ == "__main__":
    data, job = pd.read_csv(sys.argv[1]), json.loads(sys.argv[2])
    options = job.pop("fit")
    if "zeros" in job:
        kind, formula, *more = job["zeros"]
        job["zeros"] = getattr(zm, kind)(formula, **dict(*more))
    if power := job.pop("power", None):
        job["family"] = zm.families.Tweedie(p=power)
    index, again = job.pop("index", None), job.pop("again", False)
    grid = index and pd.read_csv(index.pop("grid"))
    began = time.perf_counter()
    fit = zm.Model(data=data, **job).fit(**options)
    found = fit.diagnostics
    result = _since(began) | {"ess": found.ess_bulk, "r_hat": found.r_hat, "k": found.pareto_k}
    result["columns"] = fit.idata["posterior"].sizes["mean_term"]
    summary = fit.summary()
    result["reported_ess"] = float(summary[["ess_bulk", "ess_tail"]].min(axis=None))
    if again:
        began = time.perf_counter()
        zm.Model(data=data, **job).fit(**options)
        result["again"] = time.perf_counter() - began
    if index:
        began = time.perf_counter()
        fit.total(grid, progress=False, **index)
        result["index"] = _since(began)
    print(json.dumps(result))
