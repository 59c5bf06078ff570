"""Layer norms and running sums, a block for each row. MAX's norm compiles for each epsilon."""

import extensibility
from extensibility import InputTensor, OutputTensor
from max.gpu import WARP_SIZE, block_dim, block_idx, thread_idx
from max.gpu.host import DeviceContext
from max.gpu.primitives import warp
from max.gpu.sync import barrier
from std.math import ceildiv, sqrt

from .launch import BLOCK, Data, F32, narrow, untracked
from .tile import Panel


def threads_for(length: Int) -> Int:
    """Whole warps of any vendor."""
    return min(64 * ceildiv(length, 256), BLOCK)


@always_inline
def block_sum(value: Float32) -> Float32:
    var sums = Panel[F32, BLOCK // WARP_SIZE, 0]()
    var total = warp.sum(value)
    if Int(thread_idx.x) % WARP_SIZE == 0:
        sums.store(Int32(Int(thread_idx.x) // WARP_SIZE), 0, total)
    barrier()
    total = 0
    for i in range(Int(block_dim.x) // WARP_SIZE):
        total += sums.load[1](Int32(i), 0)
    barrier()
    return total


@__name(t"porttui_layer_norm")
def normalise(y: Data[F32], x: Data[F32], scale: Data[F32], bias: Data[F32], size: Int32, epsilon: Float32):
    var length, first, step = Int(size), Int(thread_idx.x), Int(block_dim.x)
    var row = x.unsafe_offset(Int(block_idx.x) * length)
    var total = Float32(0)
    for i in range(first, length, step):
        total += row.unsafe_load(i)
    var mean = block_sum(total) / Float32(length)
    var squares = Float32(0)
    total = 0
    for i in range(first, length, step):
        total += row.unsafe_load(i) - mean
        squares += (row.unsafe_load(i) - mean) * (row.unsafe_load(i) - mean)
    # What the first sum rounded away.
    mean += block_sum(total) / Float32(length)
    var factor = 1 / sqrt(block_sum(squares) / Float32(length) + epsilon)
    for i in range(first, length, step):
        var unit = (row.unsafe_load(i) - mean) * factor
        y.unsafe_store(Int(block_idx.x) * length + i, unit * scale.unsafe_load(i) + bias.unsafe_load(i))


@extensibility.register("porttui_gpu_layer_norm")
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
        ctx: DeviceContext,
    ) raises:
        comptime assert target == "gpu", "porttui_gpu_layer_norm runs on a GPU only"
        var length = scale.dim_size(0)
        ctx.enqueue_function[normalise](
            untracked(y.unsafe_ptr()),
            untracked(x.unsafe_ptr()),
            untracked(scale.unsafe_ptr()),
            untracked(bias.unsafe_ptr()),
            narrow(length),
            epsilon[0],
            grid_dim=Int(narrow(x.dim_size(0) // length)),
            block_dim=threads_for(length),
        )


@__name(t"porttui_cumsum_{dtype}")
def accumulate[dtype: DType](y: Data[dtype], x: Data[dtype], size: Int32):
    """Each thread sums a stretch of the row, then writes it from the total of those before."""
    var length, thread = Int(size), Int(thread_idx.x)
    var each = ceildiv(length, Int(block_dim.x))
    var start = Int(block_idx.x) * length
    var first, stop = start + min(thread * each, length), start + min(thread * each + each, length)
    var sums = Panel[dtype, BLOCK, 0]()
    var total = Scalar[dtype](0)
    for i in range(first, stop):
        total += x.unsafe_load(i)
    sums.store(Int32(thread), 0, total)
    barrier()
    total = 0
    for i in range(thread):
        total += sums.load[1](Int32(i), 0)
    for i in range(first, stop):
        total += x.unsafe_load(i)
        y.unsafe_store(i, total)


@extensibility.register("porttui_gpu_cumsum")
struct CumSum:
    @staticmethod
    def execute[
        target: StaticString
    ](y: OutputTensor[rank=2, ...], x: InputTensor[dtype=y.dtype, rank=2, ...], ctx: DeviceContext) raises:
        comptime assert target == "gpu", "porttui_gpu_cumsum runs on a GPU only"
        ctx.enqueue_function[accumulate[y.dtype]](
            untracked(y.unsafe_ptr()),
            untracked(x.unsafe_ptr()),
            narrow(x.dim_size(1)),
            grid_dim=Int(narrow(x.dim_size(0))),
            block_dim=threads_for(x.dim_size(1)),
        )
