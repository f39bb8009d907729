"""Functions whose results are truth values, indices or shapes: plain, and with no gradient to lose."""

from typing import Any

import numpy as np

from nnparams.autodiff.dispatch import CONSTANT_FUNCTIONS, call_without_rule, implements

_NAMES = """
    all allclose any argmax argmin argpartition argsort argwhere array_equal array_equiv count_nonzero
    empty_like equal flatnonzero greater greater_equal isclose iscomplex iscomplexobj isfinite isinf isnan
    isneginf isposinf isreal isrealobj isscalar less less_equal logical_and logical_not logical_or logical_xor
    may_share_memory nanargmax nanargmin ndim nonzero not_equal ones_like result_type searchsorted shape
    shares_memory signbit size zeros_like
"""
CONSTANT_FUNCTIONS.update(getattr(np, name) for name in _NAMES.split())


@implements(np.full_like)
def _full_like(a: Any, *args: Any, **kwargs: Any) -> Any:
    """Only the shape of `a` is used, but the fill value would have a gradient."""
    return call_without_rule(np.full_like, (a.detach(), *args), kwargs)
