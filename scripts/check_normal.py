"""The float32 normal, exhaustively: `python -m scripts.check_normal`. It takes some minutes."""

import math
import sys

import numpy as np
from scipy import stats
from tqdm import trange

from nnparams import init, jit
from nnparams.random.kernels import samplers

VALUES = 10**10
CHUNK = 1 << 16


def tails_are_right():
    """Count the values beyond each threshold, on each side, among 10¹⁰ of one draw."""
    normal, step, far = init.Normal(), 10**7, []
    for start in trange(0, VALUES, step, desc="tails", disable=None):
        values = normal.generate(VALUES, rng=0, window=slice(start, start + step))
        far.append(values[abs(values) > 3])
    far = np.concatenate(far)
    p_values = []
    for sigmas in 3, 4, 5, 5.5, 6:
        counts, share = [int((side * far > sigmas).sum()) for side in (-1, 1)], stats.norm.sf(sigmas)
        p_values += [stats.binomtest(count, VALUES, share).pvalue for count in counts]
        print(f"beyond {sigmas} σ: {counts}, expected {VALUES * share:.1f}, p = {np.round(p_values[-2:], 2)}")
    print(f"extremes: {far.min():.3f}, {far.max():.3f}")
    return min(p_values) > 1e-3


@jit.elementwise
def transform(first, second):
    return samplers.normal(first, second, ())


def every_word_is_accurate():
    """Give each 32-bit word once as a radius and once as an angle, and compare with NumPy's float64."""
    absolute = relative = 0
    for start in trange(0, 2**32, CHUNK, desc="accuracy", disable=None):
        first = np.arange(CHUNK, dtype=np.uint32) + np.uint32(start)
        second = first * np.uint32(0x9E3779B1)  # odd, so this too passes through every word
        drawn = np.stack(transform(first, second))
        radius = np.sqrt(-2 * np.log((first + 0.5) / 2**32)) * (1 - 2.0 * (second >> 31))
        angle = ((second << 2).view(np.int32) + 2.0) * (math.pi / 2**33)
        exact = radius * np.stack([np.cos(angle), np.sin(angle)])
        exact = np.where(second >> 30 & 1, exact[::-1], exact)
        error = abs(drawn - exact)
        absolute, relative = max(absolute, error.max()), max(relative, (error / abs(exact)).max())
    print(f"worst error: {absolute:.2e} absolute, {relative:.2e} relative")
    return relative < 5e-7


if __name__ == "__main__":
    sys.exit(not all([tails_are_right(), every_word_is_accurate()]))
