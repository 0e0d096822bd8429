"""Write a file so that a failure leaves what was there."""

import errno
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from zeromass.errors import ModelError

_ACCESS_LIST = "system.posix_acl_access"


def target_path(path: str | os.PathLike[str]) -> Path:
    """Return where to write, or refuse a place that can't take a file."""
    target = Path(path).expanduser().resolve()
    if target.is_dir():
        raise ModelError(f"{os.fspath(path)!r} is a folder. Give the name of a file.")
    if not target.parent.is_dir():
        raise ModelError(f"The folder {str(target.parent)!r} does not exist. Create it first.")
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, "The file is read-only", str(target))
    return target


def write_atomically(target: Path, write: Callable[[Path], object]) -> None:
    """Have ``write`` fill a file beside the target, and then put that in its place."""
    draft = target.with_name(f".{uuid4().hex}.partial")
    replacing = target.exists()
    try:
        # Private from the start: whoever opens it once can go on reading after a chmod.
        draft.touch(0o600 if replacing else 0o666, exist_ok=False)
        write(draft)
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        if replacing:
            _copy_access(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _copy_access(source: Path, draft: Path) -> None:
    """Open a private draft to those who can read the source, and to no one else."""
    status = source.stat()
    mode = stat.S_IMODE(status.st_mode)
    try:
        if draft.stat().st_gid != status.st_gid:
            os.chown(draft, -1, status.st_gid)
    except OSError:  # Its group is other people, so the source's permissions don't apply.
        return
    if hasattr(os, "getxattr"):
        with suppress(OSError):  # One inherited from the folder, if there is any.
            os.removexattr(draft, _ACCESS_LIST)
        with suppress(OSError):
            os.setxattr(draft, _ACCESS_LIST, os.getxattr(source, _ACCESS_LIST))
    draft.chmod(mode)
