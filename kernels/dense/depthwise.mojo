"""Convolution with one filter per channel, vectorised across the channels."""

import extensibility
from extensibility import InputTensor, OutputTensor
from max.algorithm import parallelize
from std.math import align_up

from .geometry import Geometry, workers_for
from .product import Finish
from .site import Site
from .tile import Data, Lanes, PANEL, load_first, untracked

# Neighbouring outputs share each load of a weight.
comptime RUN = 4


@always_inline
def convolve_run[
    dtype: DType, //, run: Int
](
    x: Data[dtype],
    weights: Data[dtype],
    g: Geometry,
    finish: Finish[dtype],
    line: Int,
    pixel: Int,
    channel: Int,
):
    """`run` outputs of one line. A run longer than one lies wholly inside the input, with a whole panel."""
    var totals = Array[Lanes[dtype], run](fill=0)
    var padded = align_up(g.groups, PANEL)
    var step = g.pixels.stride * g.groups
    for line_tap in range(g.lines.taps):
        var h = g.lines.source(line, line_tap)
        if not g.lines.holds(h):
            continue
        for tap in range(g.pixels.taps):
            var w = g.pixels.source(pixel, tap)
            var weight = weights.unsafe_load[width=PANEL]((line_tap * g.pixels.taps + tap) * padded + channel)
            var source = x.unsafe_offset((h * g.pixels.size + w) * g.groups + channel)
            comptime if run > 1:
                comptime for i in range(run):
                    totals[i] = weight.fma(source.unsafe_load[width=PANEL](i * step), totals[i])
            else:
                if g.pixels.holds(w):
                    totals[0] = weight.fma(load_first(source, g.groups - channel), totals[0])
    comptime for i in range(run):
        finish.write(totals[i], line * g.pixels.outputs + pixel + i, channel, g.groups - channel)


@no_inline
def convolve_channels[dtype: DType](x: Data[dtype], weights: Data[dtype], g: Geometry, finish: Finish[dtype]):
    var lines = g.samples * g.lines.outputs
    var workers = min(workers_for(4 * g.outputs() * g.taps() * g.groups), lines)

    def work(worker: Int) {var}:
        var shape = g
        var whole = shape.groups - shape.groups % PANEL
        for task in range(lines * worker // workers, lines * (worker + 1) // workers):
            var sample = task // shape.lines.outputs
            var line = task % shape.lines.outputs
            var image = x.unsafe_offset(sample * shape.lines.size * shape.pixels.size * shape.groups)
            var result = finish.moved(sample * shape.lines.outputs * shape.pixels.outputs * shape.groups, 0)
            var pixel = 0
            while pixel < shape.pixels.outputs:
                var last = pixel + RUN - 1
                var is_inside = (
                    last < shape.pixels.outputs
                    and shape.pixels.source(pixel, 0) >= 0
                    and shape.pixels.source(last, shape.pixels.taps - 1) < shape.pixels.size
                )
                var count = RUN if is_inside else 1
                var done = whole if is_inside else 0
                for channel in range(0, done, PANEL):
                    convolve_run[RUN](image, weights, shape, result, line, pixel, channel)
                for i in range(count):
                    for channel in range(done, shape.groups, PANEL):
                        convolve_run[1](image, weights, shape, result, line, pixel + i, channel)
                pixel += count
            result.activate(line * shape.pixels.outputs, shape.pixels.outputs, 0, shape.groups)

    parallelize(work, workers)


@extensibility.register("porttui_depthwise")
struct Depthwise:
    @staticmethod
    def execute[
        target: StaticString
    ](
        y: OutputTensor[rank=1, ...],
        x: InputTensor[dtype=y.dtype, rank=1, ...],
        weights: InputTensor[dtype=y.dtype, rank=1, ...],
        columns: InputTensor[dtype=y.dtype, rank=1, ...],
        residual: InputTensor[dtype=y.dtype, rank=1, ...],
        geometry: InputTensor[dtype=DType.int64, rank=1, ...],
    ):
        """One or two axes. `weights` is [taps, channels padded to whole panels]."""
        comptime assert target == "cpu", "porttui_depthwise runs on the CPU only"
        var g = Geometry(geometry)
        with Site(geometry[29]):
            convolve_channels(
                untracked(x.unsafe_ptr()), untracked(weights.unsafe_ptr()), g, g.finish(y, columns, residual)
            )
