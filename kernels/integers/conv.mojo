"""Convolution of 8-bit integers, summed exactly in int32.

Windows are widened to int16 and multiplied in pairs. x86's instruction for bytes would save the widening,
but saturates with weights of more than 7 bits.
"""

import extensibility
from extensibility import InputTensor, OutputTensor
from std.math import align_up, ceildiv
from std.memory import bitcast
from std.sys import CompilationTarget, llvm_intrinsic
from std.sys.intrinsics import prefetch

from .geometry import Geometry, workers_for
from .rounding import to_codes
from .site import Site
from .tasks import TASKS_PER_WORKER, share
from .tile import Data, PANEL, ROWS, Scratch, load_first, store_first, untracked

comptime HALF = PANEL // 2
comptime Pairs = SIMD[DType.int16, PANEL]
comptime Sums = SIMD[DType.int32, HALF]
# A block of widened windows stays in the second-level cache while the panels stream past it.
comptime BLOCK_ELEMENTS = 96 * 1024
comptime FEWEST_ROWS = 9 * ROWS
comptime MOST_ROWS = 24 * ROWS


@always_inline
def dot_pairs(a: Pairs, b: Pairs) -> Sums:
    comptime if CompilationTarget.has_avx2():
        return llvm_intrinsic["llvm.x86.avx2.pmadd.wd", Sums, has_side_effect=False](a, b)
    else:
        var products = (a.cast[DType.int32]() * b.cast[DType.int32]()).deinterleave()
        return rebind[Sums](products[0] + products[1])


@always_inline
def widen_run[dtype: DType](target: Data[DType.int16], source: Data[dtype], count: Int, zero: Int16):
    if count < PANEL:
        for i in range(count):
            target.unsafe_store(i, source.unsafe_load(i).cast[DType.int16]() - zero)
        return
    var i = 0
    while i < count - PANEL:
        target.unsafe_store(i, source.unsafe_load[width=PANEL](i).cast[DType.int16]() - zero)
        i += PANEL
    i = count - PANEL
    target.unsafe_store(i, source.unsafe_load[width=PANEL](i).cast[DType.int16]() - zero)


@always_inline
def clear_run(target: Data[DType.int16], count: Int):
    """May clear up to a panel more, which the next run overwrites."""
    for i in range(0, count, PANEL):
        target.unsafe_store(i, Pairs(0))


@no_inline
def widen_windows[
    dtype: DType
](block: Data[DType.int16], stride: Int, x: Data[dtype], zero: Int16, geometry: Geometry, first: Int, count: Int):
    """One row of `block` for each of `count` output pixels: its window, less `zero`."""
    var g = geometry
    var run = g.pixels.taps * g.channels
    var taps_adjoin = g.pixels.dilation == 1 and g.x_pixel == g.channels
    var row = 0
    while row < count:
        var volume, line = divmod((first + row) // g.pixels.outputs, g.lines.outputs)
        var sample, plane = divmod(volume, g.planes.outputs)
        var pixel = (first + row) % g.pixels.outputs
        for at in range(pixel, min(g.pixels.outputs, pixel + count - row)):
            var target = block.unsafe_offset(row * stride)
            var left = g.pixels.source(at, 0)
            var is_one_run = taps_adjoin and left >= 0 and left + g.pixels.taps <= g.pixels.size
            for plane_tap in range(g.planes.taps):
                var d = g.planes.source(plane, plane_tap)
                for line_tap in range(g.lines.taps):
                    var h = g.lines.source(line, line_tap)
                    var start = ((sample * g.planes.size + d) * g.lines.size + h) * g.pixels.size
                    var is_inside = g.planes.holds(d) and g.lines.holds(h)
                    if is_inside and is_one_run:
                        widen_run(target, x.unsafe_offset((start + left) * g.x_pixel), run, zero)
                    else:
                        clear_run(target, run)
                        for tap in range(g.pixels.taps if is_inside else 0):
                            var w = g.pixels.source(at, tap)
                            if g.pixels.holds(w):
                                var source = x.unsafe_offset((start + w) * g.x_pixel)
                                widen_run(target.unsafe_offset(tap * g.channels), source, g.channels, zero)
                    target = target.unsafe_offset(run)
            target.unsafe_store(0, Int16(0))  # An odd depth is paired with this.
            row += 1


def sum_of(row: Data[DType.int16], depth: Int) -> Int32:
    var totals = Sums(0)
    for k in range(0, depth, PANEL):
        totals += dot_pairs(load_first(row.unsafe_offset(k), depth - k), Pairs(1))
    return totals.reduce_add()


@fieldwise_init
struct Panel[dtype: DType](ImplicitlyCopyable):
    """PANEL filters, and where their results go."""

    var weights: Data[DType.int8]
    var bias: Data[DType.int32]
    var weight_zeros: Data[DType.int32]
    var factors: Data[DType.float32]
    var y: Data[Self.dtype]
    var y_stride: Int
    var y_zero: Int32
    var columns: Int

    @always_inline
    def multiply_tile[
        rows: Int
    ](self, block: Data[DType.int16], depth: Int, sums: Data[DType.int32], has_zeros: Bool, row: Int):
        var totals = Array[Sums, 2 * rows](fill=0)
        var left = block.unsafe_offset(row * depth)
        var right = self.weights
        var end = Int(right) + depth * PANEL
        while Int(right) < end:
            var first = right.unsafe_load[width=PANEL](0).cast[DType.int16]()
            var second = right.unsafe_load[width=PANEL](PANEL).cast[DType.int16]()
            comptime for r in range(rows):
                var pair = bitcast[DType.int32, 1](left.unsafe_load[width=2](r * depth))
                var pairs = bitcast[DType.int16, PANEL](Sums(pair))
                totals[2 * r] += dot_pairs(pairs, first)
                totals[2 * r + 1] += dot_pairs(pairs, second)
            left = left.unsafe_offset(2)
            right = right.unsafe_offset(2 * PANEL)
        var results = Array[SIMD[DType.int32, PANEL], rows](fill=0)
        comptime for r in range(rows):
            results[r] = rebind[SIMD[DType.int32, PANEL]](totals[2 * r].join(totals[2 * r + 1]))
        for r in range(rows):
            var total = results[r] + self.bias.unsafe_load[width=PANEL](0)
            if has_zeros:
                total -= self.weight_zeros.unsafe_load[width=PANEL](0) * sums.unsafe_load(row + r)
            var target = self.y.unsafe_offset((row + r) * self.y_stride)
            comptime if Self.dtype == DType.int32:
                store_first(target, total.cast[Self.dtype](), self.columns)
            else:
                var steps = total.cast[DType.float32]() * self.factors.unsafe_load[width=PANEL](0)
                store_first(target, to_codes[Self.dtype](steps, self.y_zero), self.columns)

    @no_inline
    def multiply(self, block: Data[DType.int16], rows: Int, depth: Int, sums: Data[DType.int32], has_zeros: Bool):
        var panel = self
        var row = 0
        # The next panel is fetched from memory a little with each tile.
        var upcoming = panel.weights.unsafe_offset(depth * PANEL)
        var lines = ceildiv(depth * PANEL, 64 * ceildiv(rows, ROWS))
        while row < rows:
            for _ in range(min(lines, 32)):
                prefetch(upcoming)
                upcoming = upcoming.unsafe_offset(64)
            if rows - row >= ROWS:
                panel.multiply_tile[ROWS](block, depth, sums, has_zeros, row)
                row += ROWS
            elif rows - row >= 2:
                panel.multiply_tile[2](block, depth, sums, has_zeros, row)
                row += 2
            else:
                panel.multiply_tile[1](block, depth, sums, has_zeros, row)
                row += 1


@no_inline
def convolve[given: DType, dtype: DType](x: Data[given], x_zero: Int16, g: Geometry, whole: Panel[dtype]):
    """`whole` is the first panel."""
    var rows = g.outputs()
    var depth = align_up(g.taps() * g.channels, 2)
    var panels = ceildiv(g.filters, PANEL)
    var has_zeros = False
    for i in range(g.groups * panels):
        has_zeros |= whole.weight_zeros.unsafe_load[width=PANEL](i * PANEL).reduce_or() != 0
    var workers = workers_for(g.groups * rows * depth * panels * PANEL // 2)
    var tiles = ceildiv(rows, ROWS)
    var blocks = ceildiv(rows, min(max(BLOCK_ELEMENTS // depth, FEWEST_ROWS), MOST_ROWS))
    var shares = 1
    # With few rows the cores divide the filters, so that each reads only its share of them.
    if g.groups < workers and panels >= 2 * workers and rows < workers * FEWEST_ROWS:
        shares = workers
    elif g.groups % workers != 0:
        blocks = min(align_up(max(blocks, min(workers * TASKS_PER_WORKER, rows // FEWEST_ROWS)), workers), tiles)
    var tasks = g.groups * shares * blocks
    workers = min(workers, tasks)
    var tallest = ceildiv(tiles, blocks) * ROWS
    var windows = Scratch[DType.int16](tallest * depth + PANEL, workers)
    var row_sums = Scratch[DType.int32](tallest, workers)

    def work(task: Int, worker: Int) {imm}:
        var group, part = divmod(task // blocks, shares)
        var row = tiles * (task % blocks) // blocks * ROWS
        var height = min(tiles * (task % blocks + 1) // blocks * ROWS, rows) - row
        var block = windows.of(worker)
        var sums = row_sums.of(worker)
        widen_windows(block, depth, x.unsafe_offset(group * g.x_group), x_zero, g, row, height)
        for r in range(height if has_zeros else 0):
            sums.unsafe_store(r, sum_of(block.unsafe_offset(r * depth), depth))
        for index in range(panels * part // shares, panels * (part + 1) // shares):
            var column = (group * panels + index) * PANEL
            var panel = Panel(
                whole.weights.unsafe_offset(column * depth),
                whole.bias.unsafe_offset(column),
                whole.weight_zeros.unsafe_offset(column),
                whole.factors.unsafe_offset(column),
                whole.y.unsafe_offset(group * g.y_group + row * g.y_pixel + index * PANEL),
                g.y_pixel,
                whole.y_zero,
                g.filters - index * PANEL,
            )
            panel.multiply(block, height, depth, sums, has_zeros)

    share(work, tasks, workers)
    _ = windows^
    _ = row_sums^


@extensibility.register("porttui_integer_conv")
struct IntegerConv:
    @staticmethod
    def execute[
        target: StaticString
    ](
        y: OutputTensor[rank=1, ...],
        x: InputTensor[rank=1, ...],
        x_zero: InputTensor[dtype=x.dtype, rank=1, ...],
        weights: InputTensor[dtype=DType.int8, rank=1, ...],
        columns: InputTensor[dtype=DType.int32, rank=1, ...],
        factors: InputTensor[dtype=DType.float32, rank=1, ...],
        y_zero: InputTensor[dtype=y.dtype, rank=1, ...],
        geometry: InputTensor[dtype=DType.int64, rank=1, ...],
    ):
        """`weights` is [groups, panels, depth / 2, PANEL, 2]. `columns` holds biases, then the weights' zeros."""
        comptime assert target == "cpu", "porttui_integer_conv runs on the CPU only"
        var g = Geometry(geometry)
        var bias = untracked(columns.unsafe_ptr())
        var first = Panel(
            untracked(weights.unsafe_ptr()),
            bias,
            bias.unsafe_offset(factors.dim_size(0)),
            untracked(factors.unsafe_ptr()),
            untracked(y.unsafe_ptr()),
            g.y_pixel,
            y_zero[0].cast[DType.int32](),
            g.filters,
        )
        with Site(geometry[29]):
            convolve(untracked(x.unsafe_ptr()), x_zero[0].cast[DType.int16](), g, first)
