"""Pools each region of interest into a fixed grid of bins. Channels are last, and are the SIMD lanes."""

import extensibility
from extensibility import InputTensor, OutputTensor
from max.algorithm import elementwise, parallelize
from max.gpu.host import DeviceContext
from std.math import ceil
from std.utils.coord import Coord
from std.utils.numerics import min_or_neg_inf

# Keeps a region of absurd size from stalling the kernel.
comptime MOST_SAMPLES = 65536


struct Bin[dtype: DType]:
    """One bin of a region, along one axis."""

    var start: Scalar[Self.dtype]
    var extent: Scalar[Self.dtype]
    var samples: Int
    var size: Int

    @always_inline
    def __init__(
        out self,
        start: Scalar[Self.dtype],
        extent: Scalar[Self.dtype],
        index: Int,
        bins: Int,
        ratio: Int,
        size: Int,
    ):
        self.extent = extent / Scalar[Self.dtype](bins)
        self.start = start + Scalar[Self.dtype](index) * self.extent
        self.samples = (
            ratio if ratio > 0 else Int(min(ceil(self.extent), MOST_SAMPLES)) if self.extent > 0 else 0
        )
        self.size = size

    @always_inline
    def sample(self, i: Int) -> Tuple[Int, Int, Scalar[Self.dtype]]:
        """The pixels on either side of a sample and the weight of the second; -1 if it is off the image."""
        var p = self.start + (Scalar[Self.dtype](i) + 0.5) * self.extent / Scalar[Self.dtype](self.samples)
        if not (p >= -1 and p <= Scalar[Self.dtype](self.size)):
            return -1, -1, 0
        p = p.clamp(0, Scalar[Self.dtype](self.size - 1))
        return Int(p), min(Int(p) + 1, self.size - 1), p - Scalar[Self.dtype](Int(p))


@always_inline
def pool_bin[
    dtype: DType, //, width: Int
](
    image: Pointer[Scalar[dtype], ...], channels: Int, rows: Bin[dtype], columns: Bin[dtype], is_max: Bool
) -> SIMD[dtype, width]:
    """ONNX's max is over the weighted corners, not over the interpolated samples."""
    var count = rows.samples * columns.samples
    var result = SIMD[dtype, width](min_or_neg_inf[dtype]() if is_max and count > 0 else 0)
    for i in range(rows.samples):
        var top, bottom, down = rows.sample(i)
        for j in range(columns.samples if top >= 0 else 1):
            var left, right, across = columns.sample(j)
            if top < 0 or left < 0:
                result = max(result, 0) if is_max and count > 0 else result
                continue
            var a = (
                (1 - down)
                * (1 - across)
                * image.unsafe_load[width=width]((top * columns.size + left) * channels)
            )
            var b = (
                (1 - down) * across * image.unsafe_load[width=width]((top * columns.size + right) * channels)
            )
            var c = (
                down
                * (1 - across)
                * image.unsafe_load[width=width]((bottom * columns.size + left) * channels)
            )
            var d = down * across * image.unsafe_load[width=width]((bottom * columns.size + right) * channels)
            result = max(result, max(max(a, b), max(c, d))) if is_max else result + (a + b + c + d)
    return result if is_max else result / Scalar[dtype](max(count, 1))


@extensibility.register("porttui_roi_align")
struct RoiAlign:
    """`x` is [N, H, W, C] and `y` [regions, rows, columns, C]. `regions` holds left, top, width and height in
    pixels, and `images` valid indices into N. `settings` holds the sampling ratio and whether to take the
    maximum, and stays on the host.
    """

    @staticmethod
    def execute[
        target: StaticString
    ](
        y: OutputTensor[rank=4, ...],
        x: InputTensor[dtype=y.dtype, rank=4, ...],
        regions: InputTensor[dtype=y.dtype, rank=2, ...],
        images: InputTensor[dtype=DType.int64, rank=1, ...],
        settings: InputTensor[dtype=DType.int64, rank=1, ...],
        ctx: DeviceContext,
    ) raises:
        var ratio = Int(settings[0])
        var is_max = settings[1] != 0
        var channels = x.dim_size(3)
        var bins = y.dim_size(1) * y.dim_size(2)

        @always_inline
        def pool[
            width: Int
        ](bin: Int, channel: Int) {
            var y, var x, var regions, var images, var ratio, var is_max, var channels, var bins
        }:
            var r = bin // bins
            var row, column = divmod(bin % bins, y.dim_size(2))
            var rows = Bin(regions[r, 1], regions[r, 3], row, y.dim_size(1), ratio, x.dim_size(1))
            var columns = Bin(regions[r, 0], regions[r, 2], column, y.dim_size(2), ratio, x.dim_size(2))
            var image = x.unsafe_ptr().unsafe_offset(
                Int(images[r]) * rows.size * columns.size * channels + channel
            )
            y.unsafe_ptr().unsafe_store(
                bin * channels + channel, pool_bin[width](image, channels, rows, columns, is_max)
            )

        comptime if target == "cpu":

            def pool_channels(bin: Int) {var}:
                for c in range(0, channels - channels % 64, 64):
                    pool[64](bin, c)
                for c in range(channels - channels % 64, channels - channels % 8, 8):
                    pool[8](bin, c)
                for c in range(channels - channels % 8, channels):
                    pool[1](bin, c)

            parallelize(pool_channels, y.dim_size(0) * bins)
        else:

            def pool_at[width: Int, alignment: Int = 1](at: Coord) {var pool}:
                pool[1](Int(at[0].value()), Int(at[1].value()))

            elementwise[1, target=target](pool_at, Coord(y.dim_size(0) * bins, channels), ctx)
