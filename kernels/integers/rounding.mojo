"""Floats to 8-bit codes."""

import extensibility
from extensibility import InputTensor, OutputTensor
from std.math import ceildiv

from .tasks import share_rows
from .tile import PANEL, load_first, store_first, untracked

comptime Floats = SIMD[DType.float32, PANEL]
# Elements for which `FitScale` keeps one pair of extremes.
comptime RUN = 4096


@always_inline
def to_codes[dtype: DType](steps: Floats, zero: Int32) -> SIMD[dtype, PANEL]:
    """`round(steps) + zero`, saturated. NaN gives the lowest code."""
    var low = Floats((Scalar[dtype].MIN.cast[DType.int32]() - zero).cast[DType.float32]())
    var high = low + 255
    var raised = steps.gt(low).select(steps, low)
    return (round(raised.lt(high).select(raised, high)).cast[DType.int32]() + zero).cast[dtype]()


@always_inline
def to_floats[dtype: DType](codes: SIMD[dtype, PANEL]) -> Floats:
    return codes.cast[DType.int32]().cast[DType.float32]()


@extensibility.register("porttui_quantize")
struct Quantize:
    @staticmethod
    def execute[
        target: StaticString
    ](
        y: OutputTensor[rank=1, ...],
        x: InputTensor[dtype=DType.float32, rank=1, ...],
        scale: InputTensor[dtype=DType.float32, rank=1, ...],
        zero: InputTensor[dtype=y.dtype, rank=1, ...],
    ):
        comptime assert target == "cpu", "porttui_quantize runs on the CPU only"
        var source = untracked(x.unsafe_ptr())
        var codes = untracked(y.unsafe_ptr())
        var size = x.dim_size(0)
        var step = scale[0]
        var offset = zero[0].cast[DType.int32]()

        def work(first: Int, stop: Int) {imm}:
            var end = min(stop * PANEL, size)
            var divisor = step
            var shift = offset
            var reading = source
            var writing = codes
            for i in range(first * PANEL, end, PANEL):
                var steps = load_first(reading.unsafe_offset(i), end - i) / divisor
                store_first(writing.unsafe_offset(i), to_codes[y.dtype](steps, shift), end - i)

        share_rows(work, ceildiv(size, PANEL), size)


@extensibility.register("porttui_add_codes")
struct AddCodes:
    @staticmethod
    def execute[
        target: StaticString
    ](
        y: OutputTensor[rank=1, ...],
        a: InputTensor[dtype=y.dtype, rank=1, ...],
        b: InputTensor[dtype=y.dtype, rank=1, ...],
        numbers: InputTensor[dtype=DType.float32, rank=1, ...],
    ):
        comptime assert target == "cpu", "porttui_add_codes runs on the CPU only"
        var size = a.dim_size(0)

        def work(first: Int, stop: Int) {imm}:
            var end = min(stop * PANEL, size)
            var left = untracked(a.unsafe_ptr())
            var right = untracked(b.unsafe_ptr())
            var codes = untracked(y.unsafe_ptr())
            var left_factor = Floats(numbers[0])
            var right_factor = Floats(numbers[1])
            var shift = Floats(numbers[2])
            for i in range(first * PANEL, end, PANEL):
                var steps = to_floats(load_first(right.unsafe_offset(i), end - i)).fma(right_factor, shift)
                steps = to_floats(load_first(left.unsafe_offset(i), end - i)).fma(left_factor, steps)
                store_first(codes.unsafe_offset(i), to_codes[y.dtype](steps, 0), end - i)

        share_rows(work, ceildiv(size, PANEL), size)


@extensibility.register("porttui_fit_scale")
struct FitScale:
    @staticmethod
    def execute[
        target: StaticString
    ](y: OutputTensor[dtype=DType.float32, rank=1, ...], x: InputTensor[dtype=DType.float32, rank=1, ...]):
        """`y` is the scale and the zero."""
        comptime assert target == "cpu", "porttui_fit_scale runs on the CPU only"
        var size = x.dim_size(0)
        var runs = ceildiv(size, RUN)
        var found = List[Float32](length=2 * runs, fill=0)
        var extremes = untracked(found.unsafe_ptr())

        def work(first: Int, stop: Int) {imm}:
            var end = min(stop * RUN, size)
            var source = untracked(x.unsafe_ptr())
            var lows = Floats(0)
            var highs = Floats(0)
            for i in range(first * RUN, end, PANEL):
                var values = load_first(source.unsafe_offset(i), end - i)
                lows = values.lt(lows).select(values, lows)
                highs = values.gt(highs).select(values, highs)
            extremes.unsafe_store(2 * first, lows.reduce_min())
            extremes.unsafe_store(2 * first + 1, highs.reduce_max())

        share_rows(work, runs, size)
        var low = Float32(0)
        var high = Float32(0)
        for run in range(runs):
            low = min(low, found[2 * run])
            high = max(high, found[2 * run + 1])
        var scale = (high - low) / 255 if high > low else Float32(1)
        y[0] = scale
        y[1] = round(min(0 - low / scale, 255))
