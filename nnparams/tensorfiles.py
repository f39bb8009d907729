"""Safetensors files, whole or in indexed shards, read and written one tensor at a time."""

import contextlib
import json
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from nnparams import arguments, dtypes
from nnparams.arguments import Shape

INDEX_SUFFIX = ".index.json"

_CODES = {
    "bool": "BOOL",
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    "bfloat16": "BF16",
    "complex64": "C64",
}
_NAMES = {code: name for name, code in _CODES.items()}
_METADATA = "__metadata__"


class Spec(NamedTuple):
    """What a header says of a tensor."""

    shape: Shape
    dtype: str
    """NumPy's name for the type, or the file's where NumPy has none, such as `F8_E4M3`."""

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * _numpy_dtype(self.dtype).itemsize


def _numpy_dtype(name: str) -> dtypes.DType:
    return dtypes.resolve(name) if name == "bfloat16" else np.dtype(name)


def checked_path(path: str | os.PathLike[str]) -> Path:
    """`path`, once it is known to name a regular file, or nothing yet, in a folder that exists."""
    full = Path(path).expanduser().absolute()
    if full.is_dir():
        raise IsADirectoryError(f"path={str(path)!r} is a folder; name a file, such as model.safetensors")
    if full.exists() and not full.is_file():
        raise OSError(f"path={str(path)!r} is a pipe, a socket or a device; name a regular file")
    if not (folder := full.resolve().parent).is_dir():
        raise FileNotFoundError(f"path={str(path)!r} is in a folder that does not exist: {folder}")
    return full


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` in one step, if the block ends without an error."""
    target = checked_path(path).resolve()
    partial = target.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        with partial.open("xb") as file:
            if target.exists():
                partial.chmod(target.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        error.add_note(f"while writing {target}, which is unchanged")
        raise
    finally:
        partial.unlink(missing_ok=True)


def check_specs(specs: Mapping[str, Spec]) -> None:
    for name, spec in specs.items():
        if spec.dtype not in _CODES:
            raise TypeError(f"{name} has dtype {spec.dtype}, which cannot be saved; use {', '.join(_CODES)}")
        if name == _METADATA:
            raise ValueError(f"safetensors keeps the name {name} for itself; rename that tensor")


def write_tensors(
    file: BinaryIO,
    specs: Mapping[str, Spec],
    values: Callable[[str], Iterable[np.ndarray]],
    metadata: dict[str, str],
) -> None:
    """Write the header, and then each tensor's pieces, `values(name)`. The library would need them all."""
    check_specs(specs)
    header: dict[str, Any] = {_METADATA: metadata}
    # With the widest types first, each tensor is aligned.
    names, end = sorted(specs, key=lambda name: -_numpy_dtype(specs[name].dtype).itemsize), 0
    for name in names:
        spec = specs[name]
        start, end = end, end + spec.nbytes
        header[name] = {"dtype": _CODES[spec.dtype], "shape": spec.shape, "data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    file.write(len(text).to_bytes(8, "little") + text)
    for name in names:
        file.writelines(_as_bytes(piece).data for piece in values(name))


def _as_bytes(array: np.ndarray) -> np.ndarray:
    little_endian = array.dtype.newbyteorder("<") if array.dtype.byteorder == ">" else array.dtype
    return np.ascontiguousarray(array, little_endian).reshape(-1).view(np.uint8)


def write_index(file: BinaryIO, shards: Mapping[str, Mapping[str, Spec]]) -> None:
    """Write Hugging Face's index of `shards`, which gives the tensors of each file by its name."""
    index = {
        "metadata": {"total_size": sum(spec.nbytes for specs in shards.values() for spec in specs.values())},
        "weight_map": {name: shard for shard, specs in shards.items() for name in specs},
    }
    file.write(json.dumps(index, indent=2, sort_keys=True).encode() + b"\n")


def parsed(name: str, text: str | bytes) -> Any:
    """The JSON in `text`, within the limit on nesting."""
    try:
        return arguments.nested(name, json.loads(text))
    except RecursionError:
        raise ValueError(f"{name} is nested more than {arguments.DEEPEST} levels deep") from None
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"{name} is damaged or is not JSON ({error})") from error


class StoredTensors(Mapping[str, np.ndarray]):
    """The tensors of open files. Each is read when it is asked for, and is not kept."""

    def __init__(self, files: Mapping[str, Any], metadata: dict[str, str]) -> None:
        self._files, self.metadata = files, metadata

    def spec(self, name: str) -> Spec:
        part = self._files[name].get_slice(name)
        return Spec(tuple(part.get_shape()), _NAMES.get(part.get_dtype(), part.get_dtype()))

    def dtype(self, name: str) -> dtypes.DType:
        stored = self.spec(name).dtype
        if stored not in _CODES:
            raise ValueError(f"{name} has dtype {stored}, which NumPy lacks; save it in 16 bits or more")
        return _numpy_dtype(stored)

    def only(self, wanted: Callable[[str], bool]) -> "StoredTensors":
        return StoredTensors({name: self._files[name] for name in filter(wanted, self)}, self.metadata)

    def __getitem__(self, name: str) -> np.ndarray:
        from safetensors import SafetensorError

        self.dtype(name)  # NumPy learns of bfloat16
        try:
            return self._files[name].get_tensor(name)
        except SafetensorError as error:  # the header has been checked, so the fault is the disk's
            raise OSError(f"reading {name} failed ({error})") from error

    def __contains__(self, name: object) -> bool:
        return name in self._files

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)


@contextlib.contextmanager
def reading(path: Path) -> Iterator[StoredTensors]:
    """Open a safetensors file, or the shards that an index names. Only headers are read here."""
    with contextlib.ExitStack() as stack:
        if not path.name.lower().endswith(INDEX_SUFFIX):
            file = stack.enter_context(_open(path))
            yield StoredTensors(dict.fromkeys(file.offset_keys(), file), file.metadata() or {})
            return
        files = {}
        for shard, names in _shards(path).items():
            file = stack.enter_context(_open(path.parent / shard))
            if absent := set(names).difference(file.offset_keys()):
                raise ValueError(f"the index puts {min(absent)} in {shard}, which lacks it")
            files.update(dict.fromkeys(names, file))
        yield StoredTensors(files, {})


def _open(path: Path) -> Any:
    import safetensors

    checked_path(path).open("rb").close()  # safetensors would call a file that it may not read missing
    try:
        return safetensors.safe_open(path, "numpy", backend="pread")
    except safetensors.SafetensorError as error:
        raise ValueError(
            f"{path.name} is truncated, damaged or not a safetensors file ({error}); "
            "from PyTorch, write one with safetensors.torch.save_model"
        ) from error


def _shards(path: Path) -> dict[str, list[str]]:
    index = parsed("the index", path.read_bytes())
    if not (isinstance(index, dict) and isinstance(index.get("weight_map"), dict)):
        raise ValueError("the index has no weight_map, from each tensor's name to its file's")
    shards: dict[str, list[str]] = {}
    for name, shard in index["weight_map"].items():
        if not isinstance(shard, str) or Path(shard).name != shard:
            raise ValueError(f"the index puts {name} in {shard!r}, which is not the name of a file beside it")
        shards.setdefault(shard, []).append(name)
    return shards
