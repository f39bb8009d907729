"""Derive the kernels' minimax polynomials: `python scripts/fit_polynomials.py [NAME ...]`.

This prints the tables of the two `coefficients.py`. `LOG` and the samplers' tables are part of the
stream, so the script records where they come from; it is no licence to change them.
"""

import sys
import textwrap

import mpmath as mp
import numpy as np

mp.mp.dps = 60
POINTS = 600


def quantile_ratio(w):
    """G(w) = x / (2Φ(x) − 1), where w = −log(4 Φ(x) Q(x))."""
    d = mp.sqrt(-mp.expm1(-w))
    if w < 20:
        return mp.sqrt(2) * mp.erfinv(d) / d
    log_tail = -w - mp.log(2 * (1 + d))
    x = mp.sqrt(2 * w - mp.log(w))
    for _ in range(8):
        tail = mp.ncdf(-x)
        x += (mp.log(tail) - log_tail) * tail / mp.npdf(x)
    return x / d


# Each target maps the polynomial's argument to (its ideal value, the result's relative change per unit).
def log_target(t):
    return (mp.log1p(t) - t) / t**2, abs(t**2 / mp.log1p(t))


def exp_target(r):
    return (mp.expm1(r) - r) / r**2, abs(r**2 / mp.expm1(r))


def mills_target(z):
    t = z + 0.5
    a = 4 / t - 4
    ratio = mp.ncdf(-a) * mp.exp(a * a / 2) / t
    return ratio, 1 / ratio


def sine_target(square):
    x = mp.sqrt(square)
    return (mp.sin(x) - x) / x**3, x**3 / mp.sin(x)


def cosine_target(square):
    cosine = mp.cos(mp.sqrt(square))
    return (cosine - 1) / square, square / cosine


def centre_target(z):
    g = quantile_ratio(z + 2.5)
    return g, 1 / g


def shoulder_target(z):
    g = quantile_ratio((z + 3.5) ** 2)
    return g, 1 / g


def tail_target(z):
    w = (z + 0.25) ** -4
    square = quantile_ratio(w) ** 2
    return square - 2 * w + mp.log(w), 1 / (2 * square)


FITS = {
    "LOG": (log_target, mp.sqrt(0.5) - 1, mp.sqrt(2) - 1),
    "EXP": (exp_target, -mp.log(2) / 2, mp.log(2) / 2),
    "MILLS": (mills_target, mp.mpf(4) / 44 - 0.5, 0.5),
    "SINE": (sine_target, 0, (mp.pi / 4) ** 2),
    "COSINE": (cosine_target, 0, (mp.pi / 4) ** 2),
    "CENTRE": (centre_target, -2.5, 2.5),
    "SHOULDER": (shoulder_target, mp.sqrt(5) - 3.5, 1.5),
    "TAIL": (tail_target, mp.mpf(1e18) ** -0.25 - 0.25, 1 / mp.sqrt(5) - 0.25),
}


def minimax(samples, terms, rounds=12):
    """Lawson's reweighted least squares, which tends to the minimax fit. Highest power first."""
    emphasis = [mp.mpf(1)] * len(samples)
    for _ in range(rounds):
        moments, right = [0] * (2 * terms - 1), [0] * terms
        for (x, y, weight), share in zip(samples, emphasis, strict=True):
            power = share * weight**2
            for k in range(2 * terms - 1):
                moments[k] += power
                if k < terms:
                    right[k] += power * y
                power *= x
        gram = mp.matrix([moments[row : row + terms] for row in range(terms)])
        coefficients = list(mp.lu_solve(gram, right))[::-1]
        errors = [abs(mp.polyval(coefficients, x) - y) * weight for x, y, weight in samples]
        worst = max(errors)
        emphasis = [share * error / worst for share, error in zip(emphasis, errors, strict=True)]
    return coefficients, worst


def shortest(samples, tolerance):
    terms = 2
    while minimax(samples, terms, rounds=1)[1] > 3 * tolerance or minimax(samples, terms)[1] > tolerance:
        terms += 1
    return minimax(samples, terms)


def main():
    for name in sys.argv[1:] or FITS:
        target, low, high = FITS[name]
        nodes = [
            (low + high + (high - low) * mp.cospi((k + 0.5) / mp.mpf(POINTS))) / 2 for k in range(POINTS)
        ]
        samples = [(x, *target(x)) for x in nodes]
        print(f"{name} = Polynomial(")
        for dtype in np.float32, np.float64:
            with mp.workdps(150):
                coefficients, error = shortest(samples, float(np.finfo(dtype).eps) / 2)
            listed = ", ".join(str(dtype(float(c))) for c in coefficients)
            print(f"    {dtype.__name__}=(  # relative error of the fit: {float(error):.1e}")
            print(
                textwrap.fill(
                    listed + ",",
                    108,
                    initial_indent=8 * " ",
                    subsequent_indent=8 * " ",
                    break_on_hyphens=False,
                )
            )
            print("    ),")
        print(")  # fmt: skip\n")


if __name__ == "__main__":
    main()
