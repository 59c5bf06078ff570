"""Elementwise functions that MAX's graph ops lack or compute inexactly."""

import extensibility
from extensibility import InputTensor, OutputTensor, foreach
from max.gpu.host import DeviceContext
from std.math import isinf, isnan, sqrt
from std.utils.coord import Coord
from std.utils.numerics import nan


def arctangent(x: Float64) -> Float64:
    """Three halvings of the angle, then the Taylor series. It calls no libm, so GPUs can run it."""
    var t = 1 / abs(x) if abs(x) > 1 else abs(x)
    for _ in range(3):
        t /= 1 + sqrt(1 + t * t)
    var series = Float64(0)
    for k in reversed(range(9)):
        series = 1 / Float64(2 * k + 1) - t * t * series
    var angle = 1.5707963267948966 - 8 * t * series if abs(x) > 1 else 8 * t * series
    return -angle if x < 0 else angle


def float_remainder(a: Float64, b: Float64) -> Float64:
    """Exact, by long division: `a - trunc(a / b) * b` is not when the quotient is large."""
    if b == 0 or isinf(a) or isnan(a) or isnan(b):
        return nan[DType.float64]()
    var rest = abs(a)
    if rest < abs(b):
        return a
    var part = abs(b)
    while part <= rest / 2:
        part *= 2
    while part >= abs(b):
        if rest >= part:
            rest -= part
        part /= 2
    return -rest if a < 0 else rest


def integer_power[dtype: DType](var base: Scalar[dtype], var exponent: Scalar[dtype]) -> Scalar[dtype]:
    if exponent < 0:
        if abs(base) != 1:
            return 0
        exponent &= 1
    var result = Scalar[dtype](1)
    while exponent != 0:
        if exponent & 1:
            result *= base
        base *= base
        exponent >>= 1
    return result


def compute[function: StaticString, dtype: DType](a: Scalar[dtype], b: Scalar[dtype]) -> Scalar[dtype]:
    comptime if function == "atan":
        return arctangent(a.cast[DType.float64]()).cast[dtype]()
    elif dtype.is_floating_point():
        return float_remainder(a.cast[DType.float64](), b.cast[DType.float64]()).cast[dtype]()
    elif function == "int_div" or function == "fmod":
        if b == 0:
            return 0
        # The lowest integer over -1 traps on x86.
        var quotient = 0 - a if dtype.is_signed() and b + 1 == 0 else a / b
        return quotient if function == "int_div" else a - quotient * b
    elif function == "int_pow":
        return integer_power(a, b)
    elif function == "bit_and":
        return a & b
    elif function == "bit_or":
        return a | b
    elif function == "bit_xor":
        return a ^ b
    elif function == "shift_left":
        return a << b if b >= 0 and b < 64 else 0
    else:
        return a >> b if b >= 0 and b < 64 else (a >> 63) >> 1


@extensibility.register("porttui_arithmetic")
struct Arithmetic:
    @staticmethod
    def execute[
        function: StaticString, target: StaticString
    ](
        y: OutputTensor[rank=1, ...],
        a: InputTensor[dtype=y.dtype, rank=1, ...],
        b: InputTensor[dtype=y.dtype, rank=1, ...],
        ctx: DeviceContext,
    ) raises:
        def at[width: Int](index: Coord) {var a, var b} -> SIMD[y.dtype, width]:
            return compute[function](a.load[1](index), b.load[1](index))

        foreach[target=target, simd_width=1](at, y, ctx)
