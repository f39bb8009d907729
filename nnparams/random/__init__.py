"""The random stream, as `docs/stream.md` specifies it: keys, laws, and the launchers that draw them."""

from nnparams.random.keys import Generator, Key, RngLike, drawing_from, global_generator, seed

__all__ = ["Generator", "Key", "RngLike", "drawing_from", "global_generator", "seed"]
