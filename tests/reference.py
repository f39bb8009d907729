"""The stream once more, slowly, from `docs/stream.md`. It shares only the coefficients with the product."""

import hashlib
import math
from fractions import Fraction

import ml_dtypes
import mpmath
import numpy as np

from nnparams.random.kernels import coefficients


def digest(message):
    return hashlib.blake2b(message, digest_size=16).digest()


def philox(counter, key):
    (c0, c1, c2, c3), (k0, k1) = counter, key
    for _ in range(10):
        high0, low0 = divmod(c0 * 0xD2511F53, 2**32)
        high1, low1 = divmod(c2 * 0xCD9E8D57, 2**32)
        c0, c1, c2, c3 = high1 ^ c1 ^ k0, low1, high0 ^ c3 ^ k1, low0
        k0, k1 = (k0 + 0x9E3779B9) % 2**32, (k1 + 0xBB67AE85) % 2**32
    return c0, c1, c2, c3


class Stream:
    def __init__(self, digest, dtype):
        self.digest = np.frombuffer(digest, "<u4").tolist()
        self.dtype = np.dtype(dtype)
        self.real, self.bits = (np.float64, 64) if dtype == "float64" else (np.float32, 32)

    def word(self, index):
        def half(block):
            return philox((block % 2**32, block // 2**32, *self.digest[:2]), self.digest[2:])[index % 4]

        return half(index // 4) if self.bits == 32 else half(index // 4) * 2**32 + half(index // 4 + 2**63)

    def signed(self, word):
        return word - 2**self.bits * (word >> (self.bits - 1))

    def fma(self, a, b, c):
        a, b, c = (Fraction(float(self.real(x))) for x in (a, b, c))
        exact = a * b + c
        wide = float(exact)
        if self.bits == 32 and wide != exact and not np.float64(wide).view(np.int64) & 1:
            wide = math.nextafter(wide, math.inf if exact > wide else -math.inf)  # to odd: no double rounding
        return self.real(wide)

    def fraction(self, integer):
        return self.fma(float(integer), 2.0**-self.bits, 2.0 ** (-self.bits - 1))

    def polynomial(self, name, x):
        total, *rest = getattr(getattr(coefficients, name), self.real.__name__)
        for coefficient in rest:
            total = self.fma(total, x, coefficient)
        return total

    def log(self, x, t_near_one=None):
        mantissa, exponent = np.frexp(x)
        if mantissa < self.real(math.sqrt(0.5)):
            mantissa, exponent = 2 * mantissa, exponent - 1
        t = mantissa - 1 if exponent or t_near_one is None else t_near_one
        return self.fma(exponent, math.log(2), self.fma(self.polynomial("LOG", t) * t, t, t))

    def step(self, value, direction):
        return np.nextafter(value, self.dtype.type(direction * math.inf))

    def inwards(self, bound, direction):
        largest = float(ml_dtypes.finfo(self.dtype).max)
        nearest = self.dtype.type(min(max(bound, -largest), largest))
        return nearest if (float(nearest) - bound) * direction >= 0 else self.step(nearest, direction)

    def finish(self, x, scale, shift, low=-math.inf, high=math.inf):
        return self.dtype.type(min(max(float(self.fma(x, scale, shift)), float(low)), float(high)))

    def uniform(self, index, low, high):
        scale = (high / 2 - low / 2) * 2.0 ** (1 - self.bits)
        bounds = self.inwards(low, 1), self.step(self.dtype.type(high), -1)
        return self.finish(float(self.signed(self.word(index))), scale, low / 2 + high / 2, *bounds)

    def normal(self, index, mean, std):
        first, second = self.word(index & ~1), self.word(index | 1)
        radius = np.sqrt(-2 * self.log(self.fraction(first), self.fraction(self.signed(first))))
        radius = -radius if second >> (self.bits - 1) else radius
        steps = self.signed((4 * second + 2) % 2**self.bits)
        a = self.real(float(steps)) * self.real(math.pi * 2.0 ** (-self.bits - 1))
        z = a * a
        pair = self.fma(self.polynomial("COSINE", z), z, 1), self.fma(self.polynomial("SINE", z) * z, a, a)
        return self.finish(radius * pair[(index ^ second >> (self.bits - 2)) & 1], std, mean)

    def truncated_normal(self, indices, mean, std, cutoff):
        a, b = cutoff
        with mpmath.workdps(60):
            cdf = mpmath.ncdf
            exact = (
                cdf(a) / cdf(b),
                cdf(-b) / cdf(-a),
                2 * cdf(a) - 1,
                2 * cdf(b) - 1,
                -mpmath.log(4 * cdf(b) * cdf(-a)),
            )
            p0, q1, d0, d1, w0 = (self.real(float(x) if abs(x) >= 2.0**-120 else 0) for x in exact)
        bounds = self.inwards(mean + a * std, 1), self.inwards(mean + b * std, -1)
        for word in map(self.word, indices):
            u, v = self.fraction(word), self.fraction(2**self.bits - 1 - word)
            w = w0 - self.log(self.fma(p0, v, u) * self.fma(q1, u, v))
            yield self.finish(self.fma(d0, v, d1 * u) * self.ratio(w), std, mean, *bounds)

    def complex_normal(self, index, mean, std):
        x, y = (self.normal(2 * index + part, 0, std * math.sqrt(0.5)) for part in (0, 1))
        return x + self.real(mean), y

    def stretched(self, index, squared_modulus, scale):
        x, y = (self.normal(2 * index + part, 0, 1) for part in (0, 1))
        s = x * x + y * y
        stretch = np.sqrt(squared_modulus(s) / s) * self.real(scale)
        return x * stretch, y * stretch

    def ratio(self, w):
        if w < 5:
            return self.polynomial("CENTRE", w - 2.5)
        if w < 25:
            return self.polynomial("SHOULDER", np.sqrt(w) - 3.5)
        return np.sqrt(self.fma(w, 2, self.polynomial("TAIL", 1 / np.sqrt(np.sqrt(w)) - 0.25) - self.log(w)))


def orthogonal(gaussian):
    """The product of the reflectors, one at a time."""
    if len(gaussian) > gaussian.shape[1]:
        return orthogonal(gaussian.T).T
    result = np.eye(*gaussian.shape) * -np.sign(np.diag(gaussian))[:, None]
    for k in reversed(range(len(gaussian))):
        v = gaussian[k, k:].copy()
        v[0] += np.linalg.norm(v) * np.sign(v[0])
        result[k:, k:] -= 2 * np.outer(result[k:, k:] @ v.conj(), v) / (v @ v.conj())
    return result
