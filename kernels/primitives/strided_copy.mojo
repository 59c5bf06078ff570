"""Any transpose, slice or broadcast, with sizes and strides given at run time."""

import extensibility
from extensibility import InputTensor, OutputTensor, foreach
from max.gpu.host import DeviceContext
from std.memory import unsafe_memcpy
from std.utils.coord import Coord
from std.utils.index import IndexList

from .tasks import share_rows

comptime MAX_RANK = 12
comptime Axes = IndexList[MAX_RANK]


@always_inline
def offset_of(var position: Int, sizes: Axes, strides: Axes, rank: Int) -> Int:
    var offset = 0
    for axis in reversed(range(rank)):
        offset += (position % sizes[axis]) * strides[axis]
        position //= sizes[axis]
    return offset


@always_inline
def copy_rows[
    dtype: DType
](
    target: Pointer[mut=True, Scalar[dtype], _],
    source: Pointer[Scalar[dtype], _],
    rows: Int,
    row_step: Int,
    length: Int,
    step: Int,
):
    # For short rows, such as an image's colours, the long loop goes inside. A transpose goes in bands, so
    # that it uses more than one element of each cache line that it reads.
    if length < 8 or (row_step == 1 and step > 1):
        var band = 256 if length < 8 else 8
        for start in range(0, rows, band):
            for i in range(length):
                for row in range(start, min(start + band, rows)):
                    target.unsafe_store(row * length + i, source.unsafe_load(row * row_step + i * step))
        return
    for row in range(rows):
        var src = source.unsafe_offset(row * row_step)
        var dst = target.unsafe_offset(row * length)
        if step == 1:
            unsafe_memcpy(dest=dst, src=src, count=length)
        elif step == 0:
            var values = SIMD[dtype, 8](src.unsafe_load(0))
            for i in range(0, length, 8):
                dst.unsafe_store(min(i, length - 8), values)
        else:
            for i in range(length):
                dst.unsafe_store(i, src.unsafe_load(i * step))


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
            var outer = max(rank - 2, 0)

            def copy_share(first: Int, stop: Int) {var}:
                var row = first
                while row < stop:  # An offset is divided out only when a further axis moves.
                    var rows = min(sizes[outer] - row % sizes[outer], stop - row)
                    var start = source.unsafe_offset(offset_of(row, sizes, strides, rank - 1))
                    var result = y.unsafe_ptr().unsafe_offset(row * length)
                    copy_rows(result, start, rows, strides[outer], length, strides[rank - 1])
                    row += rows

            share_rows(copy_share, y.dim_size(0) // length, y.dim_size(0))
        else:

            def at[
                width: Int
            ](index: Coord) {var source, var sizes, var strides, var rank} -> SIMD[y.dtype, width]:
                return source.unsafe_load(offset_of(Int(index[0].value()), sizes, strides, rank))

            foreach[target=target, simd_width=1](at, y, ctx)
