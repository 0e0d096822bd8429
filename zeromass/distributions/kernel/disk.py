"""Keep machine code on disk, where a stale, damaged or unwritable file costs only a compilation."""

import pickle
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile, NullCache

_IMPORT = re.compile(r"^ *(?:from (\S+) )?import (\([^)]*\)|.*)", re.MULTILINE)


def _imported(package: Path, text: str) -> Iterator[Path]:
    """Yield the package's files that a source text imports."""
    for module, names in _IMPORT.findall(text):
        members = [f"{module}.{name}".lstrip(".") for name in re.findall(r"[\w.]+", names)]
        for first, *rest in (name.split(".") for name in (module, *members)):
            if first == package.name and rest:
                stem = package.joinpath(*rest)
                yield from filter(Path.is_file, (stem.with_suffix(".py"), stem / "__init__.py"))


def compiled_sources(package: Path) -> list[Path]:
    """Return the files that use the kernel's compiler, and all that they import in turn."""
    texts = {path: path.read_text("utf-8") for path in package.rglob("*.py") if path.is_file()}
    compiler = package / "distributions" / "kernel" / "compiler.py"
    found = [p for p, t in texts.items() if "compiler" in t and compiler in _imported(package, t)]
    for path in found:  # It grows as it is read.
        found += set(_imported(package, texts[path])).difference(found)
    return sorted(found)


def source_hash(package: Path) -> str:
    """Return a hash of every file whose code or constants can reach machine code."""
    return sha256(b"".join(map(Path.read_bytes, compiled_sources(package)))).hexdigest()[:12]


class _CheckedFiles(IndexDataCacheFile):
    """numba's index and data files, with a checksum: LLVM would run damaged code, or crash."""

    def _load_index(self) -> dict[Any, str]:
        with suppress(Exception):  # A damaged pickle can raise anything.
            return dict(super()._load_index())
        return {}

    def load(self, key: Any) -> Any:
        with suppress(Exception):
            digest, content = super().load(key)
            if sha256(content).digest() == digest:
                stored_key, code = pickle.loads(content)
                return code if stored_key == key else None
        return None

    def save(self, key: Any, code: Any) -> None:
        content = self._dump((key, code))
        super().save(key, (sha256(content).digest(), content))


class _CheckedCache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, stamp)

    def save_overload(self, signature: Any, code: Any) -> None:
        with suppress(OSError):  # A full disk, or a folder that has gone.
            super().save_overload(signature, code)


def disk_cache(function: Callable[..., Any]) -> Any:
    """Return a function's cache, which keeps nothing if numba finds no folder to write to."""
    try:
        return _CheckedCache(function)
    except RuntimeError:
        return NullCache()
