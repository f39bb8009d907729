"""A model of `nnparams.nn`, as the tools see it."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np

from nnparams import devices, dtypes, nn, optim
from nnparams.autodiff import Variable, no_grad, raw
from nnparams.autodiff.arrays import on_device_of, widen, zeros
from nnparams.autodiff.recording import resumed
from nnparams.autodiff.variable import gradients_of
from nnparams.devices import Array, copy_of
from nnparams.diagnostics.subject import Observer, Parameter, Subject
from nnparams.init.fans import Axes
from nnparams.init.rules import Use
from nnparams.nn.generators import move_to, position_of
from nnparams.nn.members import Member, attributes
from nnparams.nn.module import check_model, interceptor, named_generators, parameter_uses
from nnparams.nn.provenance import claim_inputs
from nnparams.random import drawing_from
from nnparams.scopes import scoped


class Multiplied:
    """Stands in for one layer's `forward`. Unlike a closure, it follows the layer into a copy or a pickle."""

    def __init__(self, layer: nn.Module, of_input: float, of_output: float) -> None:
        self.layer, self.of_input, self.of_output = layer, of_input, of_output

    def __call__(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        x = x if self.of_input == 1 else x * self.of_input
        output = type(self.layer).forward(self.layer, x, *args, **kwargs)
        return output if self.of_output == 1 else output * self.of_output


class NativeSubject(Subject):
    rectifiers = nn.ReLU, nn.ThresholdReLU
    squashers: ClassVar = {nn.Tanh: (-1, 1), nn.Sigmoid: (0, 1)}
    optimizers: ClassVar = {"adam": optim.Adam, "adamw": optim.AdamW, "sgd": optim.SGD}

    def __init__(self, model: nn.Module, tool: str) -> None:
        if "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module):
            raise TypeError(f"{type(model).__name__} is a PyTorch model; use nnparams.interop.torch.{tool}")
        check_model(model)
        self.model = model
        self.names = {id(module): name for name, module in model.named_modules()}

    def parameters(self) -> list[Parameter]:
        return [
            Parameter([variable], [Use(member.name, member.owner, _stated_axes(member)) for member in tied])
            for variable, tied in parameter_uses(self.model, "").items()
        ]

    def linear_weight(self, layer: Any) -> Any:
        return super().linear_weight(layer) if layer._declared("weight") else None

    def is_float(self, value: Any) -> bool:
        return devices.is_array(raw(value)) and dtypes.is_float(value.dtype)

    def on_host(self, value: Any) -> np.ndarray:
        is_array = devices.is_array(raw(value))
        array = devices.to_device(raw(value), devices.CPU) if is_array else np.asarray(value)
        return array.astype(np.float64) if dtypes.is_float(array.dtype) else array

    @contextlib.contextmanager
    def watching(self, observe: Observer, recording: bool) -> Iterator[None]:
        def intercept(layer: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            run = functools.partial(layer.forward, *args, **kwargs)
            return observe(layer, run(), run) if id(layer) in self.names else run()

        with contextlib.ExitStack() as stack:
            for _, buffer in self.model.named_buffers():
                stack.callback(self.saved(buffer))
            for _, generator in named_generators(self.model):
                stack.callback(move_to, generator, position_of(generator))
            for module in self.model.modules():  # a layer may assign to a buffer or a state
                stack.callback(_set_attributes, module, dict(attributes(module)))
            with scoped(interceptor, intercept), drawing_from(0), resumed() if recording else no_grad():
                yield

    def tapped(self, output: Any) -> tuple[Any, Any]:
        leaf = Variable(zeros(output.shape, output.dtype, raw(output)), requires_grad=True)
        claim_inputs([leaf])  # the model may keep what it computes from this
        return output + leaf, leaf

    def gradients(self, results: list[Any], seeds: list[np.ndarray], leaves: list[Any]) -> list[Any]:
        sums = [
            (result * devices.to_device(seed.astype(result.dtype), result.device)).sum()
            for result, seed in zip(results, seeds, strict=True)
        ]
        return list(map(gradients_of(sum(sums[1:], sums[0])).get, leaves))

    def saved(self, parameter: Variable) -> Callable[[], None]:
        return functools.partial(_put_back, parameter, copy_of(parameter.data))

    def divide(self, parameter: Variable, divisor: float) -> None:
        with on_device_of(parameter.data):
            parameter[...] = widen(parameter.data) / divisor

    def multiply(self, layer: nn.Module, of_input: float, of_output: float) -> None:
        if (of_input, of_output) != (1, 1):
            vars(layer)["forward"] = Multiplied(layer, of_input, of_output)
        elif isinstance(vars(layer).get("forward"), Multiplied):
            del vars(layer)["forward"]


def _stated_axes(member: Member) -> Axes | None:
    """Unlike a rule, this does not assume the default layout."""
    if declared := member.owner._declared(member.local_name):
        return declared[1]
    axes = member.value.initializer and member.value.initializer.axes
    return axes if axes and axes.layout else None


def _put_back(variable: Variable, array: Array) -> None:
    with on_device_of(array):
        if (variable.data != array).any():  # a needless write would spoil a pending backward pass
            variable.overwrite()[...] = array


def _set_attributes(module: nn.Module, values: dict[str, Any]) -> None:
    vars(module).clear()
    for name, value in values.items():
        object.__setattr__(module, name, value)
