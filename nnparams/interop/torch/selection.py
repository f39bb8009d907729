"""`only=`: which tensors to write, in a model that already has some of its values."""

from collections.abc import Iterable
from fnmatch import filter as matching

from nnparams.init.rules import join
from nnparams.interop.torch.inventory import Entry, unwrapped
from nnparams.tables import listed

Only = str | Iterable[str] | None


def kept(entries: list[Entry], only: Only, prefix: str) -> set[str]:
    """The names of the entries that keep their values."""
    if only is None:
        return set()
    if isinstance(only, str) and only.strip().lower() == "meta":
        return {entry.name for entry in entries if not entry.is_meta}
    globs = list(only) if isinstance(only, Iterable) and not isinstance(only, str) else [only]
    if not all(isinstance(glob, str) for glob in globs):
        raise TypeError(
            f"only={only!r:.80} is not 'meta' or a list of names; pass one such as a load's missing_keys"
        )
    names = dict.fromkeys(place.name for entry in entries for place in entry.places)
    chosen, idle = set(), []
    for glob in globs:
        # A load reports names with their wrappers, and without the prefix.
        spellings = [
            join(start, unwrapped(name))
            for name in (glob, glob.removeprefix("module."))
            for start in ("", prefix)
        ]
        found = next(
            filter(None, ([each] if each in names else matching(names, each) for each in spellings)), []
        )
        chosen.update(found)
        if not found:
            idle.append(glob)
    if idle:
        raise ValueError(
            f"only= has {', '.join(map(repr, idle))}, which matches nothing; the names are {listed(names)}"
        )

    staying = []
    for entry in entries:
        inside = [place.name for place in entry.places if place.name in chosen]
        outside = [place.name for place in entry.places if place.name not in chosen]
        if inside and outside and not entry.is_meta:
            raise ValueError(
                f"only= has {inside[0]}, but not {outside[0]}, which is the same tensor and has values; "
                "name both to draw it again, or neither to keep it"
            )
        if not inside and (not entry.is_meta or entry.is_saved):  # no load will ever bring the others
            staying.append(entry)
    if empty := [entry.name for entry in staying if entry.is_meta]:
        raise ValueError(
            f"only= leaves out {listed(empty)}, on the meta device and with no values to keep; "
            "load them first, or pass only='meta'"
        )
    return {entry.name for entry in staying}
