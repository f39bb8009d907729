"""How each dtype lies in memory. The half types load as float32, and are rounded once as they are stored."""

from nnparams.jit.tracing import current
from nnparams.jit.values import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT32,
    UINT32,
    Operand,
    Type,
    Value,
    coerce,
    integer,
    where,
)

_HALF, _UINT16 = Type("f", 16, "half"), integer(16, "u")
_INTEGERS = {f"{'u' * (kind == 'u')}int{n}": integer(n, kind) for kind in "iu" for n in (8, 16, 32, 64)}
_PLAIN = {"float32": FLOAT32, "float64": FLOAT64, **_INTEGERS}

STORED = {**_PLAIN, "float16": _UINT16, "bfloat16": _UINT16, "bool": integer(8, "u")}
WORKING = {**_PLAIN, "float16": FLOAT32, "bfloat16": FLOAT32, "bool": BOOL}


def decode(item: Value, dtype: str) -> Value:
    if dtype == "bfloat16":
        return (item.to(UINT32) << 16).view(FLOAT32)
    if dtype == "float16":
        return item.view(_HALF).to(FLOAT32) if current().target.converts_float16 else _from_float16(item)
    return item.to(WORKING[dtype])


def encode(operand: Operand, dtype: str, finite: bool = False) -> Value:
    """The item to store. A caller that knows its values to be `finite` saves a test."""
    x = coerce(operand, WORKING[dtype])
    if dtype == "bfloat16":
        bits = x.view(UINT32)
        rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
        return (rounded if finite else where(x != x, 0x7FC0, rounded)).to(_UINT16)
    if dtype == "float16":
        return x.to(_HALF).view(_UINT16) if current().target.converts_float16 else _to_float16(x)
    return x.to(STORED[dtype])


def rounded(x: Value, dtype: str) -> Value:
    """What `x` would load as, once stored in an array of `dtype`."""
    return decode(encode(x, dtype), dtype)


def _from_float16(item: Value) -> Value:
    bits = item.to(INT32)
    magnitude = bits & 0x7FFF
    normal = (magnitude << 13) + where(magnitude >= 0x7C00, 224 << 23, 112 << 23)
    subnormal = (magnitude.to(FLOAT32) * 2.0**-24).view(INT32)
    return (where(magnitude < 0x400, subnormal, normal) | (bits & 0x8000) << 16).view(FLOAT32)


def _to_float16(x: Value) -> Value:
    # Adding a power of two 13 binades up makes the FPU round to float16's spacing, subnormals
    # included, and leaves the count of those steps in the sum's low bits.
    magnitude = where(abs(x) < 65536, abs(x), 65536)
    binade = where(magnitude > 2.0**-14, magnitude, 2.0**-14).view(INT32) & 0x7F800000
    steps = (magnitude + (binade + (13 << 23)).view(FLOAT32)).view(INT32)
    bits = where(x != x, 0x7E00, steps + ((binade - 0x38800000) >> 13))
    return (bits + (x.view(INT32) >> 16 & 0x8000)).to(_UINT16)
