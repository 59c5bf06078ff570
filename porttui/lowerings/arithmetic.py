"""Elementwise arithmetic, comparisons, logic and casts."""

import functools
import operator

import numpy as np

from .. import prims as px
from ..prims import Tensor
from .common import check_choice, dtype_from, equal
from .registry import lowering


@lowering("Add")
def add(a: Tensor, b: Tensor) -> Tensor:
    return a + b


@lowering("Sub")
def sub(a: Tensor, b: Tensor) -> Tensor:
    return a - b


@lowering("Mul")
def mul(a: Tensor, b: Tensor) -> Tensor:
    return a * b


@lowering("Div")
def div(a: Tensor, b: Tensor) -> Tensor:
    return a / b


@lowering("Mod", 10, widen=True)
def mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    rest = px.apply("fmod", a, b)
    if fmod or a.dtype.kind == "u":
        return rest
    return px.where(~equal(rest, 0) & px.apply("xor", rest < 0, b < 0), rest + b, rest)


@lowering("Pow", widen=True)
def power(x: Tensor, exponent: Tensor) -> Tensor:
    if exponent.is_constant and exponent.size == 1 and exponent.rank <= x.rank:
        known = float(px.read(exponent).item())
        if known in (1, 2, 3, 4):
            return functools.reduce(operator.mul, [x] * int(known))
        if px.is_float(x.dtype) and known in (0.5, -0.5, -1, -2):
            root = px.apply("sqrt", x) if abs(known) == 0.5 else x * x if known == -2 else x
            return root if known > 0 else 1 / root
    if px.is_float(x.dtype) or not px.is_float(exponent.dtype):
        wide = px.widened(x)
        return px.narrowed(px.apply("pow", wide, px.cast(exponent, wide.dtype)), x)
    # A whole result that comes out a hair low must not be truncated to the integer below.
    result = px.apply("pow", px.cast(x, np.float64), px.cast(exponent, np.float64))
    nearest = px.apply("round", result)
    return px.cast(
        px.where(px.apply("abs", result - nearest) <= 1e-9 * px.apply("abs", result), nearest, result),
        x.dtype,
    )


@lowering("Neg")
def neg(x: Tensor) -> Tensor:
    return -x


@lowering("Abs")
def absolute(x: Tensor) -> Tensor:
    return x if x.dtype.kind == "u" else px.apply("abs", x)


@lowering("Sign", 9, widen=True)
def sign(x: Tensor) -> Tensor:
    positive = px.where(x > 0, 1, x)
    return positive if x.dtype.kind == "u" else px.where(x < 0, -1, positive)


@lowering("Reciprocal")
def reciprocal(x: Tensor) -> Tensor:
    return 1 / x


@lowering("Floor")
def floor(x: Tensor) -> Tensor:
    return px.apply("floor", x)


@lowering("Ceil")
def ceil(x: Tensor) -> Tensor:
    return px.apply("ceil", x)


@lowering("Round", 11)
def round_to_even(x: Tensor) -> Tensor:
    return px.apply("round", x)


@lowering("Sum", widen=True)
def total(*inputs: Tensor) -> Tensor:
    return functools.reduce(operator.add, inputs)


@lowering("Mean", widen=True)
def mean(*inputs: Tensor) -> Tensor:
    return total(*inputs) / len(inputs)


@lowering("Max")
def maximum(*inputs: Tensor) -> Tensor:
    return functools.reduce(px.maximum, inputs)


@lowering("Min")
def minimum(*inputs: Tensor) -> Tensor:
    return functools.reduce(px.minimum, inputs)


@lowering("Clip", widen=True)
def clip(x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Tensor:
    low, high = (px.reshape(bound, ()) if isinstance(bound, Tensor) else bound for bound in (min, max))
    return px.clip(x, low, high)


@lowering("Equal")
def equals(a: Tensor, b: Tensor) -> Tensor:
    return equal(a, b)


@lowering("Greater")
def greater(a: Tensor, b: Tensor) -> Tensor:
    return a > b


@lowering("GreaterOrEqual", 12)
def greater_or_equal(a: Tensor, b: Tensor) -> Tensor:
    return a >= b


@lowering("Less")
def less(a: Tensor, b: Tensor) -> Tensor:
    return a < b


@lowering("LessOrEqual", 12)
def less_or_equal(a: Tensor, b: Tensor) -> Tensor:
    return a <= b


@lowering("IsNaN", 9)
def is_nan(x: Tensor) -> Tensor:
    return px.apply("is_nan", x)


@lowering("IsInf", 10)
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    infinite = px.apply("is_inf", x)
    infinite = infinite if detect_negative else infinite & (x > 0)
    return infinite if detect_positive else infinite & (x < 0)


@lowering("And")
def logical_and(a: Tensor, b: Tensor) -> Tensor:
    return a & b


@lowering("Or")
def logical_or(a: Tensor, b: Tensor) -> Tensor:
    return a | b


@lowering("Xor")
def logical_xor(a: Tensor, b: Tensor) -> Tensor:
    return px.apply("xor", a, b)


@lowering("Not")
def logical_not(x: Tensor) -> Tensor:
    return ~x


@lowering("Where", 9)
def where(condition: Tensor, if_true: Tensor, if_false: Tensor) -> Tensor:
    return px.where(condition, if_true, if_false)


@lowering("BitwiseAnd", 18)
def bitwise_and(a: Tensor, b: Tensor) -> Tensor:
    return px.apply("bit_and", a, b)


@lowering("BitwiseOr", 18)
def bitwise_or(a: Tensor, b: Tensor) -> Tensor:
    return px.apply("bit_or", a, b)


@lowering("BitwiseXor", 18)
def bitwise_xor(a: Tensor, b: Tensor) -> Tensor:
    return px.apply("bit_xor", a, b)


@lowering("BitwiseNot", 18)
def bitwise_not(x: Tensor) -> Tensor:
    return px.apply("bit_xor", x, ~np.zeros((), x.dtype))


@lowering("BitShift", 11)
def bit_shift(x: Tensor, amount: Tensor, *, direction: str) -> Tensor:
    """An amount that is negative or past the width shifts every bit out; hardware would wrap it."""
    check_choice("direction", direction, ("LEFT", "RIGHT"))
    last = x.dtype.itemsize * 8 - 1
    in_range = (amount >= 0) & (amount <= last)
    shifted = px.apply(f"shift_{direction.lower()}", x, px.where(in_range, amount, last))
    return shifted if direction == "RIGHT" and x.dtype.kind == "i" else px.where(in_range, shifted, 0)


@lowering("Cast", 6)
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """`saturate` and `round_mode` concern only 8-bit floats, which are declined."""
    return px.cast(x, dtype_from(to))


@lowering("CastLike", 15)
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return px.cast(x, like.dtype)


@lowering("BitCast", 26)
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    dtype = dtype_from(to)
    if dtype != x.dtype and not (
        x.dtype.kind in "iub" and dtype.kind in "iu" and dtype.itemsize == x.dtype.itemsize
    ):
        raise px.Declined(f"MAX has no op that reads the bits of {x.dtype.name} as {dtype.name}")
    return px.cast(x, dtype)
