"""Small kernels of each kind that a framework needs."""

from nnparams import jit
from nnparams.nn import noise, normalization, probabilities

POSITION, COLUMN = jit.indices(), jit.indices(-1)


@jit.elementwise
def axpy(a, x, y):
    return a * x + y


@jit.elementwise
def copy(x):
    return x


@jit.elementwise
def gelu_gradient(g, x):
    return g * (jit.normal_cdf(x) + x * jit.normal_pdf(x))


@jit.elementwise
def adam(master, g, m, v, lr, beta1, beta2, eps):
    m = jit.flushed(beta1 * m + (1 - beta1) * g)
    v = jit.flushed(beta2 * v + (1 - beta2) * g * g)
    master = master - lr * m / (jit.sqrt(v) + eps)
    return master, master, m, v


def _dropout(x, position, key, p):
    return noise._masked(x, noise._is_kept(position, key, p), 1 / (1 - p))


dropout = jit.elementwise(_dropout, width=64)
softmax = jit.rowwise(probabilities._probabilities)
norm_gradient = jit.rowwise(normalization._input_gradient)


@jit.rowwise
def cross_entropy(x, label, column):
    shifted = x - jit.row_max(x)
    return jit.log(jit.row_sum(jit.exp(shifted))) - jit.row_sum(jit.where(column == label, shifted, 0))


@jit.rowwise
def norm(x, weight, bias, eps):
    mean, _, scale = normalization._statistics(x, eps)
    return normalization._affine((x - mean) * scale, weight, bias), mean, scale


@jit.rowwise
def totals(x):
    return jit.row_sum(x), jit.row_max(x), jit.row_min(x)


def _inside(index, size):
    return (index >= 0) & (index < size)


@jit.kernel
def unfold(x, patches, *, stride, padding):
    """From `(channels, width)` to `(channels, window, positions)`."""
    channels, window, positions = patches.shape
    for c, k in jit.parallel(channels, window):
        for i in jit.lanes(positions):
            source, pixel = i * stride + k - padding, jit.Cell(0, x.type)
            with jit.when(_inside(source, x.shape[1])):
                pixel.value = x[c, source]
            patches[c, k, i] = pixel.value


@jit.kernel
def fold(patches, x, *, stride, padding):
    channels, window, positions = patches.shape
    for (c,) in jit.parallel(channels):
        for k in jit.loop(window):
            for i in jit.lanes(positions):
                target = i * stride + k - padding
                with jit.when(_inside(target, x.shape[1])):
                    x[c, target] += patches[c, k, i]


@jit.kernel
def add_row_sums(x, sums):
    for (row,) in jit.parallel(x.shape[0]):
        total = jit.Reduction.sum(x.type)
        for i in jit.lanes(x.shape[1]):
            total.add(x[row, i])
        sums[row] += total.result()
