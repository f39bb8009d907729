"""A Flax model's variables, under the names that they have in its PyTorch twin."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
from flax import nnx

from nnparams.arguments import Shape
from nnparams.init.rules import join
from nnparams.interop.jax import layers
from nnparams.interop.jax.twins import Twin

Path = tuple[str, ...]


class Leaf(NamedTuple):
    """A variable or an abstract array, and one way to it."""

    held: Any
    path: Path
    holders: tuple[Any, ...]
    """What each name in `path` belongs to, from the model down."""

    @property
    def name(self) -> str:
        return ".".join(self.path)


class Place(NamedTuple):
    """One name of a parameter."""

    leaf: Leaf
    depth: int
    """Which of the leaf's holders is the layer."""
    twins: list[Twin]
    stack: Shape
    """The leading axes that `vmap` has added."""
    stack_depths: tuple[int, ...] = ()
    """For each of those, which holder is the stack."""

    @property
    def layer(self) -> Any:
        return self.leaf.holders[self.depth]

    def name(self, prefix: str, index: Shape, twin: Twin) -> str:
        """The name of `twin` in the layer at `index` of the stack."""
        parts = []
        for depth, holder in enumerate(self.leaf.holders[: self.depth + 1]):
            parts += [str(at) for at, stack in zip(index, self.stack_depths, strict=True) if stack == depth]
            attribute = self.leaf.path[depth]
            if depth < self.depth and not (isinstance(holder, nnx.Sequential) and attribute == "layers"):
                parts.append(attribute)
        return join(prefix, ".".join([*parts, twin.name]))


def is_abstract(value: Any) -> bool:
    # `eval_shape` leaves a tracer in an attribute that Flax takes to be static.
    return isinstance(value, (jax.ShapeDtypeStruct, jax.core.Tracer))


def leaves(node: Any, path: Path = (), holders: tuple[Any, ...] = ()) -> Iterator[Leaf]:
    """In the order of their definition, which gives a tied parameter the first name that its twin has."""
    if isinstance(node, nnx.Variable) or is_abstract(node):
        yield Leaf(node, path, holders)
    elif not isinstance(node, (int, float, str)) and not any(node is holder for holder in holders):
        for name, child in _children(node):
            yield from leaves(child, (*path, str(name)), (*holders, node))


def _children(node: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(node, nnx.List):
        return enumerate(node)
    if isinstance(node, nnx.Pytree):
        attributes = vars(node)  # Flax's transformations sort these, but not its own record of them
        names = dict.fromkeys([*attributes.get("_pytree__nodes", ()), *attributes])
        return [(name, attributes[name]) for name in names if name in attributes and "_pytree__" not in name]
    if isinstance(node, Mapping):
        return node.items()
    children, _ = jax.tree_util.tree_flatten_with_path(node, lambda child: child is not node)
    return [(jax.tree_util.keystr(path, simple=True), child) for path, child in children if path]


def parameters(found: Iterable[Leaf]) -> list[list[Place]]:
    """Each parameter's places."""
    tables: dict[int, dict[str, list[Twin]]] = {}
    places = [_place(leaf, tables) for leaf in found if isinstance(leaf.held, nnx.Param)]
    stacks, tied = _stacks(places), defaultdict(list)
    for place in places:
        tied[id(place.leaf.held)].append(_stacked(place, stacks))
    return list(tied.values())


def _place(leaf: Leaf, tables: dict[int, dict[str, list[Twin]]]) -> Place:
    """The outermost built-in layer that knows the parameter speaks for it, unless it has been reshaped."""
    value = leaf.held.get_value()
    if isinstance(value, jax.core.Tracer):
        raise TypeError(f"{leaf.name} is being traced; call initialize outside jit, vmap and eval_shape")
    if not hasattr(value, "shape"):
        raise TypeError(
            f"{leaf.name} holds a {type(value).__name__}; give each array an nnx.Param of its own"
        )
    for depth, layer in enumerate(leaf.holders):
        if id(layer) not in tables:
            tables[id(layer)] = defaultdict(list)
            for name, twin in layers.twins(layer):
                tables[id(layer)][name].append(twin)
        if twins := tables[id(layer)].get(".".join(leaf.path[depth:])):
            added = len(value.shape) - len(twins[0].flax_shape)
            if value.shape[added:] == twins[0].flax_shape:
                return Place(leaf, depth, twins, value.shape[:added])
    return Place(leaf, len(leaf.path) - 1, [], value.shape)


def _stacks(places: list[Place]) -> dict[Path, Shape]:
    """For each module with a built-in layer inside, the leading axes that all its parameters share."""
    inside = defaultdict(list)
    for place in places:
        for depth in range(place.depth + 1):
            inside[place.leaf.path[:depth]].append(place)
    stacks = {
        path: _shared_start({place.stack for place in members})
        for path, members in inside.items()
        if any(place.twins for place in members)
    }
    if sum(len(path) == 1 for path in stacks) == 1:  # the model holds the stack, rather than being it
        stacks[()] = ()
    return stacks


def _shared_start(shapes: set[Shape]) -> Shape:
    columns = zip(*shapes, strict=False)
    return tuple(sizes[0] for sizes in itertools.takewhile(lambda sizes: len(set(sizes)) == 1, columns))


def _stacked(place: Place, stacks: dict[Path, Shape]) -> Place:
    """Each added axis is credited to the outermost module that has it throughout."""
    depths: list[int] = []
    for depth in range(place.depth + 1):
        depths += [depth] * (len(stacks.get(place.leaf.path[:depth], ())) - len(depths))
    if place.twins:
        return place._replace(stack_depths=(*depths, *[place.depth] * (len(place.stack) - len(depths))))
    stack, shape = place.stack[: len(depths)], place.stack[len(depths) :]
    return Place(
        place.leaf, place.depth, [Twin.same(place.leaf.path[-1], shape, None, None)], stack, (*depths,)
    )
