"""Each output along one axis is a weighted sum of a few inputs along it."""

import extensibility
from extensibility import InputTensor, OutputTensor
from max.gpu.host import DeviceContext
from std.math import ceildiv

from .launch import BLOCK, Data, F32, element_index, narrow, untracked


@__name(t"porttui_blend")
def blend(y: Data[F32], x: Data[F32], places: Data[DType.int32], shares: Data[F32], n: SIMD[DType.int64, 8]):
    var count, taps, size, outputs, inner = Int(n[0]), Int(n[1]), Int(n[2]), Int(n[3]), Int(n[4])
    var index = element_index()
    if index >= count:
        return
    var row, at = divmod(index, inner)
    var outer, output = divmod(row, outputs)
    var total = Float32(-0.0)
    for tap in range(taps):
        var i = tap * outputs + output
        total += x.unsafe_load((outer * size + Int(places.unsafe_load(i))) * inner + at) * shares.unsafe_load(
            i
        )
    y.unsafe_store(index, total)


@extensibility.register("porttui_gpu_blend")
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
        ctx: DeviceContext,
    ) raises:
        comptime assert target == "gpu", "porttui_gpu_blend runs on a GPU only"
        var n = SIMD[DType.int64, 8](0)
        n[0], n[1], n[2] = Int64(y.size()), Int64(indices.dim_size(0)), Int64(x.dim_size(1))
        n[3], n[4] = Int64(y.dim_size(1)), Int64(y.dim_size(2))
        ctx.enqueue_function[blend](
            untracked(y.unsafe_ptr()),
            untracked(x.unsafe_ptr()),
            untracked(indices.unsafe_ptr()),
            untracked(weights.unsafe_ptr()),
            n,
            grid_dim=Int(narrow(ceildiv(y.size(), BLOCK))),
            block_dim=BLOCK,
        )
