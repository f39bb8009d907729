"""A PyTorch model, as `nnparams.diagnostics` sees it."""

import contextlib
import copy
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np
import torch
from torch import nn

from nnparams.diagnostics.subject import Observer, Parameter, Subject
from nnparams.init.fans import Axes
from nnparams.init.rules import Use
from nnparams.interop.torch import inventory, layers, shards
from nnparams.interop.torch.inventory import Entry, Kind, Place
from nnparams.interop.torch.recalling import Recalled, Record
from nnparams.nn.generators import is_generator, move_to, position_of


def _multiply_input(factor: float, layer: nn.Module, args: Any, kwargs: Any) -> Any:
    if args:
        return (args[0] * factor, *args[1:]), kwargs
    return args, {name: value * factor for name, value in kwargs.items()}


def _multiply_output(factor: float, layer: nn.Module, args: Any, output: torch.Tensor) -> torch.Tensor:
    return output * factor


class TorchSubject(Subject):
    rectifiers = nn.ReLU, nn.ReLU6
    squashers: ClassVar = {nn.Tanh: (-1, 1), nn.Sigmoid: (0, 1)}
    optimizers: ClassVar = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "sgd": torch.optim.SGD}

    def __init__(self, model: nn.Module) -> None:
        self.model, self.places = model, inventory.layers_of(model, "")
        self.names = {id(place.layer): place.name for place in reversed(self.places)}

    def record(self) -> Record:
        inventory.reshard(self.places)
        return Record(inventory.entries(self.places), {})

    def parameters(self) -> list[Parameter]:
        record = self.record()
        return [
            Parameter(entry.tensors, [self._use(place, entry) for place in _all_places(entry, record)])
            for entry in record.entries
            if entry.kind is Kind.PARAMETER
        ]

    def _use(self, place: Place, entry: Entry) -> Use:
        axes = layers.role_of(place.path, place.attribute, entry.shape).axes
        conv1d = getattr(sys.modules.get("transformers.pytorch_utils"), "Conv1D", ())
        if isinstance(place.layer, conv1d) and place.attribute == "weight":  # GPT-2's linear layer
            axes = Axes("io")
        return Use(place.name, place.layer if id(place.layer) in self.names else None, axes)

    def private(self, value: Any) -> Any:
        return value.detach().clone() if isinstance(value, torch.Tensor) else value

    def version(self, tensor: torch.Tensor) -> int:
        return tensor._version

    def projection(self, layer: nn.Module) -> nn.Module:
        return layer.out_proj if isinstance(layer, nn.MultiheadAttention) else layer  # which it never calls

    def is_float(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor) and value.is_floating_point()

    def on_host(self, value: Any) -> np.ndarray:
        if not isinstance(value, torch.Tensor):
            raise TypeError(f"x holds a {type(value).__name__} where a tensor belongs; use torch.as_tensor")
        return (
            value.detach().cpu().to(torch.float64 if self.is_float(value) else value.dtype, copy=True).numpy()
        )

    @contextlib.contextmanager
    def watching(self, observe: Observer, recording: bool) -> Iterator[None]:
        def hook(layer: nn.Module, args: Any, kwargs: Any, output: Any) -> Any:
            return observe(layer, output, functools.partial(layer.forward, *args, **kwargs))

        entries = inventory.entries(self.places)
        for entry in entries:
            if entry.is_meta or shards.is_dtensor(entry.tensors[0]):
                raise ValueError(
                    f"{entry.name} is {'on meta' if entry.is_meta else 'sharded'}, so the model cannot be "
                    "studied here; pass one that is initialized and whole"
                )
        gpus = {entry.tensors[0].device.index for entry in entries if entry.tensors[0].is_cuda}
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.set_grad_enabled(recording))
            if "torch._dynamo" in sys.modules:  # compiled code would ignore new hooks
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            for generator in torch.default_generator, *(torch.cuda.default_generators[gpu] for gpu in gpus):
                stack.callback(generator.set_state, generator.get_state())
                generator.manual_seed(0)
            clone = functools.cache(lambda tensor: tensor.detach().clone())
            for layer in {id(place.layer): place.layer for place in self.places}.values():
                self._isolate(layer, stack, clone)
                stack.enter_context(layer.register_forward_hook(hook, with_kwargs=True, prepend=True))
            yield

    def _isolate(self, layer: nn.Module, stack: contextlib.ExitStack, clone: Callable[[Any], Any]) -> None:
        """The layer works on copies of its state, since a write would spoil a pending backward pass."""
        for state in vars(layer), layer._buffers:
            stack.callback(state.update, copy.copy(state))
            stack.callback(state.clear)
            for name, value in state.items():
                if isinstance(value, torch.Tensor) and not value.requires_grad:
                    state[name] = clone(value)
                elif isinstance(value, torch.Generator):
                    stack.callback(value.set_state, value.get_state())
                elif is_generator(value):
                    stack.callback(move_to, value, position_of(value))
        if isinstance(layer, nn.Embedding | nn.EmbeddingBag) and layer.max_norm is not None:
            stack.callback(self.saved(layer.weight))  # a look-up shortens its rows

    def tapped(self, output: torch.Tensor) -> tuple[Any, Any]:
        leaf = torch.zeros_like(output, requires_grad=True)
        return output + leaf, leaf

    def gradients(self, results: list[Any], seeds: list[np.ndarray], leaves: list[Any]) -> list[Any]:
        starts = [torch.as_tensor(seed).to(result) for result, seed in zip(results, seeds, strict=True)]
        return list(torch.autograd.grad(results, leaves, starts, allow_unused=True))

    def saved(self, parameter: torch.Tensor) -> Callable[[], None]:
        return functools.partial(parameter.detach().copy_, parameter.detach().clone())

    def divide(self, parameter: torch.Tensor, divisor: float) -> None:
        parameter.detach().div_(divisor)

    def multiply(self, layer: nn.Module, of_input: float, of_output: float) -> None:
        for hooks in layer._forward_pre_hooks, layer._forward_hooks:
            for key, hook in list(hooks.items()):
                if getattr(hook, "func", None) in (_multiply_input, _multiply_output):
                    del hooks[key]
                    layer._forward_pre_hooks_with_kwargs.pop(key, None)
        if of_input != 1:
            layer.register_forward_pre_hook(functools.partial(_multiply_input, of_input), with_kwargs=True)
        if of_output != 1:
            layer.register_forward_hook(functools.partial(_multiply_output, of_output))


def _all_places(entry: Entry, record: Record) -> list[Place]:
    """With those that a tie has on other pipeline stages, whatever this stage calls its layers."""
    recalled, here = record.of(entry), {place.name for place in entry.places}
    if not isinstance(recalled, Recalled) or len(recalled.recipe.names) <= len(here):
        return entry.places
    return entry.places + [Place(name, (layer,)) for name, layer in recalled.recipe.names if name not in here]
