"""Save a fit as one netCDF file, and load it without running anything from the file.

docs/saving.md states the format.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from io import BytesIO
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
import xarray as xr

from zeromass import families, zeros
from zeromass.design.frames import FROM_FILE, as_frame, kind_of, require_columns
from zeromass.design.rows import Rows, RowsNotSaved
from zeromass.errors import DataError, ModelError, ZeromassError
from zeromass.inference.posterior import Draws
from zeromass.io import without_rows
from zeromass.io.files import target_path, write_atomically
from zeromass.io.inference_data import with_current_statistics
from zeromass.io.migrations import from_format_1
from zeromass.io.saved_design import describe_design, rebuild_design
from zeromass.io.saved_frame import frame_bytes, read_table
from zeromass.io.saved_model import describe_model, is_own, rebuild_arguments
from zeromass.specification.arguments import read_arguments, specify
from zeromass.specification.specification import Specification

FORMAT_VERSION = 3
_GROUP = "zeromass"
_SAVED = ("posterior", "sample_stats")
_SAVED_IF_PRESENT = ("observed_data", "constant_data", "robust_posterior", without_rows.STATES)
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
    if not spec.has_rows:
        return without_rows.probe(draws)
    chosen = np.linspace(0, len(spec.rows) - 1, _PROBED_ROWS).astype(int)
    inputs = draws.inputs(spec.rows.take(chosen[np.argsort(-spec.rows.y[chosen], kind="stable")]))
    states = [inputs[name] for name in spec.design.roles.state_parts] or [np.zeros(1)]
    return np.ravel(np.broadcast_arrays(draws.log_likelihood(inputs), *states))


def save(
    sets: Mapping[str, Draws],
    idata: xr.DataTree,
    path: str | os.PathLike[str],
    keep: Sequence[str],
    data: bool,
) -> None:
    """Write the fit, if it loads as the same. ``sets`` are its draws, for each use of them."""
    spec, keep = sets["posterior"].spec, [keep] if isinstance(keep, str) else list(keep)
    if not isinstance(data, bool | np.bool_):
        raise ModelError(f"data= takes True or False, not a {type(data).__name__}.")
    if keep and not data:
        raise ModelError(
            "keep= saves columns of the fitted rows, which data=False forbids. Drop one."
        )
    target, groups, model = target_path(path), _saved_groups(idata), describe_model(spec)
    learnt = {"design": describe_design(spec.design, alone=not data)}
    if data:
        spec.require_rows()
        require_columns(spec.frame, keep, "keep=")
        saved, frame = spec, _saved_frame(spec, keep)
    else:
        groups = without_rows.groups_without_rows(spec, groups, sets)
        learnt |= without_rows.describe_rest(spec)
        frame = without_rows.made_up_rows(spec)
        saved = replace(spec, frame=frame, rows=cast(Rows, RowsNotSaved()))
    family, mechanisms = spec.likelihood.given_family, spec.likelihood.mechanisms
    try:
        content = _content(saved, frame, groups, model, learnt)
        own_zeros = mechanisms if any(is_own(item, zeros) for item in mechanisms) else None
        own_family = family if is_own(family, families) else None
        loaded, _ = _load(content, "The file", own_family, own_zeros)
        if spec.has_rows:
            _require_same(spec, loaded if data else _with_rows_of(loaded, spec))
    except MemoryError:
        raise
    except Exception as error:  # HDF5, Arrow and JSON each have errors of their own.
        raise DataError(
            f"This fit would not load as it is, so it was not saved ({error}). Give the columns in "
            "use one plain type each, such as text or numbers, and fit again. Attributes of "
            "fit.idata must be text or numbers too."
        ) from None
    write_atomically(target, lambda draft: draft.write_bytes(content))


def _saved_frame(spec: Specification, keep: list[str]) -> pd.DataFrame:
    frame = spec.frame[list(dict.fromkeys([*spec.design.used, *keep]))]
    # Alone, an empty row would be a missing value.
    alone = frame.shape[1] == 1 and spec.arguments["missing"] == "raise"
    return frame.iloc[spec.design.complete] if alone else frame


def _with_rows_of(loaded: Specification, spec: Specification) -> Specification:
    """Return a model without rows with another's, as it codes them."""
    coded = loaded.design.encode(spec.frame.iloc[spec.rows.position])[0]
    rows = replace(spec.rows, parts=coded.parts, codes=coded.codes)
    return replace(loaded, frame=spec.frame, rows=rows)


def _content(
    spec: Specification,
    frame: pd.DataFrame,
    groups: dict[str, xr.Dataset],
    model: dict[str, Any],
    learnt: dict[str, Any],
) -> bytes:
    groups = {name: _with_plain_labels(group) for name, group in groups.items()}
    variables = {
        "table": ("byte", np.frombuffer(frame_bytes(frame), np.uint8)),
        "learnt": (
            "character",
            np.frombuffer(json.dumps(learnt, default=float).encode(), np.uint8),
        ),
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
        probe, saved = tree[_GROUP]["probe"].to_numpy(), None
        # Earlier formats have no learnt state, and learn it again from their rows.
        if tree.attrs["zeromass_format"] >= 3:
            learnt = json.loads(tree[_GROUP]["learnt"].to_numpy().tobytes())
            if "tally" in learnt:
                alone = without_rows.specify_without_rows(frame, arguments, learnt)
                return _first_matching([alone], idata, probe), idata
            given = {name: value for name, value in arguments.items() if name != "priors"}
            saved = rebuild_design(learnt["design"], read_arguments(**given)[1])
    except ZeromassError, MemoryError:
        raise
    except Exception as error:  # HDF5, Arrow and JSON each have errors of their own.
        raise DataError(
            f"{shown} is truncated, damaged or not a saved fit ({type(error).__name__}: {error}). "
            "Copy it again, or save the fit again."
        ) from None
    # In format 1, decimals were labelled by their text and a NaN in Arrow was not missing.
    frame = frame if arguments["legacy"] else as_frame(frame)
    first = specify(frame=frame, saved=saved, **arguments)
    # It also left to chance which of two calls with one name learnt for both.
    readings = range(2, first.design.readings + 1) if arguments["legacy"] is True else ()
    others = (specify(frame=frame, **{**arguments, "legacy": k}) for k in readings)
    spec = _first_matching(chain([first], () if saved else others), idata, probe)
    spec.frame.attrs[FROM_FILE] = True
    return spec, with_current_statistics(idata)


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


def _first_matching(
    rebuilt: Iterable[Specification], idata: xr.DataTree, stored: np.ndarray
) -> Specification:
    """Return the model that was saved."""
    for spec in rebuilt:
        with suppress(KeyError, ValueError, IndexError):
            if np.allclose(_probe(spec, idata["posterior"].to_dataset()), stored, 1e-6, 1e-6):
                return spec
    raise DataError(
        "The saved draws don't fit the model as it was rebuilt from the file. Pass the same "
        "family= and zeros= that it was fitted with, or else the file has been altered."
    )
