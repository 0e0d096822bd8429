"""Write a file so that a failure leaves what was there."""

import os
from collections.abc import Callable
from pathlib import Path
from uuid import uuid4

from zeromass.errors import ModelError


def target_path(path: str | os.PathLike[str]) -> Path:
    """Return where to write, or refuse a place that can't take a file."""
    target = Path(path).expanduser().resolve()
    if target.is_dir():
        raise ModelError(f"{os.fspath(path)!r} is a folder. Give the name of a file.")
    if not target.parent.is_dir():
        raise ModelError(f"The folder {str(target.parent)!r} does not exist. Create it first.")
    return target


def write_atomically(target: Path, write: Callable[[Path], object]) -> None:
    """Have ``write`` fill a file beside the target, and then put that in its place."""
    draft = target.with_name(f".{uuid4().hex}.partial")
    try:
        write(draft)
        if target.exists():
            draft.chmod(target.stat().st_mode)
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
