"""Choosing an initializer for each parameter of a model, for `nn` and `interop.torch` alike."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from nnparams.arguments import Shape
from nnparams.dtypes import DTypeLike
from nnparams.init.base import Initializer
from nnparams.init.fans import Axes
from nnparams.init.plan import DEFAULT, KEEP, Default, Keep, Plan, Step
from nnparams.init.registry import InitializerLike, get
from nnparams.tables import listed

Rules = Mapping[Any, InitializerLike] | Callable[[str, Any, Shape], InitializerLike] | None


class Use(NamedTuple):
    """One name of a parameter, prefix included."""

    name: str
    layer: Any
    axes: Axes | None
    """What the layer knows of the parameter's axes; `None` if nobody may assume even the default."""


class Slot(NamedTuple):
    """A parameter as rules see it. A tied one has several uses, and the first names it."""

    uses: Sequence[Use]
    shape: Shape
    dtype: DTypeLike
    default: Initializer | None
    """The usual one for its layer."""
    fallback: "Step | Refusal | None" = None
    """What it gets, in place of `default`, where no rule matches. A `KEEP` here overrides the rules too."""
    name: str = ""
    """Its name, if that is not its first use's."""
    yields_to: Use | None = None
    """The weight that it is derived from. A rule that also matches that one is not meant for this."""


class Refusal(NamedTuple):
    """Why a tensor needs a rule. `message` has `{}` for the names."""

    message: str


_UNKNOWN = Refusal(
    "no initializer is known for {}; add a rule for each, with init.KEEP to leave its values as they are"
)


class _Match(NamedTuple):
    use: Use
    initializer: Initializer | Keep | Default
    selector: Any


def join(prefix: str, name: str) -> str:
    """The dotted name of `name` under `prefix`."""
    if not isinstance(prefix, str):
        raise TypeError(f"prefix={prefix!r} is not a name; pass a string such as 'layers.3'")
    return ".".join(part for part in (prefix.strip("."), name) if part)


def _resolved(spec: InitializerLike) -> Initializer | Keep | Default:
    return spec if spec is KEEP or spec is DEFAULT else get(spec)


def _parts(selector: Any) -> tuple[Any, str]:
    match selector:
        case str(glob):
            return object, glob
        case (type() | (type(), *_) as kind, str(glob)):
            return kind, glob
    raise TypeError(f"the rule for {selector!r} selects nothing; use a glob or a (layer class, glob) pair")


def _describe(selector: Any) -> str:
    if callable(selector):
        return getattr(selector, "__name__", repr(selector))
    kind, glob = _parts(selector)
    kinds = kind if isinstance(kind, tuple) else (kind,)
    return repr(glob) if isinstance(selector, str) else f"({'|'.join(k.__name__ for k in kinds)}, {glob!r})"


def _matcher(rules: Rules) -> Callable[[Slot], Iterable[_Match]]:
    """A function that gives a parameter's matches, the winner first."""
    if callable(rules) and not isinstance(rules, Initializer):
        return lambda slot: (
            _Match(use, _resolved(spec), rules)
            for use in slot.uses
            if (spec := rules(use.name, use.layer, slot.shape)) is not None
        )
    if not isinstance(rules, Mapping):
        raise TypeError(f"rules={rules!r} is not a dict or a function; write it like {{'*.bias': 'zeros'}}")
    table = [(selector, *_parts(selector), _resolved(spec)) for selector, spec in rules.items()]
    return lambda slot: (
        _Match(use, initializer, selector)
        for selector, kind, glob, initializer in table
        for use in slot.uses
        if fnmatchcase(use.name, glob) and isinstance(use.layer, kind)
    )


def _fitted(match: _Match, slot: Slot) -> Initializer | Keep:
    """A rule's initializer, as the layer that it matched would use it."""
    use, initializer, selector = match
    if initializer is KEEP:
        return KEEP
    if initializer is DEFAULT:
        if slot.default is None:
            raise ValueError(
                f"{use.name} has no init.DEFAULT, as no built-in layer explains it; give it an initializer"
            )
        return slot.default
    layer = type(use.layer).__name__
    is_gain = len(slot.shape) == 1 and use.name.rpartition(".")[2] == "weight"
    if is_gain and initializer.random and isinstance(selector, str):
        raise ValueError(
            f"the rule {selector!r} would make the vector {use.name} random, but it may be a norm's gain; "
            f"narrow the rule, or select ({layer}, {selector!r}) if you mean it"
        )
    if use.axes is not None:
        return initializer.for_layer(use.axes)
    own = initializer.axes
    if own is not None and own.layout is None and own.fans is None and len(slot.shape) > 1:
        raise ValueError(
            f"{initializer!r} needs to know the axes of {use.name}, and a {layer} does not say; "
            "give it layout='oi' for (out, in) or layout='io' for (in, out)"
        )
    return initializer


def make_plan(
    slots: Iterable[Slot], rules: Rules, prefix: str = "", whole: Sequence[tuple[str, type]] | None = None
) -> Plan:
    """Choose and check an initializer for each parameter. Nothing is drawn or written.

    `whole` has the name and layer class of each parameter in the model that the slots are a part of.
    """
    matches = _matcher({} if rules is None else rules)
    steps, winners, names = [], set(), []
    refused: dict[Refusal, list[str]] = {}
    for slot in slots:
        names.append(name := slot.name or slot.uses[0].name)
        taken = (
            {match.selector for match in matches(slot._replace(uses=[slot.yields_to]))}
            if slot.yields_to
            else ()
        )
        match = next((match for match in matches(slot) if match.selector not in taken), None)
        step = slot.fallback or (
            Step(name, slot.shape, slot.default, "default") if slot.default else _UNKNOWN
        )
        if match:
            winners.add(match.selector)
            if isinstance(step, Refusal) or step.initializer is not KEEP:
                step = Step(name, slot.shape, _fitted(match, slot), _describe(match.selector))
        if isinstance(step, Refusal):
            refused.setdefault(step, []).append(name)
            continue
        steps.append(step)
        try:
            if isinstance(step.initializer, Initializer):
                step.initializer.check(slot.shape, slot.dtype)
        except (TypeError, ValueError) as error:
            raise type(error)(f"{name} cannot take {step.initializer!r}: {error}") from None

    # A pipeline stage shares the whole model's rules, so some may be for other stages.
    if isinstance(rules, Mapping) and (whole is not None or not prefix):
        here = set(names)
        elsewhere = [(name, kind) for name, kind in whole or () if name not in here]
        if idle := [rule for rule in rules if rule not in winners and not _selects_any(rule, elsewhere)]:
            raise ValueError(
                f"no parameter is won by the rule for {', '.join(map(_describe, idle))}; correct it, or move "
                f"it before a wider rule. The names are {listed(names)}"
            )
    if refused:
        raise ValueError(
            ". Also, ".join(refusal.message.format(listed(each)) for refusal, each in refused.items())
        )
    return Plan(steps)


def _selects_any(selector: Any, parameters: list[tuple[str, type]]) -> bool:
    wanted, glob = _parts(selector)
    return any(fnmatchcase(name, glob) and issubclass(kind, wanted) for name, kind in parameters)
