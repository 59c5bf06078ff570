"""The maximum of each bin of each region of interest. Channels are last, and are the SIMD lanes."""

import extensibility
from extensibility import InputTensor, OutputTensor
from max.algorithm import elementwise, parallelize
from max.gpu.host import DeviceContext
from std.math import ceil, floor
from std.utils.coord import Coord
from std.utils.numerics import min_or_neg_inf

comptime LANES = 16


@always_inline
def bin_edges(start: Int64, extent: Int64, index: Int, bins: Int, size: Int) -> Tuple[Int, Int]:
    """The first pixel of a bin and the one past its last, cut to the image."""
    var step = Float32(extent) / Float32(bins)
    var first = Int(start) + Int(floor(Float32(index) * step))
    var stop = Int(start) + Int(ceil(Float32(index + 1) * step))
    return max(first, 0), min(stop, size)


@extensibility.register("porttui_roi_pool")
struct RoiPool:
    """`x` is [N, H, W, C] and `y` [regions, rows, columns, C]. `regions` holds left, top, width and height in
    pixels, and `images` valid indices into N. A bin that lies off the image gives zero.
    """

    @staticmethod
    def execute[
        target: StaticString
    ](
        y: OutputTensor[rank=4, ...],
        x: InputTensor[dtype=y.dtype, rank=4, ...],
        regions: InputTensor[dtype=DType.int64, rank=2, ...],
        images: InputTensor[dtype=DType.int64, rank=1, ...],
        ctx: DeviceContext,
    ) raises:
        var channels = x.dim_size(3)
        var bins = y.dim_size(1) * y.dim_size(2)

        @always_inline
        def pool[
            width: Int
        ](bin: Int, channel: Int) {var y, var x, var regions, var images, var channels, var bins}:
            var r = bin // bins
            var row, column = divmod(bin % bins, y.dim_size(2))
            var top, bottom = bin_edges(regions[r, 1], regions[r, 3], row, y.dim_size(1), x.dim_size(1))
            var left, right = bin_edges(regions[r, 0], regions[r, 2], column, y.dim_size(2), x.dim_size(2))
            var best = SIMD[y.dtype, width](min_or_neg_inf[y.dtype]() if top < bottom and left < right else 0)
            for i in range(top, bottom):
                var line = (Int(images[r]) * x.dim_size(1) + i) * x.dim_size(2)
                for j in range(left, right):
                    best = max(best, x.unsafe_ptr().unsafe_load[width=width]((line + j) * channels + channel))
            y.unsafe_ptr().unsafe_store(bin * channels + channel, best)

        comptime if target == "cpu":

            def pool_channels(bin: Int) {var}:
                var whole = channels - channels % LANES
                for c in range(0, whole, LANES):
                    pool[LANES](bin, c)
                for c in range(whole, channels):
                    pool[1](bin, c)

            parallelize(pool_channels, y.dim_size(0) * bins)
        else:

            def pool_at[width: Int, alignment: Int = 1](at: Coord) {var pool}:
                pool[1](Int(at[0].value()), Int(at[1].value()))

            elementwise[1, target=target](pool_at, Coord(y.dim_size(0) * bins, channels), ctx)
