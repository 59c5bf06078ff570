"""Elementwise functions that MAX's graph ops lack or compute inexactly."""

import extensibility
from extensibility import InputTensor, OutputTensor, foreach
from max.gpu.host import DeviceContext
from std.ffi import external_call
from std.utils.coord import Coord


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
    comptime if dtype.is_floating_point():
        # These come from the C library, and so run on the CPU.
        comptime if function == "pow" or function == "fmod":
            return external_call[function, Float64](a.cast[DType.float64](), b.cast[DType.float64]()).cast[
                dtype
            ]()
        else:
            return external_call[function, Float64](a.cast[DType.float64]()).cast[dtype]()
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
