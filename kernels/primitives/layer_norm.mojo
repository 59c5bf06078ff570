"""Normalises each row in three passes while it is in cache. Epsilon is an input, so one compile serves all."""

import extensibility
from extensibility import InputTensor, OutputTensor
from std.math import sqrt

from .tasks import share_rows

comptime F32 = DType.float32
# Several vectors, so that the additions do not wait for each other.
comptime LANES = 32
# A lane adds this many terms in float32 before its total moves to float64.
comptime BLOCK = 64 * LANES


@always_inline
def mean_of[squared: Bool](row: Pointer[Float32, ...], length: Int, centre: Float32) -> Float32:
    """Of `row - centre`, or of its square."""
    var whole = length - length % LANES
    var total = Float64(0)
    for start in range(0, whole, BLOCK):
        var sums = SIMD[F32, LANES](0)
        for i in range(start, min(start + BLOCK, whole), LANES):
            var terms = row.unsafe_load[width=LANES](i) - centre
            sums += terms * terms if squared else terms
        total += Float64(sums.reduce_add())
    for i in range(whole, length):
        var term = row.unsafe_load(i) - centre
        total += Float64(term * term if squared else term)
    return Float32(total / Float64(length))


@extensibility.register("porttui_layer_norm")
struct LayerNorm:
    @staticmethod
    def execute[
        target: StaticString
    ](
        y: OutputTensor[dtype=F32, rank=1, ...],
        x: InputTensor[dtype=F32, rank=1, ...],
        scale: InputTensor[dtype=F32, rank=1, ...],
        bias: InputTensor[dtype=F32, rank=1, ...],
        epsilon: InputTensor[dtype=F32, rank=1, ...],
    ):
        comptime assert target == "cpu", "porttui_layer_norm runs on the CPU only"
        var length = scale.dim_size(0)
        var rows = x.dim_size(0) // length

        def work(first: Int, stop: Int) {var}:
            var whole = length - length % 8
            for row in range(first, stop):
                var source = x.unsafe_ptr().unsafe_offset(row * length)
                var result = y.unsafe_ptr().unsafe_offset(row * length)
                var mean = mean_of[False](source, length, 0)
                var factor = 1 / sqrt(mean_of[True](source, length, mean) + epsilon[0])
                for i in range(0, whole, 8):
                    var unit = (source.unsafe_load[width=8](i) - mean) * factor
                    var scaled = unit * scale.unsafe_ptr().unsafe_load[width=8](i)
                    result.unsafe_store(i, scaled + bias.unsafe_ptr().unsafe_load[width=8](i))
                for i in range(whole, length):
                    result.unsafe_store(i, (source.unsafe_load(i) - mean) * factor * scale[i] + bias[i])

        share_rows(work, rows, 2 * x.dim_size(0))
