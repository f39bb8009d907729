"""Compiled kernels on disk, so that a new process need not compile them.

An entry's name is a hash of the kernel's IR and target, so it cannot go stale, wherever its source lives.
Whatever goes wrong here, the kernel is compiled afresh.
"""

import contextlib
import hashlib
import os
from collections.abc import Callable
from pathlib import Path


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


def fetch(kernel: str, recipe: str, build: Callable[[], bytes]) -> bytes:
    """The code that `recipe` describes in full: from the disk if it is there and whole, else from `build`."""
    path = directory() / f"{kernel}-{hashlib.sha256(recipe.encode()).hexdigest()[:32]}"
    code = _read(path)
    if code is None:
        code = build()
        _write(path, code)
    return code
