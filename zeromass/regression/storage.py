"""Save a fit as one netCDF file, and load it without running anything from the file.

docs/saving.md states the format.
"""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import xarray as xr

from zeromass import families, priors, zeros
from zeromass.design.frames import FROM_FILE, as_frame, portable, require_columns
from zeromass.errors import DataError, ModelError, ZeromassError
from zeromass.regression.files import target_path, write_atomically
from zeromass.regression.posterior import Draws
from zeromass.regression.specification import Specification, specify

FORMAT_VERSION = 1
_GROUP = "zeromass"
_SAVED = ("posterior", "sample_stats", "observed_data", "constant_data")
_PROBED_ROWS = 100


def _described(item: Any, package: Any) -> dict[str, Any]:
    """Return a family or mechanism as plain values. The user's own has only its name."""
    kind = type(item).__name__
    if getattr(package, kind, None) is not type(item):
        return {"own": kind}
    return {"class": kind, "fields": asdict(item)}


def _rebuilt(description: dict[str, Any], package: Any) -> Any:
    if description["class"] not in package.__all__:
        raise KeyError(description["class"])
    return getattr(package, description["class"])(**description["fields"])


def _probe(spec: Specification, posterior: xr.Dataset) -> np.ndarray:
    """Return some rows' log-likelihood at one draw, which any change of meaning would alter."""
    draws = Draws.of(spec, posterior).take(slice(1))
    chosen = np.linspace(0, len(spec.rows) - 1, _PROBED_ROWS).astype(int)
    inputs = draws.inputs(spec.rows.take(chosen[np.argsort(-spec.rows.y[chosen], kind="stable")]))
    state = np.broadcast_to(inputs.get("state", 0.0), inputs["mean"].shape)
    return np.append(draws.log_likelihood(inputs), state)


def save(
    spec: Specification, idata: xr.DataTree, path: str | os.PathLike[str], keep: Sequence[str]
) -> None:
    """Write the fit, with the columns in use and those in ``keep``."""
    target, keep = target_path(path), [keep] if isinstance(keep, str) else list(keep)
    require_columns(spec.frame, keep, "keep=")
    columns = list(dict.fromkeys([*spec.design.used, *keep]))
    frame = spec.frame[columns]
    if len(columns) == 1 and spec.arguments["missing"] == "raise":
        frame = frame.iloc[spec.design.complete]  # Alone, an empty row would be a missing value.
    table, sink = pa.Table.from_pandas(portable(frame)), pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table)
    given = {name: slot.prior for name, slot in spec.priors.items() if slot.given}
    model = spec.arguments | {
        "family": _described(spec.likelihood.family, families),
        "zeros": [_described(mechanism, zeros) for mechanism in spec.likelihood.mechanisms],
        "priors": {
            k: {"class": type(v).__name__, "fields": v.parameters} for k, v in given.items()
        },
    }
    groups = {name: idata[name].to_dataset() for name in _SAVED}
    variables = {
        "table": ("byte", np.frombuffer(sink.getvalue(), np.uint8)),
        "probe": ("value", _probe(spec, groups["posterior"])),
    }
    tree = xr.DataTree.from_dict(
        groups | {_GROUP: xr.Dataset(variables, attrs={"model": json.dumps(model, default=float)})}
    )
    tree.attrs |= {"zeromass_format": FORMAT_VERSION, "zeromass_version": version("zeromass")}
    # Checksums make damage an error, and not a wrong number.
    encoding = {
        node.path: {
            name: {"fletcher32": True}
            for name, v in node.data_vars.items()
            if v.dtype.kind in "fiu"
        }
        for node in tree.children.values()
    }
    # Built in memory: HDF5 can crash the interpreter when a disk fills under it.
    content = tree.to_netcdf(engine="h5netcdf", encoding=encoding)
    write_atomically(target, lambda draft: draft.write_bytes(content))


def load(
    path: str | os.PathLike[str], family: Any, mechanisms: Any
) -> tuple[Specification, xr.DataTree]:
    """Return the model and the ArviZ groups of a saved fit."""
    arguments, idata, probe = read(path, family, mechanisms)
    spec = specify(frame=as_frame(arguments.pop("data")), **{"legacy": True} | arguments)
    verify(spec, idata, probe)
    spec.frame.attrs[FROM_FILE] = True
    return spec, idata


def read(
    path: str | os.PathLike[str], family: Any, mechanisms: Any
) -> tuple[dict[str, Any], xr.DataTree, np.ndarray]:
    """Return the arguments of ``zm.Model``, the ArviZ groups and the stored probe."""
    source, shown = Path(path).expanduser(), repr(os.fspath(path))
    if not source.is_file():
        raise FileNotFoundError(f"There is no file {shown}.")
    try:
        with xr.open_datatree(source, engine="h5netcdf") as opened:
            found = opened.attrs.get("zeromass_format")
            if found is None:
                raise DataError(
                    f"{shown} is netCDF, but not from fit.save(). Try arviz.from_netcdf."
                )
            if found > FORMAT_VERSION:
                raise DataError(
                    f"{shown} has format {found}, from a newer zeromass; this one reads up to "
                    f"format {FORMAT_VERSION}. Upgrade zeromass to open it."
                )
            tree = opened.load()
        model = json.loads(tree[_GROUP].attrs["model"])
        table = pa.ipc.open_file(tree[_GROUP]["table"].to_numpy().tobytes()).read_all()
        table.validate(full=True)
        for argument, described, given in (
            ("family", [model["family"]], family),
            ("zeros", model["zeros"], mechanisms),
        ):
            own = [item["own"] for item in described if "own" in item]
            if own and given is None:
                raise ModelError(
                    f"{shown} was fitted with your own {own[0]}, and files hold no code. Pass it: "
                    f"zm.load(path, {argument}=...)."
                )
        arguments = model | {
            "data": table.to_pandas(),
            "family": family or _rebuilt(model["family"], families),
            "zeros": mechanisms or [_rebuilt(item, zeros) for item in model["zeros"]],
            "priors": {name: _rebuilt(item, priors) for name, item in model["priors"].items()},
        }
        idata = xr.DataTree.from_dict({name: tree[name].to_dataset() for name in _SAVED})
        return arguments, idata, tree[_GROUP]["probe"].to_numpy()
    except (ZeromassError, PermissionError, MemoryError):
        raise
    except Exception as error:  # HDF5, Arrow and JSON each have errors of their own.
        raise DataError(
            f"{shown} is truncated, damaged or not a saved fit ({type(error).__name__}: {error}). "
            "Copy it again, or save the fit again."
        ) from None


def verify(spec: Specification, idata: xr.DataTree, stored: np.ndarray) -> None:
    """Refuse a fit whose rebuilt model is not the one that was saved."""
    try:
        same = np.allclose(
            _probe(spec, idata["posterior"].to_dataset()), stored, rtol=1e-6, atol=1e-6
        )
    except (KeyError, ValueError, IndexError):
        same = False
    if not same:
        raise DataError(
            "The saved draws don't fit the model as it was rebuilt from the file. Pass the same "
            "family= and zeros= that it was fitted with, or else the file has been altered."
        )
