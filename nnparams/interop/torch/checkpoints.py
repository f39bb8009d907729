"""Writing a model's starting weights to disk, without ever holding the model."""

import errno
import functools
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from nnparams import arguments, dtypes, init, tensorfiles
from nnparams.init.rules import Rules
from nnparams.interop.torch import inventory, memory, shards
from nnparams.interop.torch.filling import TorchRngLike, key_of
from nnparams.interop.torch.planning import Planner, Task
from nnparams.interop.torch.sources import Computed, Drawn
from nnparams.random import Key
from nnparams.tensorfiles import Spec

_FILE = "model.safetensors"
_CHECKPOINTS = ("*.safetensors", "*.index.json", "pytorch_model*.bin")
_MOST_AT_ONCE = 1 << 22  # elements
_HEADER_BYTES = 512  # for each tensor, at most, in its file's header and in the index


@torch.no_grad()
def write_checkpoint(
    model: nn.Module,
    folder: str | os.PathLike[str],
    rules: Rules = None,
    *,
    rng: TorchRngLike,
    dtype: torch.dtype | dtypes.DTypeLike = None,
    max_shard_size: int | str = "5GB",
    buffers: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> init.Plan:
    """Stream the weights that `initialize` would give a meta model into safetensors files in `folder`.

    The files have Hugging Face's names, and a tied tensor is written once. `dtype` is as for `model.to`.
    The model is unchanged, and the files appear only once all of them are whole.
    """
    from tqdm.auto import tqdm

    folder, limit, cast = vacant(folder), _in_bytes(max_shard_size), _resolved(dtype)
    planner = Planner(model, rules, "", buffers, saved_only=True, cast=cast)
    tasks = _by_saved_name(model, planner.tasks)
    kinds = {name: _stored_dtype(name, task, planner) for name, task in tasks.items()}
    specs = {
        name: Spec(tasks[name].entry.shape, str(kind).removeprefix("torch.")) for name, kind in kinds.items()
    }
    tensorfiles.check_specs(specs)
    files, total = _cut(specs, limit), sum(spec.nbytes for spec in specs.values())
    _check_space(folder, total + _HEADER_BYTES * len(specs))
    root = key_of(rng)

    folder.mkdir(parents=True, exist_ok=True)
    bar = tqdm(
        total=total,
        unit="B",
        unit_scale=True,
        desc="Writing",
        disable=not arguments.flag("progress", progress),
    )
    with bar, tempfile.TemporaryDirectory(".partial", ".", folder) as scratch:

        def values(name: str) -> Iterator[np.ndarray]:
            for piece in _pieces(tasks[name], kinds[name], root):
                yield piece
                bar.update(piece.nbytes)

        writers: dict[str, Callable[[Any], None]] = {
            name: functools.partial(
                tensorfiles.write_tensors, specs=part, values=values, metadata={"format": "pt"}
            )
            for name, part in files.items()
        }
        if len(files) > 1:  # last, since a reader takes it to mean that the shards are there
            writers[_FILE + tensorfiles.INDEX_SUFFIX] = functools.partial(
                tensorfiles.write_index, shards=files
            )
        drafts = {name: Path(scratch, str(number)) for number, name in enumerate(writers)}
        for name, write in writers.items():
            with drafts[name].open("wb") as file:
                write(file)
        vacant(folder)  # another process may have finished one meanwhile
        for name, draft in drafts.items():
            draft.rename(folder / name)
    return planner.plan


def vacant(folder: str | os.PathLike[str]) -> Path:
    """`folder`, once it is known to hold no checkpoint."""
    if not isinstance(folder, str | os.PathLike):
        raise TypeError(
            f"folder={folder!r:.60} is not a path; pass the model first, and then a folder's name"
        )
    path = Path(folder).expanduser()
    if path.exists() and not path.is_dir():
        raise NotADirectoryError(f"folder={str(folder)!r} is a file; name a folder")
    if found := sorted(file.name for pattern in _CHECKPOINTS for file in path.glob(pattern)):
        raise FileExistsError(
            f"folder={str(folder)!r} holds a checkpoint already ({found[0]}); name another, or empty it"
        )
    return path


def _in_bytes(size: int | str) -> int:
    if not isinstance(size, str):
        return arguments.integer("max_shard_size", size, 1)
    match = re.fullmatch(r"(\d+\.?\d*) *(?:([kmgt])(i?))?b?", size.strip().lower())
    count = match and float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " ")
    if not count or count < 1:
        raise ValueError(
            f"max_shard_size={size!r} is not a size; write it like '5GB' or '500MiB', or in bytes"
        )
    return int(count)


def _resolved(dtype: Any) -> torch.dtype | None:
    if dtype is None:
        return None
    spelled = str(dtype).removeprefix("torch.") if isinstance(dtype, torch.dtype | str) else dtype
    return getattr(torch, dtypes.name(dtypes.resolve(spelled)))


def _by_saved_name(model: nn.Module, tasks: list[Task]) -> dict[str, Task]:
    """Each tensor under its first name in `state_dict`, which a layer's hook may have changed."""
    by_tensor = {id(tensor): task for task in tasks for tensor in task.entry.tensors}
    named: dict[str, tuple[str, Task]] = {}
    for name, tensor in model.state_dict(keep_vars=True).items():
        if id(tensor) not in by_tensor:
            raise TypeError(
                f"the model's state_dict computes {name}, which is none of its parameters or buffers; "
                "initialize the model, and save it in its own way"
            )
        task = by_tensor[id(tensor)]
        named.setdefault(task.entry.name, (inventory.unwrapped(name), task))
    return dict(named.values())


def _stored_dtype(name: str, task: Task, planner: Planner) -> torch.dtype:
    dtype = planner.dtype_of(task.entry.tensors[0])
    if isinstance(task.source, Drawn):
        memory.check_dtype(name, dtype)
    if isinstance(task.step.initializer, init.Initializer):
        task.step.initializer.check(task.entry.shape, memory.DTYPE_NAMES[dtype])
    return dtype


def _cut(specs: dict[str, Spec], limit: int) -> dict[str, dict[str, Spec]]:
    """Each file's tensors. One that is larger than the limit gets a file to itself."""
    parts: list[dict[str, Spec]] = [{}]
    size = 0
    for name, spec in specs.items():
        if parts[-1] and size + spec.nbytes > limit:
            parts.append({})
            size = 0
        parts[-1][name] = spec
        size += spec.nbytes
    if len(parts) == 1:
        return {_FILE: parts[0]}
    return {f"model-{number:05}-of-{len(parts):05}.safetensors": part for number, part in enumerate(parts, 1)}


def _check_space(folder: Path, size: int) -> None:
    free = shutil.disk_usage(
        next(path for path in (folder, *folder.absolute().parents) if path.exists())
    ).free
    if size > free:
        raise OSError(
            errno.ENOSPC,
            f"the checkpoint needs {size / 1e9:,.2f} GB, but folder={str(folder)!r} has "
            f"{free / 1e9:,.2f} GB free; make room, or pass a narrower dtype",
        )


def _pieces(task: Task, dtype: torch.dtype, root: Key) -> Iterator[np.ndarray]:
    """The tensor's bytes, in order. Each piece takes the memory of the one before."""
    tensor = task.entry.tensors[0]
    source = task.source or Computed(lambda _: shards.gathered(tensor))
    if not tensor.numel():
        return
    most = tensor.numel() if source.needs_whole else min(tensor.numel(), _MOST_AT_ONCE)
    write, buffer = source.writer(root), torch.empty(most, dtype=dtype, device="cpu")
    for window, _ in shards.pieces(shards.entire(tensor.shape), most):
        sizes = torch.Size(span.stop - span.start for span in window)
        piece = buffer[: sizes.numel()]
        write(piece.view(sizes), window if most < tensor.numel() else None)
        yield piece.view(torch.uint8).numpy()
