"""Checkpoints: safetensors files, in the format that `docs/checkpoints.md` specifies."""

import copy
import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from nnparams import devices, dtypes
from nnparams.arguments import integer
from nnparams.autodiff import Variable
from nnparams.nn.module import Module, check_model, named_generators, named_state
from nnparams.nn.state import Unmatched
from nnparams.optim import Optimizer
from nnparams.optim.packs import MASTER, State
from nnparams.random import Generator, global_generator

FORMAT_VERSION = 1

_RECORD = "nnparams"
_OPTIMIZER = "optimizer/"

Tensors = dict[str, np.ndarray]


def save(path: str | os.PathLike[str], model: Module, optimizer: Optimizer | None = None) -> None:
    """Write the model's tensors under their plain names, and with `optimizer` all that resuming needs.

    The file is replaced in one step, so a save that is cut short leaves the old one whole.
    """
    target = _checked(path, model, optimizer)
    tensors = {name: variable.data for name, variable in named_state(model)}
    record: dict[str, Any] = {"version": FORMAT_VERSION}
    if optimizer is not None:
        steps = {}
        for name, parameter in _trained(model, optimizer).items():
            state = optimizer.state.get(parameter, State(0, {}))
            steps[name] = state.steps
            # A setting such as `momentum` may have called for a new moment since the last step.
            unstarted = np.broadcast_to(np.zeros((), dtypes.working(parameter.dtype)), parameter.shape)
            arrays = dict.fromkeys(optimizer.moments() if state.steps else (), unstarted) | state.arrays
            for moment in arrays.keys() & {*optimizer.moments(), MASTER}:
                tensors[f"{_OPTIMIZER}{name}/{moment}"] = arrays[moment]
        record["optimizer"] = {
            "kind": type(optimizer).__name__,
            "settings": optimizer.settings(),
            "steps": steps,
        }
        record["generators"] = {name: generator.state for name, generator in _generators(model).items()}
    # safetensors writes an array's memory as it lies, whatever its strides.
    packed = {name: np.asarray(devices.to_device(array, "cpu"), order="C") for name, array in tensors.items()}
    _write(target, packed, record)


def load(
    path: str | os.PathLike[str], model: Module, optimizer: Optimizer | None = None, *, strict: bool = True
) -> Unmatched:
    """Read a safetensors file, ours or PyTorch's, into `model`; or raise, and change nothing.

    With `optimizer`, its state and settings and the generators' positions are restored too, so that
    the run goes on bit for bit. `strict=False` skips and returns missing and unexpected names.
    """
    source = _checked(path, model, optimizer)
    tensors, record = _read(source, with_optimizer=optimizer is not None)
    moments = {name: tensors.pop(name) for name in list(tensors) if name.startswith(_OPTIMIZER)}
    try:
        if optimizer is None:
            return model.load_state_dict(tensors, strict)
        settings, state = _optimizer_state(record, moments, model, optimizer)
        positions = _positions(record, model)
        unmatched = model.load_state_dict(tensors, strict)
    except ValueError as error:
        raise ValueError(f"cannot load {source}: {error}") from None
    except (AttributeError, KeyError, TypeError) as error:
        raise ValueError(f"cannot load {source}: its contents are damaged ({error!r})") from error
    optimizer.restore(settings, state)
    for generator, position in positions:
        generator.state = position
    return unmatched


def _checked(path: Any, model: Any, optimizer: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path is a {type(path).__name__}; pass the file's name first, and then the model")
    check_model(model)
    if optimizer is not None and not isinstance(optimizer, Optimizer):
        raise TypeError(f"optimizer={optimizer!r:.60} is not one from nnparams.optim; pass one, or None")
    resolved = Path(path).expanduser().resolve()
    if resolved.is_dir():
        raise IsADirectoryError(f"path={str(path)!r} is a folder; name a file, such as model.safetensors")
    if not resolved.parent.is_dir():
        raise FileNotFoundError(f"path={str(path)!r} is in a folder that does not exist: {resolved.parent}")
    return resolved


def _write(target: Path, tensors: Tensors, record: dict[str, Any]) -> None:
    from safetensors.numpy import save_file

    partial = target.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        partial.touch()
        mode = (target if target.exists() else partial).stat().st_mode  # safetensors ignores the umask
        save_file(tensors, partial, {_RECORD: json.dumps(record)})
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.chmod(mode)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _read(source: Path, with_optimizer: bool) -> tuple[Tensors, dict[str, Any]]:
    import safetensors

    try:
        with safetensors.safe_open(source, "numpy", backend="pread") as file:
            record = json.loads((file.metadata() or {}).get(_RECORD, "{}"))
            version = record.get("version", FORMAT_VERSION)
            if version != FORMAT_VERSION:
                raise ValueError(
                    f"{source} has format version {version!r}, but this release reads {FORMAT_VERSION}; "
                    "upgrade nnparams"
                )
            names = [name for name in file.offset_keys() if with_optimizer or not name.startswith(_OPTIMIZER)]
            if any(file.get_slice(name).get_dtype() == "BF16" for name in names):
                dtypes.resolve("bfloat16")  # teaches NumPy the type
            return {name: file.get_tensor(name) for name in names}, record
    except (safetensors.SafetensorError, json.JSONDecodeError, AttributeError, TypeError) as error:
        raise ValueError(
            f"{source} is truncated, damaged or not a safetensors file ({error}); "
            "from PyTorch, write one with safetensors.torch.save_model"
        ) from error


def _trained(model: Module, optimizer: Optimizer) -> dict[str, Variable]:
    names = {parameter: name for name, parameter in model.named_parameters()}
    for parameter in optimizer.parameters:
        if parameter not in names:
            raise ValueError(
                f"optimizer has a parameter of shape {parameter.shape} that is not the model's; "
                "build it from this model's parameters()"
            )
    return {names[parameter]: parameter for parameter in optimizer.parameters}


def _generators(model: Module) -> dict[str, Generator]:
    return {"": global_generator, **dict(named_generators(model))}


def _positions(record: dict[str, Any], model: Module) -> list[tuple[Generator, dict[str, Any]]]:
    saved = record["generators"]
    for position in saved.values():
        Generator().state = position  # raises before anything has changed
    return [(generator, saved[name]) for name, generator in _generators(model).items() if name in saved]


def _optimizer_state(
    record: dict[str, Any], tensors: Tensors, model: Module, optimizer: Optimizer
) -> tuple[dict[str, Any], dict[Variable, State]]:
    saved, kind = record.get("optimizer"), type(optimizer).__name__
    if saved is None or saved["kind"] != kind:
        held = "no optimizer" if saved is None else f"the state of {saved['kind']}, not of {kind}"
        raise ValueError(f"it holds {held}; leave out optimizer= to load the weights alone")
    trained = _trained(model, optimizer)
    if different := sorted(trained.keys() ^ saved["steps"].keys()):
        raise ValueError(f"only one of its optimizer and yours trains {', '.join(different)}")
    twin = copy.copy(optimizer)
    twin.restore(saved["settings"], {})
    state, faults = {}, []
    for name, parameter in trained.items():
        if not (steps := integer(f"the step count of {name}", saved["steps"][name], 0)):
            continue
        state[parameter] = State(steps, {})
        for moment in (*twin.moments(), MASTER):
            key = f"{_OPTIMIZER}{name}/{moment}"
            if key not in tensors:
                faults += [] if moment == MASTER else [f"{key} is missing"]
            elif tensors[key].shape != parameter.shape:
                faults.append(f"{key} has shape {tensors[key].shape}, not {parameter.shape}")
            else:
                state[parameter].arrays[moment] = tensors.pop(key)
    faults = faults or [f"{key} is unexpected" for key in tensors]
    if faults:
        raise ValueError("; ".join(faults))
    return saved["settings"], state
