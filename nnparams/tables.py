"""Plain-text tables and lists."""

import itertools
from collections.abc import Iterable, Sequence

_MOST_LISTED = 12


def fold(rows: Iterable[Sequence[str]]) -> list[tuple[str, ...]]:
    """Join rows that differ only in a number of their dotted name, as in `layers.{0-31}.weight`."""
    table = [(name.split("."), tuple(rest)) for name, *rest in rows]
    for at in reversed(range(max((len(parts) for parts, _ in table), default=0))):
        groups: dict[object, list[tuple[list[str], tuple[str, ...]]]] = {}
        for row in table:
            parts, rest = row
            is_numbered = at < len(parts) and parts[at].isdecimal()
            groups.setdefault(
                (*parts[:at], None, *parts[at + 1 :], rest) if is_numbered else id(row), []
            ).append(row)
        table = [group[0] for group in groups.values()]
        for group in groups.values():
            if len(group) > 1:
                group[0][0][at] = _runs(sorted(int(parts[at]) for parts, _ in group))
    return [(".".join(parts), *rest) for parts, rest in table]


def _runs(numbers: list[int]) -> str:
    runs = (
        [n for _, n in run]
        for _, run in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    )
    return "{" + ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs) + "}"


def listed(names: Iterable[str]) -> str:
    """Dotted names for an error message: folded, and cut short."""
    folded = [name for (name,) in fold((name,) for name in names)]
    more = f" and {len(folded) - _MOST_LISTED} more" if len(folded) > _MOST_LISTED else ""
    return ", ".join(folded[:_MOST_LISTED]) + more


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
