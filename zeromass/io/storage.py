"""Save a fit as one netCDF file, and load it without running anything from the file.

docs/saving.md states the format.
"""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from io import BytesIO
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from zeromass import families, zeros
from zeromass.design.frames import FROM_FILE, as_frame, kind_of, require_columns
from zeromass.errors import DataError, ZeromassError
from zeromass.inference.posterior import Draws
from zeromass.io.files import target_path, write_atomically
from zeromass.io.migrations import from_format_1
from zeromass.io.saved_frame import frame_bytes, read_table
from zeromass.io.saved_model import describe_model, is_own, rebuild_arguments
from zeromass.specification.arguments import specify
from zeromass.specification.specification import Specification

FORMAT_VERSION = 2
_GROUP = "zeromass"
_SAVED = ("posterior", "sample_stats", "observed_data", "constant_data")
_SAVED_IF_PRESENT = ("robust_posterior",)
_PROBED_ROWS = 100
# The file ends with this and a digest of all before it. HDF5 ignores what follows its own end.
_SEAL = b"zeromass sha256 "
_SEAL_SIZE = len(_SEAL) + 64


def seal(content: bytes | memoryview) -> bytes:
    """Return the last bytes of a file that begins with these."""
    return _SEAL + hashlib.sha256(content).hexdigest().encode()


def _probe(spec: Specification, posterior: xr.Dataset) -> np.ndarray:
    """Return some rows' log-likelihood at one draw, which any change of meaning would alter."""
    draws = Draws.of(spec, posterior).take(slice(1))
    chosen = np.linspace(0, len(spec.rows) - 1, _PROBED_ROWS).astype(int)
    inputs = draws.inputs(spec.rows.take(chosen[np.argsort(-spec.rows.y[chosen], kind="stable")]))
    states = [inputs[name] for name in spec.design.roles.state_parts] or [np.zeros(1)]
    return np.ravel(np.broadcast_arrays(draws.log_likelihood(inputs), *states))


def save(
    spec: Specification, idata: xr.DataTree, path: str | os.PathLike[str], keep: Sequence[str]
) -> None:
    """Write the fit, with the columns in use and those in ``keep``, if it loads as the same."""
    target, keep = target_path(path), [keep] if isinstance(keep, str) else list(keep)
    require_columns(spec.frame, keep, "keep=")
    family, mechanisms = spec.likelihood.given_family, spec.likelihood.mechanisms
    model = describe_model(spec)
    try:
        content = _content(spec, idata, model, keep)
        own_zeros = mechanisms if any(is_own(item, zeros) for item in mechanisms) else None
        own_family = family if is_own(family, families) else None
        loaded, _ = _load(content, "The file", own_family, own_zeros)
        _require_same(spec, loaded)
    except MemoryError:
        raise
    except Exception as error:  # HDF5, Arrow and JSON each have errors of their own.
        raise DataError(
            f"This fit would not load as it is, so it was not saved ({error}). Give the columns in "
            "use one plain type each, such as text or numbers, and fit again. Attributes of "
            "fit.idata must be text or numbers too."
        ) from None
    write_atomically(target, lambda draft: draft.write_bytes(content))


def _content(
    spec: Specification, idata: xr.DataTree, model: dict[str, Any], keep: list[str]
) -> bytes:
    columns = list(dict.fromkeys([*spec.design.used, *keep]))
    frame = spec.frame[columns]
    if len(columns) == 1 and spec.arguments["missing"] == "raise":
        frame = frame.iloc[spec.design.complete]  # Alone, an empty row would be a missing value.
    groups = {name: _with_plain_labels(group) for name, group in _saved_groups(idata).items()}
    variables = {
        "table": ("byte", np.frombuffer(frame_bytes(frame), np.uint8)),
        "probe": ("value", _probe(spec, groups["posterior"])),
    }
    own = xr.Dataset(variables, attrs={"model": json.dumps(model, default=float)})
    tree = xr.DataTree.from_dict(groups | {_GROUP: own})
    tree.attrs |= {"zeromass_format": FORMAT_VERSION, "zeromass_version": version("zeromass")}
    # Built in memory: HDF5 can crash the interpreter when a disk fills under it.
    content = tree.to_netcdf(engine="h5netcdf")
    return b"".join([content, seal(content)])


def _saved_groups(tree: xr.DataTree) -> dict[str, xr.Dataset]:
    names = (*_SAVED, *(name for name in _SAVED_IF_PRESENT if name in tree))
    return {name: tree[name].to_dataset() for name in names}


def _with_plain_labels(group: xr.Dataset) -> xr.Dataset:
    """Return a group with text for labels that netCDF has no type for, as with long integers."""
    objects = {name: labels for name, labels in group.coords.items() if labels.dtype == object}
    return group.assign_coords({name: labels.astype(str) for name, labels in objects.items()})


def _require_same(spec: Specification, loaded: Specification) -> None:
    absent: tuple[str, Any] = "a part", []
    for first, second in zip_longest(_meaning(spec), _meaning(loaded), fillvalue=absent):
        a, b = np.asarray(first[1]), np.asarray(second[1])
        same = np.allclose if a.dtype.kind == b.dtype.kind == "f" else np.array_equal
        if a.shape != b.shape or not same(a, b):
            raise DataError(f"{first[0]} would be read otherwise")


def _meaning(spec: Specification) -> Iterator[tuple[str, Any]]:
    """Yield, each with its name, all that decides how the fitted rows and new ones are read."""
    design, rows = spec.design, spec.rows
    for name in design.used:
        yield f"the column {name!r}", str(kind_of(spec.frame[name]))
    for column in design.columns:
        levels = [] if column.levels is None else column.levels.categories.astype(str)
        yield f"the column {column.name!r}", list(levels)
    for name, grouping in design.groupings.items():
        yield from ((f"the grouping {name!r}", list(level)) for level in grouping.keys.levels)
        yield f"the grouping {name!r}", rows.codes[name]
    for name in (*rows.parts, *rows.data):
        yield from ((f"the input {name!r}", vector) for vector in rows.columns(name))
    yield "repeats=", rows.repeats
    yield "a prior", [repr(slot.prior) for slot in spec.priors.values()]


def load(
    path: str | os.PathLike[str], family: Any, mechanisms: Any
) -> tuple[Specification, xr.DataTree]:
    """Return the model and the ArviZ groups of a saved fit."""
    source, shown = Path(path).expanduser(), repr(os.fspath(path))
    if not source.is_file():
        raise FileNotFoundError(f"There is no file {shown}.")
    return _load(source.read_bytes(), shown, family, mechanisms)


def _load(
    content: bytes, shown: str, family: Any, mechanisms: Any
) -> tuple[Specification, xr.DataTree]:
    try:
        tree = _open(content, shown)
        model, table = json.loads(tree[_GROUP].attrs["model"]), tree[_GROUP]["table"].to_numpy()
        if tree.attrs["zeromass_format"] == 1:
            model, frame = from_format_1(model, table.tobytes())
        else:
            frame = read_table(table.tobytes()).to_pandas()
        arguments = rebuild_arguments(model, family, mechanisms)
        idata = xr.DataTree.from_dict(_saved_groups(tree))
        probe = tree[_GROUP]["probe"].to_numpy()
    except (ZeromassError, MemoryError):
        raise
    except Exception as error:  # HDF5, Arrow and JSON each have errors of their own.
        raise DataError(
            f"{shown} is truncated, damaged or not a saved fit ({type(error).__name__}: {error}). "
            "Copy it again, or save the fit again."
        ) from None
    # In format 1, decimals were labelled by their text and a NaN in Arrow was not missing.
    frame = frame if arguments["legacy"] else as_frame(frame)
    first = specify(frame=frame, **arguments)
    # It also left to chance which of two calls with one name learnt for both.
    readings = range(2, first.design.readings + 1) if arguments["legacy"] is True else ()
    others = (specify(frame=frame, **{**arguments, "legacy": k}) for k in readings)
    for spec in chain([first], others):
        if _matches(spec, idata, probe):
            break
    else:
        raise DataError(
            "The saved draws don't fit the model as it was rebuilt from the file. Pass the same "
            "family= and zeros= that it was fitted with, or else the file has been altered."
        )
    spec.frame.attrs[FROM_FILE] = True
    return spec, idata


def _open(content: bytes, shown: str) -> xr.DataTree:
    """Return a file's groups. Where it has a digest, HDF5 sees nothing damaged."""
    body, end = memoryview(content)[:-_SEAL_SIZE], content[-_SEAL_SIZE:]
    sealed = end.startswith(_SEAL)
    if sealed and end != seal(body):
        raise ValueError("its digest does not match")
    with xr.open_datatree(BytesIO(content), engine="h5netcdf") as opened:
        found = opened.attrs.get("zeromass_format")
        if found is None:
            raise DataError(f"{shown} is netCDF, but not from fit.save(). Try arviz.from_netcdf.")
        if found > FORMAT_VERSION:
            raise DataError(
                f"{shown} has format {found}, from a newer zeromass; this one reads up to "
                f"format {FORMAT_VERSION}. Upgrade zeromass to open it."
            )
        if found > 1 and not sealed:
            raise ValueError("its digest is gone, as when another program rewrites it")
        return opened.load()


def _matches(spec: Specification, idata: xr.DataTree, stored: np.ndarray) -> bool:
    """Say whether the rebuilt model is the one that was saved."""
    try:
        return np.allclose(_probe(spec, idata["posterior"].to_dataset()), stored, 1e-6, 1e-6)
    except (KeyError, ValueError, IndexError):
        return False
