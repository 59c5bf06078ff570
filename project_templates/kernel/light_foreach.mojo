"""Stands in for MAX's `foreach` on the way to a first verdict: the same calls, on the same cores."""

from extensibility import ManagedTensorSlice
from extensibility.managed_tensor_slice import get_kernel_simd_width
from max.gpu.host import DeviceContext
from std.math import ceildiv
from std.utils.coord import Coord
from std.utils.index import IndexList

from .tasks import share_rows

# A long row is cut into pieces, so that one row can occupy several cores.
comptime PIECE = 4096


def foreach[
    dtype: DType,
    rank: Int,
    //,
    Element: (def[width: Int](Coord) -> SIMD[dtype, width]) & RegisterPassable & ImplicitlyCopyable,
    *,
    target: StaticString = "cpu",
    simd_width: Int = get_kernel_simd_width[dtype, target](),
](
    var element: Element, y: ManagedTensorSlice[mut=True, dtype=dtype, rank=rank, ...], ctx: DeviceContext
) raises:
    comptime assert rank > 0 and target == "cpu", "this call needs MAX's foreach"
    if y.size() == 0:
        return
    var length = y.dim_size(rank - 1)
    var pieces = ceildiv(length, PIECE)

    def work(first: Int, stop: Int) {imm}:
        for task in range(first, stop):
            var row, piece = divmod(task, pieces)
            var at = IndexList[rank](0)
            for axis in reversed(range(rank - 1)):
                row, at[axis] = divmod(row, y.dim_size(axis))
            at[rank - 1] = piece * PIECE
            var end = min(at[rank - 1] + PIECE, length)
            while at[rank - 1] + simd_width <= end:
                y.store[simd_width](at, element[simd_width](Coord(at)))
                at[rank - 1] += simd_width
            while at[rank - 1] < end:
                y.store[1](at, element[1](Coord(at)))
                at[rank - 1] += 1

    share_rows(work, y.size() // length * pieces, y.size())
