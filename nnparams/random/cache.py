"""Compiled kernels on disk, so that a new process need not import numba.

An entry's name is a hash of all that shaped it, so it cannot go stale. Whatever goes wrong here,
the kernel is compiled afresh.
"""

import contextlib
import hashlib
import importlib.util
import os
import sys
from collections.abc import Callable
from pathlib import Path


def _fingerprint() -> bytes | None:
    """A hash of the kernels' source and of the compilers' versions, if they can all be read."""
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    for package in "numba", "llvmlite":
        spec = importlib.util.find_spec(package)
        sources.append(Path(spec.origin if spec and spec.origin else "").with_name("_version.py"))
    try:
        text = b"\0".join(path.read_bytes() for path in (Path(__file__), *sources))
    except OSError:
        return None
    return hashlib.sha256(sys.version.encode() + text).digest()


_AT_IMPORT = _fingerprint()


def directory() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("NNPARAMS_CACHE_DIR") or Path(base, "nnparams"))


def _checksum(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


def _read(path: Path) -> bytes | None:
    with contextlib.suppress(OSError), path.open("rb") as file:
        # An entry is run as machine code, so nobody else may have been able to write it.
        status = os.fstat(file.fileno())
        private = os.name != "posix" or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)
        checksum, code = file.read(32), file.read()
        if private and checksum == _checksum(path.name, code):
            return code
    return None


def _write(path: Path, code: bytes) -> None:
    import tempfile  # slow to import, and a warm start does without

    with contextlib.suppress(OSError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            draft = Path(scratch, "draft")
            draft.touch(0o600)
            draft.write_bytes(_checksum(path.name, code) + code)
            draft.replace(path)


def fetch(kernel: str, target: str, build: Callable[[], bytes]) -> bytes:
    """The code of `kernel` for `target`: from the disk if it is there and whole, else from `build`."""
    if _AT_IMPORT is None:
        return build()
    path = directory() / f"{kernel}-{hashlib.sha256(_AT_IMPORT + target.encode()).hexdigest()[:32]}"
    code = _read(path)
    if code is None:
        code = build()
        if _fingerprint() == _AT_IMPORT:  # else an upgrade came in between, and `build` may have run it
            _write(path, code)
    return code
