"""The constructors: each is its twin in `nnparams.init`, wrapped in a Variable.

The shape is `(out, in)` as two integers, one integer, or one tuple or list of any rank. All else is
keyword-only. `layout`, `groups` and `fans` are explained at `nnparams.fans`.
"""

from collections.abc import Sequence
from typing import Any

from nnparams import init
from nnparams.arguments import ShapeLike
from nnparams.autodiff import Variable
from nnparams.construction import construct
from nnparams.dtypes import DTypeLike
from nnparams.random import RngLike

Fans = Sequence[float] | None


def uniform(
    *shape: ShapeLike,
    low: float = 0.0,
    high: float = 1.0,
    dtype: DTypeLike = "float32",
    device: str | None = None,
    rng: RngLike = None,
    requires_grad: bool = True,
) -> Variable:
    """Uniform on `[low, high)`, after rounding.

    uniform(128, 784, low=-0.1, high=0.1)
    """
    return construct(init.Uniform, shape, dtype, device, rng, requires_grad, low=low, high=high)


def normal(
    *shape: ShapeLike,
    mean: float = 0.0,
    std: float = 1.0,
    dtype: DTypeLike = "float32",
    device: str | None = None,
    rng: RngLike = None,
    requires_grad: bool = True,
) -> Variable:
    """N(mean, std²), with tails to beyond 6 σ.

    normal(128, 784, std=0.02)
    """
    return construct(init.Normal, shape, dtype, device, rng, requires_grad, mean=mean, std=std)


def truncated_normal(
    *shape: ShapeLike,
    mean: float = 0.0,
    std: float = 1.0,
    cutoff: float | Sequence[float] = 2.0,
    dtype: DTypeLike = "float32",
    device: str | None = None,
    rng: RngLike = None,
    requires_grad: bool = True,
) -> Variable:
    """N(mean, std²), cut to `cutoff`: `c` or `(lower, upper)`, counted in `std`s from the mean.

    truncated_normal(128, 784, std=0.02, cutoff=3)
    """
    return construct(
        init.TruncatedNormal, shape, dtype, device, rng, requires_grad, mean=mean, std=std, cutoff=cutoff
    )


def lecun_uniform(
    *shape: ShapeLike,
    gain: float = 1.0,
    layout: str | None = None,
    groups: int = 1,
    fans: Fans = None,
    dtype: DTypeLike = "float32",
    device: str | None = None,
    rng: RngLike = None,
    requires_grad: bool = True,
) -> Variable:
    """Uniform with variance `gain² / fan_in` (LeCun et al., 1998)."""
    return construct(
        init.LecunUniform,
        shape,
        dtype,
        device,
        rng,
        requires_grad,
        gain=gain,
        layout=layout,
        groups=groups,
        fans=fans,
    )


def lecun_normal(
    *shape: ShapeLike,
    gain: float = 1.0,
    layout: str | None = None,
    groups: int = 1,
    fans: Fans = None,
    dtype: DTypeLike = "float32",
    device: str | None = None,
    rng: RngLike = None,
    requires_grad: bool = True,
) -> Variable:
    """Normal with variance `gain² / fan_in` (LeCun et al., 1998)."""
    return construct(
        init.LecunNormal,
        shape,
        dtype,
        device,
        rng,
        requires_grad,
        gain=gain,
        layout=layout,
        groups=groups,
        fans=fans,
    )


def glorot_uniform(
    *shape: ShapeLike,
    gain: float = 1.0,
    layout: str | None = None,
    groups: int = 1,
    fans: Fans = None,
    dtype: DTypeLike = "float32",
    device: str | None = None,
    rng: RngLike = None,
    requires_grad: bool = True,
) -> Variable:
    """Uniform with variance `2 gain² / (fan_in + fan_out)` (Glorot and Bengio, 2010).

    glorot_uniform(128, 784, gain=gain("tanh"))
    """
    return construct(
        init.GlorotUniform,
        shape,
        dtype,
        device,
        rng,
        requires_grad,
        gain=gain,
        layout=layout,
        groups=groups,
        fans=fans,
    )


def glorot_normal(
    *shape: ShapeLike,
    gain: float = 1.0,
    layout: str | None = None,
    groups: int = 1,
    fans: Fans = None,
    dtype: DTypeLike = "float32",
    device: str | None = None,
    rng: RngLike = None,
    requires_grad: bool = True,
) -> Variable:
    """Normal with variance `2 gain² / (fan_in + fan_out)` (Glorot and Bengio, 2010)."""
    return construct(
        init.GlorotNormal,
        shape,
        dtype,
        device,
        rng,
        requires_grad,
        gain=gain,
        layout=layout,
        groups=groups,
        fans=fans,
    )


def he_uniform(
    *shape: ShapeLike,
    gain: float = 1.0,
    mode: str = "fan_in",
    layout: str | None = None,
    groups: int = 1,
    fans: Fans = None,
    dtype: DTypeLike = "float32",
    device: str | None = None,
    rng: RngLike = None,
    requires_grad: bool = True,
) -> Variable:
    """Uniform with variance `2 gain² / fan` (He et al., 2015). The 2 is ReLU's gain already."""
    return construct(
        init.HeUniform,
        shape,
        dtype,
        device,
        rng,
        requires_grad,
        gain=gain,
        mode=mode,
        layout=layout,
        groups=groups,
        fans=fans,
    )


def he_normal(
    *shape: ShapeLike,
    gain: float = 1.0,
    mode: str = "fan_in",
    layout: str | None = None,
    groups: int = 1,
    fans: Fans = None,
    dtype: DTypeLike = "float32",
    device: str | None = None,
    rng: RngLike = None,
    requires_grad: bool = True,
) -> Variable:
    """Normal with variance `2 gain² / fan` (He et al., 2015). The 2 is ReLU's gain already.

    he_normal((64, 32, 3, 3), mode="fan_out")
    """
    return construct(
        init.HeNormal,
        shape,
        dtype,
        device,
        rng,
        requires_grad,
        gain=gain,
        mode=mode,
        layout=layout,
        groups=groups,
        fans=fans,
    )


def variance_scaling(
    *shape: ShapeLike,
    scale: float = 1.0,
    mode: str = "fan_in",
    distribution: str = "normal",
    layout: str | None = None,
    groups: int = 1,
    fans: Fans = None,
    dtype: DTypeLike = "float32",
    device: str | None = None,
    rng: RngLike = None,
    requires_grad: bool = True,
) -> Variable:
    """Mean 0 and variance `scale / fan`. See `init.VarianceScaling` for the modes and distributions.

    variance_scaling(128, 784, scale=2, distribution="truncated_normal")
    """
    return construct(
        init.VarianceScaling,
        shape,
        dtype,
        device,
        rng,
        requires_grad,
        scale=scale,
        mode=mode,
        distribution=distribution,
        layout=layout,
        groups=groups,
        fans=fans,
    )


def orthogonal(
    *shape: ShapeLike,
    gain: float = 1.0,
    layout: str | None = None,
    dtype: DTypeLike = "float32",
    device: str | None = None,
    rng: RngLike = None,
    requires_grad: bool = True,
) -> Variable:
    """`gain` × a Haar-distributed matrix with orthonormal rows or columns (Saxe et al., 2014)."""
    return construct(init.Orthogonal, shape, dtype, device, rng, requires_grad, gain=gain, layout=layout)


def delta_orthogonal(
    *shape: ShapeLike,
    gain: float = 1.0,
    layout: str | None = None,
    dtype: DTypeLike = "float32",
    device: str | None = None,
    rng: RngLike = None,
    requires_grad: bool = True,
) -> Variable:
    """An orthogonal matrix at the kernel's centre, and 0 elsewhere (Xiao et al., 2018).

    delta_orthogonal((64, 32, 3, 3))
    """
    return construct(init.DeltaOrthogonal, shape, dtype, device, rng, requires_grad, gain=gain, layout=layout)


def identity(
    *shape: ShapeLike,
    gain: float = 1.0,
    dtype: DTypeLike = "float32",
    device: str | None = None,
    requires_grad: bool = True,
) -> Variable:
    """`gain` on the main diagonal, and 0 elsewhere. The matrix need not be square."""
    return construct(init.Identity, shape, dtype, device, None, requires_grad, gain=gain)


def dirac(
    *shape: ShapeLike,
    layout: str | None = None,
    groups: int = 1,
    dtype: DTypeLike = "float32",
    device: str | None = None,
    requires_grad: bool = True,
) -> Variable:
    """A convolution that passes its input through.

    dirac((32, 32, 3, 3))
    """
    return construct(init.Dirac, shape, dtype, device, None, requires_grad, layout=layout, groups=groups)


def sparse(
    *shape: ShapeLike,
    sparsity: float,
    std: float = 0.01,
    dtype: DTypeLike = "float32",
    device: str | None = None,
    rng: RngLike = None,
    requires_grad: bool = True,
) -> Variable:
    """N(0, std²), with `ceil(sparsity × rows)` zeros in each column (Martens, 2010).

    sparse(128, 784, sparsity=0.9)
    """
    return construct(init.Sparse, shape, dtype, device, rng, requires_grad, sparsity=sparsity, std=std)


def constant(
    value: Any,
    *shape: ShapeLike,
    dtype: DTypeLike = "float32",
    device: str | None = None,
    requires_grad: bool = True,
) -> Variable:
    """`value` throughout: a number, or an array that broadcasts to the shape.

    constant(0.1, 128)
    """
    return construct(init.Constant, shape, dtype, device, None, requires_grad, value=value)


def zeros(
    *shape: ShapeLike, dtype: DTypeLike = "float32", device: str | None = None, requires_grad: bool = True
) -> Variable:
    """0 throughout."""
    return construct(init.Zeros, shape, dtype, device, None, requires_grad)


def ones(
    *shape: ShapeLike, dtype: DTypeLike = "float32", device: str | None = None, requires_grad: bool = True
) -> Variable:
    """1 throughout."""
    return construct(init.Ones, shape, dtype, device, None, requires_grad)
