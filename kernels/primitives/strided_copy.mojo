"""Any transpose, slice or broadcast, with sizes and strides given at run time."""

import extensibility
from extensibility import InputTensor, OutputTensor, foreach
from max.algorithm import parallelize
from max.gpu.host import DeviceContext
from std.memory import unsafe_memcpy
from std.utils.coord import Coord
from std.utils.index import IndexList

from .tasks import share_count

comptime MAX_RANK = 12
comptime Axes = IndexList[MAX_RANK]


@always_inline
def offset_of(var position: Int, sizes: Axes, strides: Axes, rank: Int) -> Int:
    var offset = 0
    for axis in reversed(range(rank)):
        offset += (position % sizes[axis]) * strides[axis]
        position //= sizes[axis]
    return offset


@extensibility.register("porttui_strided_copy")
struct StridedCopy:
    @staticmethod
    def execute[
        target: StaticString
    ](
        y: OutputTensor[rank=1, ...],
        x: InputTensor[dtype=y.dtype, rank=1, ...],
        view: InputTensor[dtype=DType.int64, rank=1, ...],
        ctx: DeviceContext,
    ) raises:
        """`view` is the first element's offset, then (size, stride) for each axis."""
        var rank = view.dim_size(0) // 2
        if rank > MAX_RANK:
            raise Error("a view has too many axes")
        var sizes = Axes(1)
        var strides = Axes(0)
        for axis in range(rank):
            sizes[axis] = Int(view[1 + 2 * axis])
            strides[axis] = Int(view[2 + 2 * axis])
        var source = x.unsafe_ptr().unsafe_offset(Int(view[0]))

        comptime if target == "cpu":
            var length = sizes[rank - 1]
            var step = strides[rank - 1]
            var outer = max(rank - 2, 0)
            var rows = y.dim_size(0) // length
            var parts = share_count(rows, y.dim_size(0))

            def copy_rows(part: Int) {var}:
                var src = source
                var rows_left = 0  # Until a further axis moves, and the offset needs dividing out.
                for row in range(rows * part // parts, rows * (part + 1) // parts):
                    if rows_left == 0:
                        src = source.unsafe_offset(offset_of(row, sizes, strides, rank - 1))
                        rows_left = sizes[outer] - row % sizes[outer]
                    else:
                        src = src.unsafe_offset(strides[outer])
                    rows_left -= 1
                    var dst = y.unsafe_ptr().unsafe_offset(row * length)
                    if step == 1:
                        unsafe_memcpy(dest=dst, src=src, count=length)
                    elif step == 0:
                        var value = src.unsafe_load(0)
                        var whole = length - length % 8
                        for i in range(0, whole, 8):
                            dst.unsafe_store(i, SIMD[y.dtype, 8](value))
                        for i in range(whole, length):
                            dst.unsafe_store(i, value)
                    else:
                        for i in range(length):
                            dst.unsafe_store(i, src.unsafe_load(i * step))

            parallelize(copy_rows, parts)
        else:

            def at[
                width: Int
            ](index: Coord) {var source, var sizes, var strides, var rank} -> SIMD[y.dtype, width]:
                return source.unsafe_load(offset_of(Int(index[0].value()), sizes, strides, rank))

            foreach[target=target, simd_width=1](at, y, ctx)
