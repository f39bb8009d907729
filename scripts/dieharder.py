"""Run dieharder's whole battery on the stream's words: `python scripts/dieharder.py key`.

It needs the `dieharder` program, from Debian's package of that name. It fails if any test does.
"""

import argparse
import collections
import contextlib
import itertools
import subprocess
import sys
import threading

import numpy as np

from nnparams import Generator, Key
from nnparams.init.block import Block
from nnparams.random import laws

KEYS_AT_ONCE = 256
WORDS_AT_ONCE = 1 << 18


def key_sets():
    """Related keys, whose words are interleaved: a flaw between them would show as one within."""
    generator, siblings = Generator(0), range(KEYS_AT_ONCE)
    return {
        "key": [Key(0)],
        "seeds": [Key(seed) for seed in siblings],
        "draws": [Key(generator) for _ in siblings],
        "names": [Key(0)["layers"][number] for number in siblings],
    }


def feed(keys, pipe):
    length = WORDS_AT_ONCE // len(keys)
    words = np.empty((len(keys), length), laws.WORD_DTYPE)
    with contextlib.suppress(BrokenPipeError), pipe:
        for start in itertools.count(0, length):
            write = Block.packed((2**62,), (start,), (length,), words.dtype, "cpu").sampler(laws.WORDS)
            for row, key in zip(words, keys, strict=True):
                write(row, key.digest)
            pipe.write(words.T.tobytes())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", choices=key_sets())
    keys = key_sets()[parser.parse_args().words]
    verdicts = collections.Counter()
    battery = subprocess.Popen(
        ["dieharder", "-a", "-g", "200"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    feeder = threading.Thread(target=feed, args=(keys, battery.stdin))
    feeder.start()
    for line in map(bytes.decode, battery.stdout):
        print(line, end="", flush=True)
        verdicts.update(verdict for verdict in ("PASSED", "WEAK", "FAILED") if verdict in line)
    feeder.join()
    print(dict(verdicts))
    sys.exit(battery.wait() or verdicts["FAILED"])


if __name__ == "__main__":
    main()
