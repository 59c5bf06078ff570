# A finished Mojo kernel for demo::correlate. Test it with: porttui test correlate
#
# Channel (dy + radius) * (2 * radius + 1) + (dx + radius) of the output is the mean over the channels of
# a[i, j] * b[i + dy, j + dx], with `b` zero outside the picture. One body serves the CPU and GPUs.

import extensibility
from extensibility import InputTensor, OutputTensor, foreach
from max.gpu.host import DeviceContext
from std.math import iota
from std.sys.intrinsics import masked_load
from std.utils.coord import Coord, coord_to_index_list
from std.utils.index import IndexList

from .nvtx import NvtxRange


@extensibility.register("demo_correlate")
struct CorrelateKernel:
    @staticmethod
    def execute[
        target: StaticString,
        radius: Int,
    ](
        y: OutputTensor[dtype=DType.float32, rank=4, ...],
        a: InputTensor[dtype=DType.float32, rank=4, ...],
        b: InputTensor[dtype=DType.float32, rank=4, ...],
        ctx: DeviceContext,
    ) raises:
        comptime side = 2 * radius + 1

        # `width` neighbouring pixels of a row at once.
        def element[width: Int](index: Coord) {var} -> SIMD[y.dtype, width]:
            var at = coord_to_index_list(index)
            var n = at[0]
            var row = at[2] + at[1] // side - radius
            var column = at[3] + at[1] % side - radius
            var total = SIMD[y.dtype, width](0)
            if not 0 <= row < b.dim_size(2):
                return total
            # The lanes that hang over the left or right edge are not read.
            var columns = iota[DType.int32, width](Int32(column))
            var inside = columns.ge(0) & columns.lt(Int32(b.dim_size(3)))
            var channels = a.dim_size(1)
            for c in range(channels):
                var start = ((n * channels + c) * b.dim_size(2) + row) * b.dim_size(3) + column
                var shifted = masked_load[width](b.unsafe_ptr().unsafe_offset(start), inside, 0)
                total += a.load[width](IndexList[4](n, c, at[2], at[3])) * shifted
            return total / Float32(channels)

        with NvtxRange("correlate"):
            foreach[target=target](element, y, ctx)
