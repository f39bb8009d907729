"""A module as text: a line for each member, and the count of its parameters."""

import functools
import inspect
from typing import TYPE_CHECKING, Any

from nnparams import devices, dtypes
from nnparams.autodiff import Variable
from nnparams.nn.members import Member, Owner, walk

if TYPE_CHECKING:
    from nnparams.nn.module import Module

_SIMPLE = (int, float, str, tuple, type(None))


def call_of(module: "Module") -> str:
    shown, attributes = [], vars(module)
    for name, argument in list(inspect.signature(type(module).__init__).parameters.items())[1:]:
        if name not in attributes and not (name == "bias" and getattr(module, name, True) is None):
            continue
        value = attributes.get(name)
        if type(argument.default) is bool and (value is None or type(value) is Variable):
            value = value is not None  # as `bias` is, the flag is kept as the parameter that it asks for
        if _is_simple(value) and not (_is_simple(argument.default) and value == argument.default):
            shown.append(repr(value) if argument.default is argument.empty else f"{name}={value!r}")
    return f"{type(module).__name__}({', '.join(shown)})"


def _is_simple(value: Any) -> bool:
    return all(map(_is_simple, value)) if isinstance(value, tuple) else isinstance(value, _SIMPLE)


def _function(function: Any) -> str:
    if isinstance(function, functools.partial):
        given = [
            *(("", value) for value in function.args),
            *((f"{k}=", v) for k, v in function.keywords.items()),
        ]
        shown = [name + (repr(value) if _is_simple(value) else "...") for name, value in given]
        return f"{_function(function.func)}({', '.join(shown)})"
    return getattr(function, "__name__", type(function).__name__)


def _variable(member: Member) -> str:
    variable = member.value
    kind = "buffer" if member.is_buffer else "parameter" if variable.requires_grad else "frozen parameter"
    device = "" if variable.device == devices.CPU else f" on {variable.device}"
    return f"{kind} {variable.shape} {dtypes.name(variable.dtype)}{device}"


def listing(module: "Module") -> str:
    """Unlike `parameters()`, it refuses nothing and adopts nothing."""
    lines, depths = [module.describe()], {id(module): 0}
    first: dict[int, Member] = {}
    inside_function = "."  # no name starts with this
    for member in walk(module, repeats=True):
        value, is_module = member.value, issubclass(type(member.value), Owner)
        depth = depths[id(member.owner)] + 1
        if is_module or member.is_parameter or member.is_buffer:
            if (earlier := first.setdefault(id(value), member)) is not member or value is module:
                text = "the model itself" if value is module else f"the same as {earlier.name}"
            elif is_module:
                text, depths[id(value)] = value.describe(), depth
            else:
                text = _variable(member)
        elif callable(value) and not member.name.startswith(inside_function):
            text, inside_function = _function(value), f"{member.name}."
        else:
            continue
        lines.append(f"{'  ' * depth}{member.name}: {text}")
    parameters = [member.value for member in first.values() if member.is_parameter]
    if count := sum(parameter.size for parameter in parameters):
        frozen = sum(parameter.size for parameter in parameters if not parameter.requires_grad)
        lines.append(f"{count:,} parameter{'s' * (count > 1)}{f', {frozen:,} of them frozen' * (frozen > 0)}")
    return "\n".join(lines)
