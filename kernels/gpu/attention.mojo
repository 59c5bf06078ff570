"""`softmax(q @ k^T * scale + bias) @ v` by an online softmax, so the scores never leave shared memory."""

import extensibility
from extensibility import InputTensor, OutputTensor
from max.gpu import MAX_THREADS_PER_BLOCK_METADATA, block_idx, thread_idx
from max.gpu.host import DeviceContext
from max.gpu.primitives.warp import shuffle_xor
from max.gpu.sync import barrier
from std.math import ceildiv, exp, isnan
from std.utils import StaticTuple
from std.utils.numerics import neg_inf

from .launch import Data, F32, narrow, split, untracked
from .site import Site
from .tile import Panel, RUN, Tile, load_run, starts_a_run

# A block makes COLUMNS of the result for QUERIES, from KEYS at a time. Two threads share a query's softmax.
comptime QUERIES = 64
comptime KEYS = 32
comptime COLUMNS = 64
comptime THREADS = 2 * QUERIES
comptime DEPTH = 16
# Batches, heads, queries, keys, depth, value depth, has a bias, zeroes NaN rows; then an offset and the
# strides of batch, head and row for each of y, q, k, v and the bias.
comptime Numbers = SIMD[DType.int64, 32]


@fieldwise_init
struct Matrix[dtype: DType](ImplicitlyCopyable):
    var data: Data[Self.dtype]
    var stride: Int

    @always_inline
    def __init__(out self, data: Data[Self.dtype], n: Numbers, at: Int, batch: Int32, head: Int32):
        self = Self(
            data.unsafe_offset(Int(n[at] + Int64(batch) * n[at + 1] + Int64(head) * n[at + 2])),
            Int(n[at + 3]),
        )

    @always_inline
    def at(self, row: Int32, column: Int32) -> Data[Self.dtype]:
        return self.data.unsafe_offset(Int(row) * self.stride + Int(column))


@always_inline
def fill(
    panel: Panel,
    source: Matrix[panel.dtype],
    first: Int32,
    rows: Int32,
    k: Int32,
    depth: Int32,
    is_aligned: Bool,
):
    """Rows past the end repeat the last."""
    comptime sweep = THREADS * RUN // panel.depth
    var own_row, run = split(Int32(thread_idx.x), Int32(panel.depth // RUN))
    comptime for i in range(0, panel.rows, sweep):
        var row = own_row + Int32(i)
        var start = source.at(min(first + row, rows - 1), k + run * RUN)
        panel.store(row, run * RUN, load_run(start, depth - k - run * RUN, is_aligned))


@__llvm_metadata(MAX_THREADS_PER_BLOCK_METADATA=StaticTuple[Int32, 1](Int32(THREADS)))
# Without a number of blocks, ptxas spills registers to fit more of them on a multiprocessor.
@__llvm_metadata(`nvvm.minctasm`=SIMDLength(2))
@__name(t"porttui_attention_{dtype}_{tensor_cores}")
def attend[
    dtype: DType, tensor_cores: Bool
](
    y_data: Data[F32],
    q_data: Data[dtype],
    k_data: Data[dtype],
    v_data: Data[dtype],
    bias_data: Data[F32],
    n: Numbers,
    scale: Float32,
    is_aligned: Int32,
):
    var queries, keys, depth, value_depth = Int32(n[2]), Int32(n[3]), Int32(n[4]), Int32(n[5])
    var rest, column_tile = split(Int32(block_idx.x), ceildiv(value_depth, COLUMNS))
    var matrix, query_tile = split(rest, ceildiv(queries, QUERIES))
    var batch, head = split(matrix, Int32(n[1]))
    var first_query, first_column = query_tile * QUERIES, column_tile * COLUMNS
    var q, k = Matrix(q_data, n, 12, batch, head), Matrix(k_data, n, 16, batch, head)
    var v, bias = Matrix(v_data, n, 20, batch, head), Matrix(bias_data, n, 24, batch, head)

    var q_panel = Panel[dtype, QUERIES, DEPTH]()
    var k_panel = Panel[dtype, KEYS, DEPTH]()
    var v_panel = Panel[dtype, COLUMNS, KEYS]()
    var scores = Panel[F32, QUERIES, KEYS]()
    var weights = Panel[dtype, QUERIES, KEYS]()
    # For each query: what its sums so far must be multiplied by, and at the end their divisor.
    var factors = Panel[F32, QUERIES, 0]()
    var result = Tile[dtype, F32, QUERIES, COLUMNS, THREADS, tensor_cores]()
    var own_query, half = split(Int32(thread_idx.x), 2)
    var largest, total = neg_inf[F32](), Float32(0)

    for first_key in range(Int32(0), keys, Int32(KEYS)):
        var product = Tile[dtype, F32, QUERIES, KEYS, THREADS, tensor_cores]()
        for start in range(Int32(0), depth, Int32(DEPTH)):
            fill(q_panel, q, first_query, queries, start, depth, is_aligned != 0)
            fill(k_panel, k, first_key, keys, start, depth, is_aligned != 0)
            barrier()
            product.add(q_panel, k_panel)
            barrier()
        comptime for i in range(product.height):
            comptime for j in range(product.width):
                scores.store(product.row(i), product.column(j), product.sums[i * product.width + j] * scale)
        var own_key, column = split(Int32(thread_idx.x), COLUMNS)
        for key in range(own_key, Int32(KEYS), Int32(THREADS // COLUMNS)):
            var value = Scalar[dtype](0)
            if first_key + key < keys and first_column + column < value_depth:
                value = v.at(first_key + key, first_column + column).unsafe_load(0)
            v_panel.store(column, key, value)
        barrier()

        var top = largest
        for key in range(half, Int32(KEYS), Int32(2)):
            var score = neg_inf[F32]()
            if first_key + key < keys:
                score = scores.load[1](own_query, key)
                if n[6] != 0:
                    score += bias.at(min(first_query + own_query, queries - 1), first_key + key).unsafe_load(
                        0
                    )
            scores.store(own_query, key, score)
            top = score if score > top else top
        top = max(top, shuffle_xor(top, 1))
        # While every key so far is hidden, the sums stay zero.
        var shift = 0 if top == neg_inf[F32]() else top
        var factor = exp(largest - shift)
        largest = top
        total *= factor
        for key in range(half, Int32(KEYS), Int32(2)):
            var shifted = scores.load[1](own_query, key) - shift
            var power = shifted if isnan(shifted) else exp(shifted)
            total += power
            weights.store(own_query, key, power.cast[dtype]())
        if half == 0:
            factors.store(own_query, 0, factor)
        barrier()

        comptime for i in range(result.height):
            var shrink = factors.load[1](result.row(i), 0)
            comptime for j in range(result.width):
                result.sums[i * result.width + j] *= shrink
        result.add(weights, v_panel)
        barrier()

    total += shuffle_xor(total, 1)
    if half == 0:
        factors.store(own_query, 0, total)
    barrier()
    var y = Matrix(y_data, n, 8, batch, head)
    comptime for i in range(result.height):
        var row, divisor = first_query + result.row(i), factors.load[1](result.row(i), 0)
        var is_zeroed = n[7] != 0 and not divisor > 0
        var share = 1 / divisor
        comptime for j in range(result.width):
            var column = first_column + result.column(j)
            if row < queries and column < value_depth:
                y.at(row, column).unsafe_store(
                    0, 0 if is_zeroed else result.sums[i * result.width + j] * share
                )


@extensibility.register("porttui_gpu_attention")
struct Attention:
    @staticmethod
    def execute[
        tensor_cores: Bool, target: StaticString
    ](
        y: OutputTensor[dtype=F32, rank=1, ...],
        q: InputTensor[rank=1, ...],
        k: InputTensor[dtype=q.dtype, rank=1, ...],
        v: InputTensor[dtype=q.dtype, rank=1, ...],
        bias: InputTensor[dtype=F32, rank=1, ...],
        scale: InputTensor[dtype=F32, rank=1, ...],
        geometry: InputTensor[dtype=DType.int64, rank=1, ...],
        ctx: DeviceContext,
    ) raises:
        comptime assert target == "gpu", "porttui_gpu_attention runs on a GPU only"
        var n = Numbers(0)
        for i in range(28):
            n[i] = geometry[i]
        var is_aligned = n[4] % RUN == 0
        for i in range(12, 20):
            is_aligned = is_aligned and n[i] % RUN == 0
        var queries, keys = untracked(q.unsafe_ptr()), untracked(k.unsafe_ptr())
        var blocks = Int(n[0] * n[1]) * ceildiv(Int(n[2]), QUERIES) * ceildiv(Int(n[5]), COLUMNS)
        _ = narrow(Int(max(n[2], n[3])) + QUERIES)
        with Site(geometry[28]):
            ctx.enqueue_function[attend[q.dtype, tensor_cores]](
                untracked(y.unsafe_ptr()),
                queries,
                keys,
                untracked(v.unsafe_ptr()),
                untracked(bias.unsafe_ptr()),
                n,
                scale[0],
                Int32(is_aligned and starts_a_run(queries) and starts_a_run(keys)),
                grid_dim=Int(narrow(blocks)),
                block_dim=THREADS,
            )
