"""Names for draws. Each comes down to a 16-byte digest: half of Philox's counter, then its key."""

import contextlib
import contextvars
import os
import threading
import weakref
from hashlib import blake2b
from typing import Any, TypeAlias

import numpy as np

from nnparams.scopes import at_fork, scoped

RngLike: TypeAlias = "int | np.integer | Key | Generator | np.random.Generator | np.random.RandomState | None"

DIGEST_SIZE = 16
_DIGESTS = 1 << 8 * DIGEST_SIZE


def _hash(message: bytes) -> bytes:
    return blake2b(message, digest_size=DIGEST_SIZE).digest()


def child(digest: bytes, name: str) -> bytes:
    """The digest of a key's child, for a name with no dot."""
    return _hash(b"name:" + digest + name.encode())


def _is_integer(value: object) -> bool:
    return isinstance(value, (int, np.integer)) and not isinstance(value, bool)


def draw(rng: RngLike) -> bytes:
    """The digest of the draw that `rng` names. A generator is advanced."""
    if rng is None:
        return _ambient.get().next_digest()
    if isinstance(rng, Key):
        return rng.digest
    if _is_integer(rng):
        return _hash(b"seed:%d" % rng)  # type: ignore[str-format]
    if isinstance(rng, Generator):
        return rng.next_digest()
    if isinstance(rng, (np.random.Generator, np.random.RandomState)):
        return rng.bytes(DIGEST_SIZE)
    raise TypeError(
        f"rng={rng!r} is not a source of randomness; pass an integer, a Key, an nnparams.Generator, "
        "a NumPy Generator or RandomState, or None for the global generator"
    )


class Key:
    """An immutable name for one draw. It takes whatever `rng=` takes.

    `key["encoder.weight"]` is an independent child, equal to `key["encoder"]["weight"]`, so weights
    keyed by name do not depend on what else is built, or in what order.
    """

    __slots__ = ("_digest",)
    __iter__ = None  # indexing never ends, so a key must not pass for a sequence

    def __init__(self, rng: RngLike = None) -> None:
        self._digest = draw(rng)

    @classmethod
    def from_digest(cls, digest: bytes) -> "Key":
        if not isinstance(digest, bytes) or len(digest) != DIGEST_SIZE:
            raise ValueError(f"digest={digest!r} is not a key's digest, which is {DIGEST_SIZE} bytes")
        key = object.__new__(cls)
        key._digest = digest
        return key

    @property
    def digest(self) -> bytes:
        return self._digest

    def __getitem__(self, name: "str | int | np.integer") -> "Key":
        if not isinstance(name, str) and not _is_integer(name):
            raise TypeError(f"a key's child is named by a string or an integer, not by {name!r}")
        parts = name.split(".") if isinstance(name, str) else [str(int(name))]
        if not all(parts):
            raise ValueError(f"the name {name!r} has an empty part; write it like 'encoder.weight'")
        digest = self._digest
        for part in parts:
            digest = child(digest, part)
        return Key.from_digest(digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Key) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def __reduce__(self) -> tuple[Any, ...]:
        return Key.from_digest, (self._digest,)

    def __repr__(self) -> str:
        return f"<Key {self._digest.hex()}>"


class Generator:
    """Hands out one key per draw. It is thread-safe, and pickles with its position.

    Unseeded, it starts from the system's entropy, and again in a forked child.
    """

    _position: int
    _seeded: bool

    def __init__(self, seed: RngLike = None) -> None:
        self._lock = threading.RLock()  # a signal handler may draw while its own thread holds it
        self.seed(seed)
        _generators.add(self)

    def seed(self, seed: RngLike = None) -> None:
        """Start again from `seed`, or from the system's entropy."""
        origin = os.urandom(DIGEST_SIZE) if seed is None else draw(seed)
        self.state = {"next": _hash(b"generator:" + origin).hex(), "seeded": seed is not None}

    def next_digest(self) -> bytes:
        with self._lock:
            # No call parts the read from the write, so no signal handler can run between them.
            position, self._position = self._position, (self._position + 1) % _DIGESTS
        return position.to_bytes(DIGEST_SIZE, "little")

    @property
    def state(self) -> dict[str, Any]:
        """The position, as JSON can hold it. Assign it back to resume."""
        return {"next": self._position.to_bytes(DIGEST_SIZE, "little").hex(), "seeded": self._seeded}

    @state.setter
    def state(self, state: dict[str, Any]) -> None:
        try:
            key, seeded = Key.from_digest(bytes.fromhex(state["next"])), bool(state["seeded"])
        except (KeyError, TypeError, ValueError):
            raise ValueError(f"state={state!r} is not a generator's; take it from Generator.state") from None
        with self._lock:
            self._position, self._seeded = int.from_bytes(key.digest, "little"), seeded

    def __reduce__(self) -> tuple[Any, ...]:
        return Generator, (), self.state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.state = state

    def __repr__(self) -> str:
        return f"<Generator at {self.state['next']}>"

    def _after_fork(self) -> None:
        self._lock = threading.RLock()  # a thread that the child lacks may have held the old one
        if not self._seeded:
            self.seed()


_generators: "weakref.WeakSet[Generator]" = weakref.WeakSet()
global_generator = Generator()
_ambient = contextvars.ContextVar("nnparams.generator", default=global_generator)


def _after_fork() -> None:
    for generator in list(_generators):
        generator._after_fork()


at_fork(after_in_child=_after_fork)


def seed(seed: RngLike = None) -> None:
    """Reset the global generator, which serves every draw with `rng=None`."""
    global_generator.seed(seed)


def drawing_from(rng: RngLike) -> contextlib.AbstractContextManager[None]:
    """In this block, `rng=None` draws from `Generator(Key(rng))`, and the global generator stands still."""
    return scoped(_ambient, Generator(Key(rng)))
