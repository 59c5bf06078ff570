"""Reads an image or a volume at the places that a grid gives. SIMD lanes are neighbouring output pixels."""

import extensibility
from extensibility import InputTensor, OutputTensor
from max.algorithm import elementwise, parallelize
from max.gpu.host import DeviceContext
from std.math import ceildiv, floor
from std.utils.coord import Coord

comptime ZEROS = 0
comptime BORDER = 1
comptime REFLECTION = 2
# A cache line of each output channel at a time.
comptime LANES = 16
comptime PIXELS_PER_TASK = 1024


@fieldwise_init
struct Edges(TrivialRegisterPassable):
    var padding: Int
    var align_corners: Bool

    @always_inline
    def to_pixels(self, g: SIMD, size: Int) -> type_of(g):
        """From -1..1 to a position along an axis."""
        var n = Scalar[g.dtype](size)
        return (g + 1) * ((n - 1) / 2) if self.align_corners else (g + 1) * (n / 2) - 0.5

    @always_inline
    def padded(self, position: SIMD, size: Int) -> type_of(position):
        """Moves a position outside the axis to the one that stands for it. With zeros, there is none."""
        if self.padding == ZEROS:
            return position
        var p = position
        var last = Scalar[p.dtype](size - 1)
        if self.padding == REFLECTION and size > 1:
            var margin = Scalar[p.dtype](0.0 if self.align_corners else 0.5)
            var period = 2 * (last + 2 * margin)
            p = abs(p + margin)
            p -= floor(p / period) * period
            p = min(p, period - p) - margin
        return min(max(p, 0), last)


@always_inline
def tap_weight[taps: Int, tap: Int](fraction: SIMD) -> type_of(fraction):
    """The weight of one of the 1 (nearest), 2 (linear) or 4 (cubic) pixels around a position."""
    comptime if taps == 1:
        return 1
    elif taps == 2:
        return fraction if tap == 1 else 1 - fraction
    else:
        var d = abs(fraction - Scalar[fraction.dtype](tap - 1))
        comptime if tap == 1 or tap == 2:
            return (1.25 * d - 2.25) * d * d + 1
        else:
            return (((d - 5) * d + 8) * d - 4) * -0.75


@always_inline
def sample[
    taps: Int, width: Int
](
    y: OutputTensor,
    x: InputTensor[dtype=y.dtype, ...],
    grid: InputTensor[dtype=y.dtype, ...],
    edges: Edges,
    n: Int,
    pixel: Int,
):
    """Writes every channel of `width` output pixels."""
    comptime axes = x.rank - 2
    comptime corners = taps**axes
    var pixels = y.dim_size(2)
    var places = grid.unsafe_ptr().unsafe_offset((n * pixels + pixel) * axes)

    # Each corner of the neighbourhood has a weight, and an offset into a channel that is negative outside it.
    var weights = Array[SIMD[y.dtype, width], corners](fill=1)
    var offsets = Array[SIMD[DType.int32, width], corners](fill=0)
    var plane = 1
    comptime for axis in range(axes):
        var size = x.dim_size(x.rank - 1 - axis)
        var position = edges.to_pixels(
            places.unsafe_offset(axis).unsafe_strided_load[width=width](axes), size
        )
        comptime if taps < 4:
            position = edges.padded(position, size)
        var base = round(position) if taps == 1 else floor(position)
        comptime for tap in range(taps):
            var at = base + Scalar[y.dtype](tap - (taps - 1) // 2)
            comptime if taps == 4:
                at = edges.padded(at, size)
            var inside = at.ge(0) & at.lt(Scalar[y.dtype](size))
            var offset = inside.select(at, 0).cast[DType.int32]() * Int32(plane)
            var weight = tap_weight[taps, tap](position - base)
            comptime for corner in range(corners):
                comptime if corner // taps**axis % taps == tap:
                    weights[corner] *= weight
                    offsets[corner] = inside.select(offsets[corner] + offset, Int32.MIN)
        plane *= size

    var channels = x.dim_size(1)
    for channel in range(n * channels, (n + 1) * channels):
        var source = x.unsafe_ptr().unsafe_offset(channel * plane)
        var total = SIMD[y.dtype, width](0)
        comptime for corner in range(corners):
            total += weights[corner] * source.unsafe_gather(offsets[corner], offsets[corner].ge(0))
        y.unsafe_ptr().unsafe_store(channel * pixels + pixel, total)


@always_inline
def sample_cubic_inside(
    y: OutputTensor,
    x: InputTensor[dtype=y.dtype, ...],
    grid: InputTensor[dtype=y.dtype, ...],
    edges: Edges,
    n: Int,
    pixel: Int,
) -> Bool:
    """Away from an image's edges, a row's four taps are one load and not four gathers. False if near one."""
    var pixels = y.dim_size(2)
    var height = x.dim_size(2)
    var width = x.dim_size(3)
    var places = grid.unsafe_ptr().unsafe_offset((n * pixels + pixel) * 2)
    var u = edges.to_pixels(places.unsafe_strided_load[width=LANES](2), width)
    var v = edges.to_pixels(places.unsafe_offset(1).unsafe_strided_load[width=LANES](2), height)
    var inside = u.ge(1) & u.lt(Scalar[y.dtype](width - 2)) & v.ge(1) & v.lt(Scalar[y.dtype](height - 2))
    if not inside.reduce_and():
        return False
    var corners = (floor(v).cast[DType.int32]() - 1) * Int32(width) + floor(u).cast[DType.int32]() - 1
    var across = Array[SIMD[y.dtype, LANES], 4](fill=0)
    var down = Array[SIMD[y.dtype, LANES], 4](fill=0)
    comptime for tap in range(4):
        across[tap] = tap_weight[4, tap](u - floor(u))
        down[tap] = tap_weight[4, tap](v - floor(v))
    var channels = x.dim_size(1)
    comptime for lane in range(LANES):
        var shares = SIMD[y.dtype, 4](across[0][lane], across[1][lane], across[2][lane], across[3][lane])
        for channel in range(n * channels, (n + 1) * channels):
            var source = x.unsafe_ptr().unsafe_offset(channel * height * width + Int(corners[lane]))
            var total = SIMD[y.dtype, 4](0)
            comptime for tap in range(4):
                total += source.unsafe_load[width=4](tap * width) * down[tap][lane]
            y.unsafe_ptr().unsafe_store(channel * pixels + pixel + lane, (total * shares).reduce_add())
    return True


@always_inline
def sample_linear_inside(
    y: OutputTensor,
    x: InputTensor[dtype=y.dtype, ...],
    grid: InputTensor[dtype=y.dtype, ...],
    edges: Edges,
    n: Int,
    pixel: Int,
) -> Bool:
    """As `sample_cubic_inside`, with two taps."""
    var pixels = y.dim_size(2)
    var height = x.dim_size(2)
    var width = x.dim_size(3)
    var across, down = grid.unsafe_ptr().unsafe_load[width=2 * LANES]((n * pixels + pixel) * 2).deinterleave()
    var u = edges.to_pixels(rebind[SIMD[y.dtype, LANES]](across), width)
    var v = edges.to_pixels(rebind[SIMD[y.dtype, LANES]](down), height)
    var inside = u.ge(0) & u.lt(Scalar[y.dtype](width - 1)) & v.ge(0) & v.lt(Scalar[y.dtype](height - 1))
    if not inside.reduce_and():
        return False
    var corners = floor(v).cast[DType.int32]() * Int32(width) + floor(u).cast[DType.int32]()
    u -= floor(u)
    v -= floor(v)
    var channels = x.dim_size(1)
    for channel in range(n * channels, (n + 1) * channels):
        var total = SIMD[y.dtype, LANES](0)
        comptime for tap in range(2):
            var line = x.unsafe_ptr().unsafe_offset((channel * height + tap) * width)
            var pairs = SIMD[y.dtype, 2 * LANES](0)
            comptime for lane in range(LANES):
                pairs = pairs.insert[offset=2 * lane](line.unsafe_load[width=2](Int(corners[lane])))
            var left, right = pairs.deinterleave()
            total += (rebind[type_of(u)](left) * (1 - u) + rebind[type_of(u)](right) * u) * tap_weight[
                2, tap
            ](v)
        y.unsafe_ptr().unsafe_store(channel * pixels + pixel, total)
    return True


@extensibility.register("porttui_grid_sample")
struct GridSample:
    """`y` is [N, C, pixels], `x` [N, C, *size] and `grid` [N, pixels, axes], last axis first.

    `settings` holds the padding and align_corners, and stays on the host.
    """

    @staticmethod
    def execute[
        taps: Int, target: StaticString
    ](
        y: OutputTensor[rank=3, ...],
        x: InputTensor[dtype=y.dtype, ...],
        grid: InputTensor[dtype=y.dtype, rank=3, ...],
        settings: InputTensor[dtype=DType.int64, rank=1, ...],
        ctx: DeviceContext,
    ) raises:
        var edges = Edges(Int(settings[0]), settings[1] != 0)
        var pixels = y.dim_size(2)

        comptime if target == "cpu":
            var blocks = ceildiv(pixels, PIXELS_PER_TASK)

            def sample_block(task: Int) {var}:
                var start = task % blocks * PIXELS_PER_TASK
                var stop = min(start + PIXELS_PER_TASK, pixels)
                var whole = stop - (stop - start) % LANES
                for pixel in range(start, whole, LANES):
                    comptime if taps == 4 and x.rank == 4:
                        if sample_cubic_inside(y, x, grid, edges, task // blocks, pixel):
                            continue
                    elif taps == 2 and x.rank == 4:
                        if sample_linear_inside(y, x, grid, edges, task // blocks, pixel):
                            continue
                    sample[taps, LANES](y, x, grid, edges, task // blocks, pixel)
                for pixel in range(whole, stop):
                    sample[taps, 1](y, x, grid, edges, task // blocks, pixel)

            parallelize(sample_block, y.dim_size(0) * blocks)
        else:

            def sample_pixel[width: Int, alignment: Int = 1](at: Coord) {var y, var x, var grid, var edges}:
                sample[taps, 1](y, x, grid, edges, Int(at[0].value()), Int(at[1].value()))

            elementwise[1, target=target](sample_pixel, Coord(y.dim_size(0), pixels), ctx)
