"""Where a tensor's values come from. Each source can write any window of them."""

import functools
from collections.abc import Callable
from typing import NamedTuple, Protocol

import torch

from nnparams import init
from nnparams.arguments import Shape, Window
from nnparams.interop.torch.filling import fill_
from nnparams.interop.torch.record.operations import Draw
from nnparams.interop.torch.record.recipes import Recipe
from nnparams.random import Key

Writer = Callable[[torch.Tensor, Window | None], object]
"""Fills a plain tensor with a window of the values, or for `None` with all of them."""


class Source(Protocol):
    @property
    def is_random(self) -> bool: ...

    @property
    def needs_whole(self) -> bool:
        """Whether a window costs as much as the whole."""

    def writer(self, root: Key) -> Writer: ...


class Drawn(NamedTuple):
    initializer: init.Initializer
    name: str
    shape: Shape
    padding_rows: list[int]
    """An embedding's padding row gets no gradient, so it must start at zero."""

    @property
    def is_random(self) -> bool:
        return self.initializer.random

    @property
    def needs_whole(self) -> bool:
        return not self.initializer.is_local

    def writer(self, root: Key) -> Writer:
        key = root[self.name] if self.is_random else root

        def write(out: torch.Tensor, window: Window | None) -> None:
            fill_(out, self.initializer, rng=key, shape=self.shape if window else None, window=window)
            for row in self.padding_rows:
                if 0 <= (row := row % self.shape[0] - (window[0].start if window else 0)) < len(out):
                    out[row] = 0

        return write


class Replayed(NamedTuple):
    recipe: Recipe
    key_names: dict[Draw, tuple[str, int]]

    @property
    def is_random(self) -> bool:
        return bool(self.key_names)

    @property
    def needs_whole(self) -> bool:
        return False  # its writer keeps what it computes whole

    def writer(self, root: Key) -> Writer:
        keys = {
            draw: root[name][number] if number else root[name]
            for draw, (name, number) in self.key_names.items()
        }
        return self.recipe.writer(keys.__getitem__)


class Computed(NamedTuple):
    """Values that are made whole."""

    compute: Callable[[Key], torch.Tensor]
    is_random: bool = False
    needs_whole: bool = False

    def writer(self, root: Key) -> Writer:
        whole = functools.cache(lambda: self.compute(root))
        return lambda out, window: out.copy_(whole()[window or ...])


class Scaled(NamedTuple):
    """Another source's values, times a number."""

    source: Source
    factor: float

    @property
    def is_random(self) -> bool:
        return self.source.is_random

    @property
    def needs_whole(self) -> bool:
        return self.source.needs_whole

    def writer(self, root: Key) -> Writer:
        write = self.source.writer(root)

        def write_scaled(out: torch.Tensor, window: Window | None) -> None:
            write(out, window)
            out.mul_(self.factor)

        return write_scaled
