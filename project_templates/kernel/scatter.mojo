"""Add to an output from wherever the inputs point, with one body for the CPU and for GPUs."""

from extensibility import OutputTensor, foreach
from max.algorithm import elementwise
from max.gpu.host import DeviceContext
from std.atomic import Atomic, Ordering
from std.sys import is_gpu
from std.utils.coord import Coord, coord_to_index_list
from std.utils.index import IndexList


def scatter[
    rank: Int,
    Visit: (def(IndexList[rank]) -> None) & RegisterPassable & ImplicitlyCopyable,
    //,
    target: StaticString,
](visit: Visit, y: OutputTensor[...], shape: IndexList[rank], ctx: DeviceContext) raises:
    """Fills `y` with zeros, then calls `visit` for each index of `shape`: on a GPU all at once."""
    comptime if target == "cpu":
        # In order and on one core, which is faster than atomics and gives the same sums on every run.
        for i in range(y.size()):
            y.unsafe_ptr().unsafe_store(i, 0)
        var at = IndexList[rank](0)
        for _ in range(shape.flattened_length()):
            visit(at)
            at[rank - 1] += 1
            comptime for axis in reversed(range(1, rank)):
                if at[axis] == shape[axis]:
                    at[axis] = 0
                    at[axis - 1] += 1
    else:

        def zero[width: Int](index: Coord) {var} -> SIMD[y.dtype, width]:
            return 0

        def each[width: Int, alignment: Int = 1](index: Coord) {var}:
            visit(rebind[IndexList[rank]](coord_to_index_list(index)))

        foreach[target=target](zero, y, ctx)
        elementwise[1, target=target](each, Coord(shape), ctx)


@always_inline
def add_at(y: OutputTensor[...], at: IndexList[y.rank], value: Scalar[y.dtype]):
    """`y[at] += value`, inside `scatter`. On a GPU it is atomic, so the order of the additions varies."""
    comptime if is_gpu():
        var offset = 0
        comptime for axis in range(y.rank):
            offset = offset * y.dim_size(axis) + at[axis]
        _ = Atomic.fetch_add[ordering=Ordering.RELAXED](y.unsafe_ptr().unsafe_offset(offset), value)
    else:
        y[at] = y[at] + value
