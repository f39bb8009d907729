"""Processes that each make a part of one array must draw from one key."""

from nnparams.random import Generator, global_generator


def check_seeded(rng: object) -> None:
    source = global_generator if rng is None else rng
    if isinstance(source, Generator) and not source.state["seeded"]:
        raise ValueError(
            f"rng={rng!r} is unseeded, so the ranks would disagree; "
            "pass the same integer or Key on every rank, or call nnparams.seed(n) on each"
        )
