"""Each output along one axis is a weighted sum of a few inputs along it."""

import extensibility
from extensibility import InputTensor, OutputTensor

from .tasks import share_rows

comptime F32 = DType.float32
comptime LANES = 8


@extensibility.register("porttui_blend")
struct Blend:
    """`x` and `y` are [outer, size, inner]; `indices` and `weights` are [taps, outputs]. No index is checked.
    """

    @staticmethod
    def execute[
        target: StaticString
    ](
        y: OutputTensor[dtype=F32, rank=3, ...],
        x: InputTensor[dtype=F32, rank=3, ...],
        indices: InputTensor[dtype=DType.int32, rank=2, ...],
        weights: InputTensor[dtype=F32, rank=2, ...],
    ):
        comptime assert target == "cpu", "porttui_blend runs on the CPU only"
        var taps = indices.dim_size(0)
        var size = x.dim_size(1)
        var outputs = y.dim_size(1)
        var inner = y.dim_size(2)
        # A row is a run of adjacent results: along the blended axis if that is the last, else across it.
        var rows = y.dim_size(0) if inner == 1 else y.dim_size(0) * outputs
        var length = outputs if inner == 1 else inner
        var source = x.unsafe_ptr()
        var places = indices.unsafe_ptr()
        var shares = weights.unsafe_ptr()

        @always_inline
        def along[width: Int](row: Int, at: Int) {var} -> SIMD[F32, width]:
            var line = source.unsafe_offset(row * size)
            var total = SIMD[F32, width](-0.0)
            for i in range(at, at + taps * outputs, outputs):
                var values = SIMD[F32, width](0)
                comptime for lane in range(width):  # Faster than a hardware gather on most CPUs.
                    values[lane] = line.unsafe_load(Int(places.unsafe_load(i + lane)))
                total += values * shares.unsafe_load[width=width](i)
            return total

        @always_inline
        def across[width: Int](outer: Int, output: Int, at: Int) {var} -> SIMD[F32, width]:
            var total = SIMD[F32, width](-0.0)
            for i in range(output, output + taps * outputs, outputs):
                var start = (outer * size + Int(places.unsafe_load(i))) * inner
                total += source.unsafe_load[width=width](start + at) * shares.unsafe_load(i)
            return total

        def work(first: Int, stop: Int) {var}:
            var whole = length - length % LANES
            for row in range(first, stop):
                var result = y.unsafe_ptr().unsafe_offset(row * length)
                if inner == 1:
                    for at in range(0, whole, LANES):
                        result.unsafe_store(at, along[LANES](row, at))
                    for at in range(whole, length):
                        result.unsafe_store(at, along[1](row, at))
                else:
                    var outer, output = divmod(row, outputs)
                    for at in range(0, whole, LANES):
                        result.unsafe_store(at, across[LANES](outer, output, at))
                    for at in range(whole, length):
                        result.unsafe_store(at, across[1](outer, output, at))

        share_rows(work, rows, rows * length)
