"""Stands in for MAX's parallel loops on the way to a first verdict: the same calls, on the same cores."""

from extensibility.managed_tensor_slice import get_kernel_simd_width
from std.math import ceildiv
from std.runtime import parallelism_level
from std.runtime._asyncrt import TaskGroup
from std.utils.coord import Coord, coord_to_index_list
from std.utils.index import IndexList
from std.utils.numerics import FlushDenormals

from .tasks import help_with, share_rows
from .tensors import OutputTensor

# A long row is cut into pieces, so that one row can occupy several cores.
comptime PIECE = 4096


def parallelize(func: Some[def(Int) -> None], num_work_items: Int):
    parallelize(func, num_work_items, parallelism_level())


def parallelize(func: Some[def(Int) -> None], num_work_items: Int, num_workers: Int):
    """No worker takes over another's items, so a race shows however short they are."""
    var workers = min(num_work_items, num_workers)

    def run(worker: Int) {imm}:
        with FlushDenormals():
            for item in range(num_work_items * worker // workers, num_work_items * (worker + 1) // workers):
                func(item)

    if workers == 1:
        return run(0)
    var group = TaskGroup()
    for worker in range(workers):
        group.create_task(help_with(run, worker))
    group.wait()


def elementwise[
    Visit: (def[width: Int, alignment: Int = 1](Coord) -> None) & RegisterPassable & ImplicitlyCopyable,
    //,
    simd_width: Int,
    *,
    target: StaticString = "cpu",
](var visit: Visit, shape: Coord, ctx: Some[AnyType]) raises:
    comptime rank = shape.rank
    comptime assert rank > 0 and target == "cpu"
    var sizes = rebind[IndexList[rank]](coord_to_index_list(shape))
    var size = sizes.flattened_length()
    if size == 0:
        return
    var length = sizes[rank - 1]
    var pieces = ceildiv(length, PIECE)

    def work(first: Int, stop: Int) {imm}:
        for task in range(first, stop):
            var row, piece = divmod(task, pieces)
            var at = IndexList[rank](0)
            for axis in reversed(range(rank - 1)):
                row, at[axis] = divmod(row, sizes[axis])
            at[rank - 1] = piece * PIECE
            var end = min(at[rank - 1] + PIECE, length)
            while at[rank - 1] + simd_width <= end:
                visit[simd_width](Coord(at))
                at[rank - 1] += simd_width
            while at[rank - 1] < end:
                visit[1](Coord(at))
                at[rank - 1] += 1

    share_rows(work, size // length * pieces, size)


def foreach[
    dtype: DType,
    rank: Int,
    //,
    Element: (def[width: Int](Coord) -> SIMD[dtype, width]) & RegisterPassable & ImplicitlyCopyable,
    *,
    target: StaticString = "cpu",
    simd_width: Int = get_kernel_simd_width[dtype, target](),
](var element: Element, y: OutputTensor[dtype=dtype, rank=rank], ctx: Some[AnyType]) raises:
    @always_inline
    def store[width: Int, alignment: Int = 1](index: Coord) {var element, var y}:
        y.store[width](index, element[width](index))

    elementwise[simd_width, target=target](store, Coord(y.shape()), ctx)
