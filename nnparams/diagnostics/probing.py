"""`probe`: one forward and one backward pass, measured at each layer."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nnparams import devices, dtypes, init, nn
from nnparams.autodiff import Variable, raw, recording
from nnparams.autodiff.arrays import zeros
from nnparams.autodiff.variable import gradients_of
from nnparams.diagnostics.report import Reading, Report
from nnparams.diagnostics.watching import watching
from nnparams.nn.inputs import as_value
from nnparams.nn.module import check_model
from nnparams.nn.provenance import claim_inputs

_SATURATED = 0.99


def probe(model: nn.Module, x: Any, *, loss: Callable[[Any], Variable] | None = None) -> Report:
    """Run `model` on the batch `x`, in its present mode, and report on each layer's output and gradient.

    The backward pass starts from `loss(output)`, or by default from N(0, 1) noise at the output.
    A tuple `x` is several arguments. The model, its gradients and the generator stay as they were.
    """
    check_model(model)
    arguments = x if isinstance(x, tuple) else (x,)
    first = _on_host(arguments[0])
    if not first.size:
        raise ValueError(f"x has shape {first.shape}, which holds no samples; pass a batch of real inputs")
    names = {id(module): name for name, module in model.named_modules()}
    taps: list[tuple[nn.Module, Variable, Variable]] = []

    def tap(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        output = module.forward(*args, **kwargs)
        data = raw(output)
        is_measurable = devices.is_array(data) and dtypes.is_float(data.dtype) and data.size
        if not is_measurable or id(module) not in names or (taps and taps[-1][1] is output):
            return output
        # An added leaf of zeros gets the output's gradient, even where no parameter needs it.
        leaf = Variable(zeros(data.shape, data.dtype, data), requires_grad=True)
        claim_inputs([leaf])  # the model may keep what it computes from this
        taps.append((module, output + leaf, leaf))
        return taps[-1][1]

    with watching(model, tap), recording.resumed(), np.errstate(all="ignore"):
        output = model(*arguments)
        result = output if loss is None else loss(output)
        if not (isinstance(result, Variable) and result.requires_grad):
            raise TypeError(
                f"there is no gradient to follow from a {type(result).__name__}; "
                "pass loss=, a function from the model's output to one Variable"
            )
        noise = init.Normal().generate(result.shape, device=result.device) if loss is None else None
        gradients = gradients_of(result, noise)
        batch = first.shape[:1]
        readings = [
            _read(names[id(module)], module, _on_host(output), gradients.get(leaf), batch)
            for module, output, leaf in taps
        ]
        is_signal = dtypes.is_float(as_value(arguments[0]).dtype)  # token ids have no scale
        return Report(readings, _signal(first, batch) if is_signal else 1.0)


def _on_host(value: Any) -> np.ndarray:
    return Variable(value).numpy().astype(np.float64)


def _signal(values: np.ndarray, batch: tuple[int, ...]) -> float:
    """The spread from sample to sample. Unlike the whole spread, a bias cannot keep it up."""
    has_samples = values.shape[:1] == batch and math.prod(batch) > 1
    return float(np.sqrt(values.var(axis=0 if has_samples else None).mean()))


def _read(name: str, layer: nn.Module, output: np.ndarray, gradient: Any, batch: tuple[int, ...]) -> Reading:
    dead = saturated = None
    if isinstance(layer, nn.ReLU | nn.ThresholdReLU):
        units = np.moveaxis(output, 1, -1) if output.ndim == 4 else np.atleast_1d(output)
        dead = float((units.reshape(-1, units.shape[-1]) == 0).all(axis=0).mean())
    elif isinstance(layer, nn.Tanh | nn.Sigmoid):
        centred = output if isinstance(layer, nn.Tanh) else 2 * output - 1
        saturated = float((abs(centred) > _SATURATED).mean())
    return Reading(
        name=name,
        kind=type(layer).__name__,
        shape=output.shape,
        mean=float(output.mean()),
        std=float(output.std()),
        signal=_signal(output, batch),
        dead=dead,
        saturated=saturated,
        grad_std=None if gradient is None else float(np.sqrt(np.square(_on_host(gradient)).mean())),
    )
