"""Float32 functions that a GPU's own instructions only approximate, or that MAX has only for the host."""

import extensibility
from extensibility import InputTensor, OutputTensor
from max.gpu.host import DeviceContext
from std.math import ceildiv, copysign, exp, floor, isinf, isnan, pi
from std.memory import bitcast
from std.utils.numerics import inf, nan

from .launch import BLOCK, Data, F32, element_index, narrow, untracked

comptime LN2 = 0.6931471805599453


@always_inline
def tanh_of(x: Float32) -> Float32:
    if abs(x) >= 0.3:
        return copysign(1 - 2 / (exp(min(2 * abs(x), 80)) + 1), x)
    var s = x * x
    return x * s.fma(62.0 / 2835, -17.0 / 315).fma(s, 2.0 / 15).fma(s, -1.0 / 3).fma(s, 1)


@always_inline
def reduced(x: Float32) -> Tuple[Int, Float32]:
    """The nearest number of quarter turns, modulo 4, and the angle that is left."""
    if not abs(x) >= 2**25 or isinf(x):  # In float64, by pi / 2 in two parts.
        var turns = floor(Float64(x) * (2 / pi) + 0.5)
        var left = turns.fma(-6.123233995736766e-17, turns.fma(-1.5707963267948966, Float64(x)))
        return Int(turns - 4 * floor(turns / 4)), Float32(left)
    # Payne and Hanek's way: of the bits of 2 / pi, only 64 matter at this exponent.
    var bits = UInt64(bitcast[DType.uint32](x))
    var skipped = (bits >> 23 & 0xFF) - 152
    var high = UInt64(0xA2F9836E4E441529) if skipped < 64 else UInt64(0xFC2757D1F534DDC0)
    var low = UInt64(0xFC2757D1F534DDC0) if skipped < 64 else UInt64(0xDB6295993C439041)
    var window = high << (skipped & 63) | low >> 1 >> (63 - (skipped & 63))
    var turns = (bits & 0x7FFFFF | 0x800000) * window
    turns = 0 - turns if x < 0 else turns
    var whole = (turns + 2**61) >> 62
    return Int(whole), Float32(Float64(bitcast[DType.int64](turns - (whole << 62))) * (pi / 2 / 2.0**62))


@always_inline
def sine(x: Float32, quarter_turns: Int) -> Float32:
    """Of `x` plus so many quarter turns."""
    var turns, r = reduced(x)
    var quadrant = turns + quarter_turns
    var s = r * r
    var value: Float32
    if quadrant & 1:
        value = s.fma(-1.0 / 3628800, 1.0 / 40320).fma(s, -1.0 / 720).fma(s, 1.0 / 24).fma(s, -0.5).fma(s, 1)
    else:
        value = r * s.fma(1.0 / 362880, -1.0 / 5040).fma(s, 1.0 / 120).fma(s, -1.0 / 6).fma(s, 1)
    return -value if quadrant & 2 else value


@always_inline
def odd_series[terms: Int](x: Float64, square: Float64) -> Float64:
    """`x (1 + square / 3 + square^2 / 5 ...)`, which is atanh, or atan if `square` is negated."""
    var total = Float64(0)
    comptime for i in reversed(range(terms)):
        total = total.fma(square, 1 / Float64(2 * i + 1))
    return x * total


@always_inline
def atan_of(x: Float32) -> Float32:
    var a = Float64(abs(x))
    var base, t = Float64(0), a
    if a > 2.414213562373095:
        base, t = pi / 2, -1 / a
    elif a > 0.414213562373095:
        base, t = pi / 4, (a - 1) / (a + 1)
    return copysign(Float32(base + odd_series[10](t, -t * t)), x)


@always_inline
def log2_of(x: Float64) -> Float64:
    """For a finite, positive `x`."""
    var bits = bitcast[DType.int64](x)
    # So that the mantissa lies between the root of a half and that of two.
    var exponent = (bits - 0x3FE6A09E667F3BCD) >> 52
    var mantissa = bitcast[DType.float64](bits - (exponent << 52))
    var t = (mantissa - 1) / (mantissa + 1)
    return Float64(exponent) + odd_series[8](t, t * t) * (2 / LN2)


@always_inline
def exp2_of(x: Float64) -> Float32:
    var held = min(max(x, -200), 200)
    var whole = floor(held + 0.5)
    var r = (held - whole) * LN2
    var total = Float64(1)
    comptime for i in reversed(range(1, 10)):
        total = (total * r).fma(1 / Float64(i), 1)
    return Float32(total * bitcast[DType.float64]((Int64(whole) + 1023) << 52))


@always_inline
def power(a: Float32, b: Float32) -> Float32:
    """With the special cases of C's `pow`."""
    if b == 0 or a == 1 or (a == -1 and isinf(b)):
        return 1
    var is_whole = floor(b) == b
    if isnan(a) or isnan(b) or (a < 0 and not isinf(a) and not is_whole):
        return nan[F32]()
    var size: Float32
    if a == 0 or isinf(a):
        size = inf[F32]() if (a == 0) == (b < 0) else 0
    else:
        size = exp2_of(Float64(b) * log2_of(Float64(abs(a))))
    return copysign(size, a) if is_whole and floor(b / 2) != b / 2 else size


@__name(t"porttui_{function}")
def compute[function: StaticString](y: Data[F32], a: Data[F32], b: Data[F32], count: Int64, b_step: Int64):
    var i = element_index()
    if i >= Int(count):
        return
    var x = a.unsafe_load(i)
    comptime if function == "tanh":
        y.unsafe_store(i, tanh_of(x))
    elif function == "atan":
        y.unsafe_store(i, atan_of(x))
    elif function == "pow":
        y.unsafe_store(i, power(x, b.unsafe_load(i * Int(b_step))))
    else:
        y.unsafe_store(i, sine(x, 1 if function == "cos" else 0))


@extensibility.register("porttui_gpu_function")
struct Function:
    @staticmethod
    def execute[
        function: StaticString, target: StaticString
    ](
        y: OutputTensor[dtype=F32, rank=1, ...],
        a: InputTensor[dtype=F32, rank=1, ...],
        b: InputTensor[dtype=F32, rank=1, ...],
        ctx: DeviceContext,
    ) raises:
        """`b` has one element, or as many as `a`."""
        comptime assert target == "gpu", "porttui_gpu_function runs on a GPU only"
        ctx.enqueue_function[compute[function]](
            untracked(y.unsafe_ptr()),
            untracked(a.unsafe_ptr()),
            untracked(b.unsafe_ptr()),
            Int64(y.dim_size(0)),
            Int64(b.dim_size(0) > 1),
            grid_dim=Int(narrow(ceildiv(y.dim_size(0), BLOCK))),
            block_dim=BLOCK,
        )
