"""Deciding what is a parameter. Whatever a module holds that can be trained is one, or is refused by name."""

import contextvars
import functools
import types
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from nnparams import devices
from nnparams.autodiff import Variable, is_tracked, raw, recording
from nnparams.autodiff.dispatch import needs_gradient
from nnparams.autodiff.variable import is_result, is_view, last_step
from nnparams.nn import provenance
from nnparams.nn.members import ATOMS, Member, Owner, concealed, modules_in, walk, walk_attribute
from nnparams.scopes import scoped

if TYPE_CHECKING:
    from nnparams.nn.module import Module

_given = contextvars.ContextVar[frozenset[int] | None]("nnparams.given_to_init", default=None)
"""During a module's `__init__`, the ids of the sources of its arguments."""


def adopting(initialize: Callable[..., None]) -> Callable[..., None]:
    """An `__init__` in which a free result becomes a parameter as soon as the module has it.

    One that comes from an argument waits until the parameters are listed: the caller may be using the
    module as a function, and want the gradient of what it passed.
    """

    @functools.wraps(initialize)
    def wrapper(module: "Module", /, *args: Any, **kwargs: Any) -> None:
        passed = provenance.variables_in((*args, *kwargs.values()))
        given = frozenset(id(source) for variable in passed for source in provenance.sources(variable))
        # Without a record, `0.02 * normal(8, 8)` would pass for a constant.
        with scoped(_given, given), recording.resumed():
            initialize(module, *args, **kwargs)
        own = list(walk(module, deep=False))
        _take_in(module, own, given)
        for member in own:
            if _has_history(member.value):
                provenance.initial.add(member.value)
                if is_view(member.value):
                    vars(module)["_views"] = module._views | {member.local_name}

    return wrapper


def _has_history(value: Any) -> bool:
    return type(value) is Variable and last_step(value) is not None


def _take_in(module: "Module", own: list[Member], given: frozenset[int]) -> None:
    """Claim or adopt what a module has got during an `__init__`."""
    variables = [member.value for member in own if type(member.value) is Variable]
    for variable in variables:
        if variable.is_parameter or provenance.is_trainable_leaf(variable):
            provenance.adopt(variable)
    for variable in filter(_has_history, variables):
        is_own = provenance.is_free(variable) and given.isdisjoint(map(id, provenance.sources(variable)))
        if is_own and not provenance.is_pattern(variable):
            provenance.adopt(variable)
    if listed := _listed(own):
        vars(module)["_expected"] = module._expected | listed


def _listed(own: Iterable[Member]) -> frozenset[str]:
    """The names of parameters in containers, where an assignment would go unseen."""
    return frozenset(member.local_name for member in own if "." in member.local_name and member.is_parameter)


def admitted(module: "Module", name: str, value: Any) -> Any:
    """What to store when `value` is assigned to the attribute `name`."""
    if name in module._buffer_names:
        return _as_buffer(module, name, value)
    # Most of what an `__init__` sets displaces nothing, and has nothing in it to adopt.
    if not (module._expected or name in vars(module) or _is_slot(module, name)):
        if type(value) in ATOMS or issubclass(type(value), Owner):
            return value
        if _is_parameter(value):
            provenance.claimed.add(value)
            return value
    old = getattr(module, name, None) if _is_slot(module, name) else vars(module).get(name)
    if old is None and module._expected:
        vars(module)["_expected"] = frozenset(n for n in module._expected if n.partition(".")[0] != name)
    if (given := _given.get()) is not None:
        _take_in(module, list(walk_attribute(module, name, value)), given)
    elif type(value) is Variable:
        _claim_leaf(value)
    if _is_parameter(old) and not (value is None or _is_parameter(value)):
        # A value with a gradient may stand in for a while, as it does under `autograd.grad`.
        if not (is_tracked(value) and getattr(value, "requires_grad", True)):
            raise _displaced(Member(name, value, module, name))
        vars(module)["_expected"] = module._expected | {name}
    return value


def _is_slot(module: "Module", name: str) -> bool:
    return module._has_slots and type(getattr(type(module), name, None)) is types.MemberDescriptorType


def _is_parameter(value: Any) -> bool:
    return type(value) is Variable and value.is_parameter


def _claim_leaf(variable: Variable) -> None:
    """A trainable leaf is a parameter, unless it is a call's input that the module has kept."""
    if variable.is_parameter or (
        provenance.is_trainable_leaf(variable) and variable not in provenance.claimed
    ):
        provenance.adopt(variable)


def _as_buffer(module: "Module", name: str, value: Any) -> Variable:
    is_fresh_draw = _is_parameter(value) and value.initializer is not None and provenance.is_free(value)
    if needs_gradient(value) and not is_fresh_draw:
        raise TypeError(
            f"{type(module).__name__}.{name} is a buffer, which would cut the gradient of the value assigned "
            "to it; assign value.detach(), or carry the gradient in an attribute that is not a buffer"
        )
    return Variable(value)


def members(module: "Module", *, every_name: bool = False) -> list[Member]:
    """What is below `module`, once every trainable thing there is known to be among its parameters."""
    found = list(walk(module, every_name=every_name))
    variables = [member for member in found if type(member.value) is Variable]
    for member in variables:
        _claim_leaf(member.value)
    for member in found:
        is_lost = member.local_name in member.owner._expected and not member.is_parameter
        if is_lost and devices.is_array(raw(member.value)):
            raise _displaced(member)
    _settle_results(variables)
    _check_names(variables)
    _check_concealed(module, found)
    by_owner: dict[int, list[Member]] = {}
    for member in variables:
        by_owner.setdefault(id(member.owner), []).append(member)
    for own in by_owner.values():
        if (listed := _listed(own)) != own[0].owner._expected:
            vars(own[0].owner)["_expected"] = listed
    return found


def _displaced(member: Member) -> TypeError:
    return TypeError(
        f"{member.label} is a parameter, and the value assigned to it would be neither trained nor saved; "
        "assign parameter(value), or write into it with [...] = value under no_grad()"
    )


def _check_names(variables: list[Member]) -> None:
    named: dict[str, Variable] = {}
    for member in variables:
        is_saved = member.is_parameter or member.is_buffer
        if is_saved and named.setdefault(member.name, member.value) is not member.value:
            raise ValueError(
                f"two Variables have the name {member.name}, as under the keys 1 and '1', "
                "so only one could be saved; change a key"
            )


def _settle_results(variables: list[Member]) -> None:
    """Adopt the free results, and leave activations and functions of the module's own parameters."""
    results = [member for member in variables if _has_history(member.value)]
    for member in [member for member in results if provenance.is_free(member.value)]:
        if member.is_parameter:  # adopted under another name
            continue
        # Once the module has run, this may as well be noise, or a function of the caller's Variables.
        is_early = member.value in provenance.initial or not member.owner._has_run
        if not (is_early and provenance.is_free(member.value)):
            raise _untrained(member)
        if provenance.is_pattern(member.value):
            raise TypeError(
                f"{member.label} is computed from trainable constants, such as ones(), so it could be a "
                "mask or a weight; assign value.detach() to keep it fixed, or parameter(value) to train it"
            )
        provenance.adopt(member.value)
    held = {member.value for member in variables if member.is_parameter}
    for member in variables:
        is_cut = is_result(member.value) and member.value.requires_grad and not _has_history(member.value)
        if is_cut and member.local_name in member.owner._views:
            raise TypeError(
                f"{member.label} was a view of a parameter, and copying or pickling the model has cut it "
                "loose, so it would be neither trained nor saved; assign it again, or take it in forward"
            )
        if member.value in provenance.absorbed:
            raise TypeError(
                f"{member.label} was assigned after a value computed from it, which by then had become a "
                "parameter of its own; assign it first to tie the two, or wrap the other with parameter()"
            )
        if member.value in provenance.initial and not held.issuperset(provenance.sources(member.value)):
            raise _untrained(member)


def _untrained(member: Member) -> TypeError:
    return TypeError(
        f"{member.label} is computed from a trainable Variable that this module does not hold, so it would "
        "be neither trained nor saved; hold that Variable, or assign parameter(value) or value.detach()"
    )


def _check_concealed(module: "Module", found: list[Member]) -> None:
    for member in concealed(module, found):
        value = member.value
        if type(value) is Variable:
            is_lost = value.is_parameter or (value.requires_grad and provenance.is_free(value))
        else:
            below = list(walk(value))
            is_parent = any(child is module for _, child in modules_in(below))
            is_lost = not is_parent and any(each.is_parameter or each.is_buffer for each in below)
        if is_lost:
            raise TypeError(
                f"{member.label} hides a {type(value).__name__} in a set, a closure, a class or another "
                "object, where it would be neither trained nor saved; put it in an attribute too, "
                "or refer to it by weakref.proxy to keep it out"
            )
