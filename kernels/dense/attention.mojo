"""`softmax(q @ k^T * scale + bias) @ v`, a block of queries at a time, so the scores never leave the cache."""

import extensibility
from extensibility import InputTensor, OutputTensor
from std.math import align_up, ceildiv, exp, isnan
from std.utils.numerics import neg_inf

from .finish import Finish
from .geometry import workers_for
from .product import multiply
from .site import Site
from .tasks import share
from .tile import Data, Lanes, Matrix, PANEL, ROWS, Scratch, load_first, store_first, untracked

comptime F32 = DType.float32
comptime QUERIES_AT_ONCE = 6 * ROWS


@fieldwise_init
struct Heads(ImplicitlyCopyable):
    """A strided view [batch, head, row, column], with adjacent columns."""

    var data: Data[F32]
    var batch_stride: Int
    var head_stride: Int
    var row_stride: Int

    def __init__(out self, data: Data[F32], numbers: InputTensor[dtype=DType.int64, rank=1, ...], at: Int):
        self = Self(
            data.unsafe_offset(Int(numbers[at])),
            Int(numbers[at + 1]),
            Int(numbers[at + 2]),
            Int(numbers[at + 3]),
        )

    def matrix(self, batch: Int, head: Int) -> Matrix[F32]:
        return Matrix(
            self.data.unsafe_offset(batch * self.batch_stride + head * self.head_stride), self.row_stride
        )


@fieldwise_init
struct Sizes(ImplicitlyCopyable):
    var batches: Int
    var heads: Int
    var queries: Int
    var keys: Int
    var depth: Int
    var value_depth: Int
    var has_bias: Bool
    # Whether a row whose softmax is NaN gets weights of zero.
    var zeroes_nan: Bool
    var scale: Float32


def pack_keys(panels: Data[F32], keys: Matrix[F32], n: Sizes):
    for key in range(align_up(n.keys, PANEL)):
        var column = panels.unsafe_offset((key - key % PANEL) * n.depth + key % PANEL)
        var source = keys.at(min(key, n.keys - 1), 0)
        for d in range(n.depth):
            column.unsafe_store(d * PANEL, source.unsafe_load(d) * n.scale)


def pack_values(panels: Data[F32], values: Matrix[F32], n: Sizes):
    for key in range(n.keys):
        for d in range(0, n.value_depth, PANEL):
            panels.unsafe_store(d * n.keys + key * PANEL, load_first(values.at(key, d), n.value_depth - d))


def exponentiate(scores: Data[F32], bias: Data[F32], n: Sizes) -> Float32:
    """Turns a row of scores into softmax's numerators, and returns their sum."""
    if n.has_bias:
        for i in range(0, n.keys, PANEL):
            scores.unsafe_store(
                i, scores.unsafe_load[width=PANEL](i) + load_first(bias.unsafe_offset(i), n.keys - i)
            )
    scores.unsafe_store(n.keys, Lanes[F32](neg_inf[F32]()))
    var largest = Lanes[F32](neg_inf[F32]())
    for i in range(0, n.keys, PANEL):
        var score = scores.unsafe_load[width=PANEL](i)
        largest = score.gt(largest).select(score, largest)
    var top = largest.reduce_max()
    var total = Lanes[F32](0)
    for i in range(0, n.keys, PANEL):
        var shifted = scores.unsafe_load[width=PANEL](i) - top
        # Denormal weights would slow the next product down. Mojo's exp drops NaN.
        var power = shifted.lt(-80).select(Lanes[F32](0), isnan(shifted).select(shifted, exp(shifted)))
        scores.unsafe_store(i, power)
        total += power
    if n.zeroes_nan and isnan(total.reduce_add()):
        for i in range(0, n.keys, PANEL):
            scores.unsafe_store(i, Lanes[F32](0))
        return 1
    return total.reduce_add()


@no_inline
def attend(y: Heads, q: Heads, k: Heads, v: Heads, bias: Heads, n: Sizes):
    var blocks = ceildiv(n.queries, QUERIES_AT_ONCE)
    var tasks = n.batches * n.heads * blocks
    var workers = min(workers_for(n.batches * n.heads * n.queries * n.keys * n.depth), tasks)
    var key_room = align_up(n.keys, PANEL) * n.depth
    var value_room = align_up(n.value_depth, PANEL) * n.keys
    var row_room = align_up(n.keys, PANEL) + PANEL
    var scratch = Scratch[F32](key_room + value_room + QUERIES_AT_ONCE * row_room, workers)
    # Whose keys and values each worker has packed.
    var packed = List[Int](length=workers, fill=-1)
    var packed_by = Pointer[Int, MutUntrackedOrigin](unsafe_from_address=Int(packed.unsafe_ptr()))

    def work(task: Int, worker: Int) {imm}:
        var keys = scratch.of(worker)
        var values = keys.unsafe_offset(key_room)
        var scores = Matrix(values.unsafe_offset(value_room), row_room)
        var totals = Array[Float32, QUERIES_AT_ONCE](fill=0)
        var block = task % blocks
        var head = task // blocks % n.heads
        var batch = task // blocks // n.heads
        if packed_by.unsafe_load(worker) != task // blocks:
            packed_by.unsafe_store(worker, task // blocks)
            pack_keys(keys, k.matrix(batch, head), n)
            pack_values(values, v.matrix(batch, head), n)
        var row = n.queries * block // blocks
        var rows = n.queries * (block + 1) // blocks - row
        var result = y.matrix(batch, head).moved(row, 0)
        var queries = q.matrix(batch, head).moved(row, 0)
        multiply(queries, rows, n.depth, keys, 0, align_up(n.keys, PANEL), Finish.plain(scores))
        for r in range(rows):
            totals[r] = exponentiate(scores.at(r, 0), bias.matrix(batch, head).at(row + r, 0), n)
        multiply(scores, rows, n.keys, values, 0, n.value_depth, Finish.plain(result))
        for r in range(rows):
            var share = 1 / totals[r]
            for d in range(0, n.value_depth, PANEL):
                var count = n.value_depth - d
                store_first(result.at(r, d), load_first(result.at(r, d), count) * share, count)

    share(work, tasks, workers)
    _ = scratch^
    _ = packed^


@extensibility.register("porttui_attention")
struct Attention:
    @staticmethod
    def execute[
        target: StaticString
    ](
        y: OutputTensor[dtype=F32, rank=1, ...],
        q: InputTensor[dtype=F32, rank=1, ...],
        k: InputTensor[dtype=F32, rank=1, ...],
        v: InputTensor[dtype=F32, rank=1, ...],
        bias: InputTensor[dtype=F32, rank=1, ...],
        scale: InputTensor[dtype=F32, rank=1, ...],
        geometry: InputTensor[dtype=DType.int64, rank=1, ...],
    ):
        """`geometry` is the fields of Sizes, then an offset and three strides for each of y, q, k, v and bias.
        """
        comptime assert target == "cpu", "porttui_attention runs on the CPU only"
        with Site(geometry[28]):
            attend(
                Heads(untracked(y.unsafe_ptr()), geometry, 8),
                Heads(untracked(q.unsafe_ptr()), geometry, 12),
                Heads(untracked(k.unsafe_ptr()), geometry, 16),
                Heads(untracked(v.unsafe_ptr()), geometry, 20),
                Heads(untracked(bias.unsafe_ptr()), geometry, 24),
                Sizes(
                    Int(geometry[0]),
                    Int(geometry[1]),
                    Int(geometry[2]),
                    Int(geometry[3]),
                    Int(geometry[4]),
                    Int(geometry[5]),
                    geometry[6] != 0,
                    geometry[7] != 0,
                    scale[0],
                ),
            )
