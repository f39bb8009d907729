"""Checkpoints: safetensors files, in the format that `docs/checkpoints.md` specifies."""

import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from nnparams import devices, dtypes, tensorfiles
from nnparams.arguments import flag, integer
from nnparams.autodiff import Variable
from nnparams.devices import Array
from nnparams.nn.generators import check_position, move_to, position_of
from nnparams.nn.module import Module, check_model, named_generators, named_state
from nnparams.nn.state import Unmatched
from nnparams.optim import Optimizer
from nnparams.optim.state import State
from nnparams.random import global_generator
from nnparams.tensorfiles import Spec, StoredTensors

FORMAT_VERSION = 2

_RECORD = "nnparams"
_OPTIMIZER = "optimizer/"
_WEIGHTS_ALONE = "leave out optimizer= to load the weights alone"


def save(path: str | os.PathLike[str], model: Module, optimizer: Optimizer | None = None) -> None:
    """Write the model's tensors under their plain names, and with `optimizer` all that resuming needs.

    The file is replaced in one step, so a save that is cut short leaves the old one whole.
    """
    target = _checked(path, model, optimizer)
    if target.name.lower().endswith(tensorfiles.INDEX_SUFFIX):
        raise ValueError(f"path={str(path)!r} is the name of an index; save writes one .safetensors file")
    tensors = {name: variable.data for name, variable in named_state(model)}
    if taken := [name for name in tensors if name.startswith(_OPTIMIZER)]:
        raise ValueError(f"names that start with {_OPTIMIZER!r} are the optimizer's; rename {taken[0]}")
    record: dict[str, Any] = {"version": FORMAT_VERSION}
    if optimizer is not None:
        optimizer.settle()
        names = _names(model, optimizer)
        tensors.update(_moments(optimizer, names))
        record["optimizer"] = {
            "kind": type(optimizer).__name__,
            "settings": optimizer.defaults,
            "groups": [
                {**group, "params": [names[parameter] for parameter in group["params"]]}
                for group in optimizer.param_groups
            ],
            "steps": {names[p]: optimizer.state.get(p, State(0, {})).steps for p in optimizer.parameters},
        }
        record["generators"] = {name: position_of(each) for name, each in _generators(model).items()}
    specs = {name: Spec(array.shape, array.dtype.name) for name, array in tensors.items()}
    with tensorfiles.replacing(target) as file:
        tensorfiles.write_tensors(
            file, specs, lambda name: [devices.to_device(tensors[name], "cpu")], {_RECORD: json.dumps(record)}
        )


def _moments(optimizer: Optimizer, names: dict[Variable, str]) -> Iterator[tuple[str, Array]]:
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            state = optimizer.state.get(parameter)
            if state is None or not (state.steps or state.arrays):
                continue
            state.check_fits(parameter.data)
            # A setting such as `momentum` may have called for a new moment since the last step.
            unstarted = np.broadcast_to(np.zeros((), dtypes.working(parameter.dtype)), parameter.shape)
            for moment, array in (dict.fromkeys(optimizer.moments(group), unstarted) | state.arrays).items():
                yield f"{_OPTIMIZER}{names[parameter]}/{moment}", array


def load(
    path: str | os.PathLike[str], model: Module, optimizer: Optimizer | None = None, *, strict: bool = True
) -> Unmatched:
    """Read a safetensors file, or an index of them, into `model`; or raise, and change nothing.

    With `optimizer`, its state and settings and the generators' positions are restored too, so that
    the run goes on bit for bit. `strict=False` skips and returns missing and unexpected names.
    """
    source, strict = _checked(path, model, optimizer), flag("strict", strict)
    try:
        with tensorfiles.reading(source) as tensors:
            record = _record(tensors)
            weights = tensors.only(lambda name: not name.startswith(_OPTIMIZER))
            if optimizer is None:
                return model.load_state_dict(weights, strict)
            try:
                resume = _prepare_optimizer(record, tensors, _names(model, optimizer), optimizer)
                positions, strays = _positions(record["generators"], model, strict)
            except (AttributeError, KeyError, TypeError) as error:
                raise ValueError(f"its metadata is damaged ({error!r})") from error
            missing, unexpected = model.load_state_dict(weights, strict)
            resume()
    except ValueError as error:
        raise ValueError(f"cannot load {source}: {error}") from error.__cause__
    for generator, position in positions:
        move_to(generator, position)
    return Unmatched(missing + strays.missing, unexpected + strays.unexpected)


def _checked(path: Any, model: Any, optimizer: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path is a {type(path).__name__}; pass the file's name first, and then the model")
    check_model(model)
    if optimizer is not None and not isinstance(optimizer, Optimizer):
        raise TypeError(f"optimizer={optimizer!r:.60} is not one from nnparams.optim; pass one, or None")
    return tensorfiles.checked_path(path)


def _record(tensors: StoredTensors) -> dict[str, Any]:
    record = tensorfiles.parsed("its metadata", tensors.metadata.get(_RECORD, "{}"))
    if not isinstance(record, dict):
        raise ValueError(f"its metadata is damaged ({record!r:.60})")
    if record.get("version", FORMAT_VERSION) not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"it has format version {record['version']!r}, but this release reads up to {FORMAT_VERSION}; "
            "upgrade nnparams"
        )
    return record


def _names(model: Module, optimizer: Optimizer) -> dict[Variable, str]:
    names = {parameter: name for name, parameter in model.named_parameters()}
    for parameter in optimizer.parameters:
        if parameter not in names:
            raise ValueError(
                f"optimizer has a parameter of shape {parameter.shape} that is not the model's; "
                "build it from this model's parameters()"
            )
    return names


def _generators(model: Module) -> dict[str, Any]:
    own = named_generators(model)
    generators = {"": global_generator, **dict(own)}
    if len(generators) <= len(own):
        raise ValueError("two generators have one name, as under the keys 1 and '1'; change a key")
    return generators


def _positions(saved: dict[str, Any], model: Module, strict: bool) -> tuple[list[tuple[Any, Any]], Unmatched]:
    """Each generator with its checked position, and the names that only one side has."""
    generators = _generators(model)
    strays = Unmatched(sorted(generators.keys() - saved.keys()), sorted(saved.keys() - generators.keys()))
    if strict and (different := strays.missing + strays.unexpected):
        raise ValueError(
            f"only one of it and your model has a generator at {', '.join(map(repr, different))}, "
            "so the run would go on differently (strict=False skips them)"
        )
    shared = [name for name in generators if name in saved]
    for name in shared:
        check_position(name, generators[name], saved[name])
    return [(generators[name], saved[name]) for name in shared], strays


def _prepare_optimizer(
    record: dict[str, Any], tensors: StoredTensors, names: dict[Variable, str], optimizer: Optimizer
) -> Callable[[], None]:
    """Check the optimizer's part of a file from the header alone. The result reads it in."""
    saved, kind = record.get("optimizer"), type(optimizer).__name__
    if saved is None or saved["kind"] != kind:
        held = "no optimizer" if saved is None else f"the state of {saved['kind']}, not of {kind}"
        raise ValueError(f"it holds {held}; {_WEIGHTS_ALONE}")
    settings = _group_settings(saved, record["version"], names, optimizer)
    restore = optimizer.restorer(saved["settings"], settings)
    keys: dict[str, dict[str, str]] = {}
    for key in tensors.only(lambda name: name.startswith(_OPTIMIZER)):
        name, _, moment = key.removeprefix(_OPTIMIZER).rpartition("/")
        keys.setdefault(name, {})[moment] = key
    states, faults = {}, []
    for group, given in zip(optimizer.param_groups, settings, strict=True):
        needed = optimizer.moments(saved["settings"] | given)
        for parameter in group["params"]:
            name = names[parameter]
            steps, own = integer(f"the step count of {name}", saved["steps"][name], 0), keys.pop(name, {})
            if steps or own:
                states[parameter] = steps, own
                faults += [f"{_OPTIMIZER}{name}/{m} is missing" for m in needed if m not in own]
            for key in own.values():
                if tensors.spec(key).shape != parameter.shape:
                    faults.append(f"{key} has shape {tensors.spec(key).shape}, not {parameter.shape}")
                elif not dtypes.is_float(tensors.dtype(key)):
                    faults.append(f"{key} has dtype {tensors.dtype(key)}, not a floating-point one")
    faults += [f"{key} is unexpected" for own in keys.values() for key in own.values()]
    if faults:
        raise ValueError("; ".join(faults))

    def resume() -> None:
        restore()
        for parameter, (steps, own) in states.items():
            arrays = {
                moment: devices.to_device(tensors[key], parameter.device) for moment, key in own.items()
            }
            optimizer.state[parameter] = State(steps, arrays)

    return resume


def _group_settings(
    saved: dict[str, Any], version: int, names: dict[Variable, str], optimizer: Optimizer
) -> list[dict[str, Any]]:
    """The saved settings of each group, once the groups are known to have the same parameters."""
    if different := sorted({names[parameter] for parameter in optimizer.parameters} ^ saved["steps"].keys()):
        raise ValueError(f"only one of its optimizer and yours trains {', '.join(different)}")
    groups = [{"params": list(saved["steps"])}] if version == 1 else saved["groups"]
    if len(groups) != len(optimizer.param_groups):
        raise ValueError(
            f"its optimizer has {len(groups)} group(s), and yours has {len(optimizer.param_groups)}; "
            f"build yours with the same groups, or {_WEIGHTS_ALONE}"
        )
    for index, (theirs, ours) in enumerate(zip(groups, optimizer.param_groups, strict=True)):
        if different := sorted({names[parameter] for parameter in ours["params"]} ^ set(theirs["params"])):
            raise ValueError(
                f"only one of its optimizer and yours has {', '.join(different)} in group {index}"
            )
    return [{key: value for key, value in group.items() if key != "params"} for group in groups]
