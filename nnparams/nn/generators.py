"""The positions of the random generators that a layer may hold, in a form that JSON can keep."""

import copy
import json
import random
from typing import Any

import numpy as np

from nnparams.random import Generator


def is_generator(value: Any) -> bool:
    kinds = Generator, np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random
    return isinstance(value, kinds) and not isinstance(value, random.SystemRandom)


def position_of(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        state = generator.bit_generator.state
    elif isinstance(generator, np.random.RandomState):
        state = generator.get_state(legacy=False)
    else:
        state = {"random": generator.getstate()} if isinstance(generator, random.Random) else generator.state
    return json.loads(json.dumps(state, default=np.ndarray.tolist))


def move_to(generator: Any, position: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = position
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(position)
    elif isinstance(generator, random.Random):
        version, words, spare = position["random"]
        generator.setstate((version, tuple(words), spare))
    else:
        generator.state = position


def check_position(name: str, generator: Any, position: Any) -> None:
    try:
        move_to(copy.deepcopy(generator), position)
    except (LookupError, OverflowError, TypeError, ValueError) as error:
        raise ValueError(
            f"its position for the generator {name!r} is not a {type(generator).__name__}'s ({error!r:.100})"
        ) from error
