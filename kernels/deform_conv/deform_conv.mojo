"""Samples the displaced taps of a deformable convolution, so that a plain convolution can finish it.

Everything is channels last, and SIMD lanes are channels.
"""

import extensibility
from extensibility import InputTensor, OutputTensor
from max.algorithm import elementwise, parallelize
from max.gpu.host import DeviceContext
from std.math import floor
from std.utils.coord import Coord

comptime LANES = 8


struct Corners[dtype: DType]:
    """The four pixels around a position. Those outside the image count as zero."""

    var weights: SIMD[Self.dtype, 4]
    var inside: SIMD[DType.bool, 4]
    var pixels: SIMD[DType.int64, 4]

    @always_inline
    def __init__(out self, row: Scalar[Self.dtype], column: Scalar[Self.dtype], height: Int, width: Int):
        var rows = floor(row) + SIMD[Self.dtype, 4](0, 0, 1, 1)
        var columns = floor(column) + SIMD[Self.dtype, 4](0, 1, 0, 1)
        var inside = rows.ge(0) & rows.lt(Scalar[Self.dtype](height))
        self.inside = inside & columns.ge(0) & columns.lt(Scalar[Self.dtype](width))
        self.weights = (1 - abs(rows - row)) * (1 - abs(columns - column))
        self.pixels = self.inside.select(rows, 0).cast[DType.int64]() * Int64(width)
        self.pixels += self.inside.select(columns, 0).cast[DType.int64]()

    @always_inline
    def blend[
        width: Int
    ](self, image: Pointer[Scalar[Self.dtype], ...], channels: Int, channel: Int) -> SIMD[Self.dtype, width]:
        var total = SIMD[Self.dtype, width](0)
        comptime for i in range(4):
            if self.inside[i]:
                total += self.weights[i] * image.unsafe_load[width=width](
                    Int(self.pixels[i]) * channels + channel
                )
        return total


@extensibility.register("porttui_deform_conv")
struct DeformConv:
    """`x` is [N, H, W, C]. `places` [N, pixels, groups, taps, 2] holds the row and column at which each group
    of channels is read, and `mask` [N, pixels, groups, taps] scales it. `columns` is [N, pixels, taps, C].
    """

    @staticmethod
    def execute[
        target: StaticString
    ](
        columns: OutputTensor[rank=4, ...],
        x: InputTensor[dtype=columns.dtype, rank=4, ...],
        places: InputTensor[dtype=columns.dtype, rank=5, ...],
        mask: InputTensor[dtype=columns.dtype, rank=4, ...],
        ctx: DeviceContext,
    ) raises:
        var pixels = mask.dim_size(1)
        var groups = mask.dim_size(2)
        var taps = mask.dim_size(3)

        @always_inline
        def sample_tap(pixel: Int, group: Int, tap: Int) {var}:
            var channels = x.dim_size(3)
            var image = x.unsafe_ptr().unsafe_offset(
                pixel // pixels * x.dim_size(1) * x.dim_size(2) * channels
            )
            var column = columns.unsafe_ptr().unsafe_offset((pixel * taps + tap) * channels)
            var i = (pixel * groups + group) * taps + tap
            var place = places.unsafe_ptr().unsafe_load[width=2](2 * i)
            var corners = Corners(place[0], place[1], x.dim_size(1), x.dim_size(2))
            corners.weights *= mask.unsafe_ptr().unsafe_load(i)

            var share = channels // groups
            var whole = (group + 1) * share - share % LANES
            for c in range(group * share, whole, LANES):
                column.unsafe_store(c, corners.blend[LANES](image, channels, c))
            for c in range(whole, (group + 1) * share):
                column.unsafe_store(c, corners.blend[1](image, channels, c))

        comptime if target == "cpu":

            def sample_pixel(pixel: Int) {var}:
                for group in range(groups):
                    for tap in range(taps):
                        sample_tap(pixel, group, tap)

            parallelize(sample_pixel, mask.dim_size(0) * pixels)
        else:

            def sample_at[width: Int, alignment: Int = 1](at: Coord) {var sample_tap}:
                sample_tap(Int(at[0].value()), Int(at[1].value()), Int(at[2].value()))

            elementwise[1, target=target](sample_at, Coord(mask.dim_size(0) * pixels, groups, taps), ctx)
