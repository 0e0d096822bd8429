"""Run a timed script in a new process, and word the results as rows of a table."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

HERE = Path(__file__).parent
PEERS = HERE.parents[1] / ".peers"
RANDHIE = "meddol ~ logc + idp + physlm + disea + xage + female + child"
RAIN = "precipitation ~ location * (sin1 + cos1)"
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"), "1")
# Below this a peer has not converged, and its effective draws a second say little.
_LEAST_ESS = 100
_SCRATCH = tempfile.TemporaryDirectory()
SCRATCH = Path(_SCRATCH.name)

type Result = dict[str, Any]


def python(name: str) -> Path:
    """Return a peer's interpreter."""
    return PEERS / name / "bin/python"


def rscript(name: str) -> Path | str | None:
    """Return a peer's R, or else the machine's."""
    own = PEERS / name / "bin/Rscript"
    return own if own.exists() else shutil.which("Rscript")


def run(
    program: Path | str | None,
    script: str,
    *arguments: Any,
    environment: Mapping[str, str] = {},
    timeout: float | None = None,
) -> Result | None:
    """Return what a script prints as JSON and its process's time, or None if not installed."""
    if program is None or not Path(program).exists():
        return None
    words = [json.dumps(item) if isinstance(item, dict) else str(item) for item in arguments]
    began = time.perf_counter()
    done = subprocess.run(
        [program, HERE / script, *words],
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHONPATH": str(HERE.parents[1]), **environment},
        timeout=timeout,
        check=False,
    )
    if "there is no package called" in done.stderr or "ModuleNotFoundError" in done.stderr:
        return None
    if done.returncode:
        raise RuntimeError(done.stderr[-3000:])
    return json.loads(done.stdout.splitlines()[-1]) | {"process": time.perf_counter() - began}


def peak_memory() -> float:
    """Return this process's peak, in GB. ``getrusage`` would include its parent's."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024e-9


def csv(data: pd.DataFrame) -> Path:
    """Write the data for a script to read."""
    data.to_csv(path := SCRATCH / "data.csv", index=False)
    return path


def median(attempt: Callable[[int], Result | None], repeats: int) -> Result | None:
    """Return the run of median time, over seeds from 1."""
    results = [result for seed in range(1, repeats + 1) if (result := attempt(seed))]
    return sorted(results, key=lambda r: r["seconds"])[len(results) // 2] if results else None


def our_fit(data: pd.DataFrame, repeats: int = 3, **job: Any) -> Result:
    """Return the median of some fits, each in a new process, after one that fills the caches."""
    path, brief = csv(data), {"draws": 50, "retry": False}
    run(sys.executable, "timed_fit.py", path, job | {"fit": brief, "again": False})

    def attempt(seed: int) -> Result | None:
        options = job.get("fit", {}) | {"seed": seed}
        return run(sys.executable, "timed_fit.py", path, job | {"fit": options})

    return median(attempt, repeats) or {}


def row(*cells: Any) -> str:
    """Return a row of a Markdown table."""
    return f"| {' | '.join(map(str, cells))} |"


def heading(*cells: str) -> str:
    """Return its first two rows."""
    return f"{row(*cells)}\n{'|---' * len(cells)}|"


VERSUS = heading("Work", "zeromass", "Peer", "Speed-up")


def seconds(result: Result) -> str:
    """Word a time, with whatever else was measured of a fit."""
    text = f"{result['seconds']:.1f} s"
    text += f", ESS {result['ess']:,.0f}" if "ess" in result else ""
    text += f", R-hat {result['r_hat']:.3f}" if result.get("r_hat", 0) > 1.01 else ""
    return text + (f", {result['memory']:.2f} GB" if result.get("memory", 0) > 0.75 else "")


def versus(
    work: str,
    ours: Result,
    name: str,
    theirs: Result | None,
    word: Callable[[Result], str] = seconds,
) -> str:
    """Return a row that compares times, or effective draws a second if both sides have them."""
    if theirs is None:
        return row(work, word(ours), f"{name}: not installed", "")
    ratio = theirs["seconds"] / ours["seconds"]
    stuck = theirs.get("ess", _LEAST_ESS) < _LEAST_ESS
    ratio *= ours["ess"] / theirs["ess"] if "ess" in theirs and not stuck else 1
    shown = f"{ratio:,.0f}×" if ratio >= 10 else f"{ratio:.2g}×" if ratio < 1 else f"{ratio:.1f}×"
    shown += " in time alone" * stuck
    return row(work, word(ours), f"{name} {theirs['version']}: {word(theirs)}", shown)
