"""The DFT along one axis: complex or real, whole or one-sided, of any length."""

import extensibility
from extensibility import InputTensor, OutputTensor
from max.algorithm import elementwise
from max.gpu.host import DeviceContext
from std.bit import log2_floor
from std.math import ceildiv, iota
from std.sys import simd_width_of
from std.utils.coord import Coord

from .stockham import Data, Roots, Signals, transform, unfold, untracked
from .tasks import share_rows


@always_inline
def starts_of(signal: SIMD[DType.int64, _], samples: Int, inner: Int, parts: Int) -> type_of(signal):
    """Where signals begin in an [outer, samples, inner, parts] tensor."""
    return (signal // Int64(inner) * Int64(samples * inner) + signal % Int64(inner)) * Int64(parts)


@always_inline
def turn_over[dtype: DType, width: Int](mut square: Array[SIMD[dtype, width], width]):
    """Transposes it."""
    comptime for _ in range(log2_floor(Int(width))):
        var before = square.copy()
        comptime for row in range(width // 2):
            var mixed = before[row].interleave(before[row + width // 2])
            square[2 * row] = mixed.slice[width]()
            square[2 * row + 1] = mixed.slice[width, offset=width]()


@always_inline
def collect_complex_rows[
    dtype: DType, width: Int
](
    signals: Signals[dtype, width],
    target: Data[dtype],
    starts: SIMD[DType.int64, width],
    numbers: Int,
    scale: Scalar[dtype],
):
    """The reverse of `spread_real_rows`, for real and imaginary parts in turn."""
    for i in range(0, numbers, width):
        var square = Array[SIMD[dtype, width], width](fill=0)
        comptime for row in range(width):
            square[row] = signals.data.unsafe_load[width=width]((i + row) * width) * scale
        turn_over(square)
        comptime for lane in range(width):
            target.unsafe_store(Int(starts[lane]) + i, square[lane])


@always_inline
def spread_real_rows[
    dtype: DType, width: Int
](
    signals: Signals[dtype, width],
    source: Data[dtype],
    starts: SIMD[DType.int64, width],
    count: Int,
    is_folded: Bool,
):
    """Adjacent real samples, a square at a time: shuffling whole vectors is far quicker than gathering."""
    for i in range(0, count, width):
        var square = Array[SIMD[dtype, width], width](fill=0)
        comptime for lane in range(width):
            square[lane] = source.unsafe_load[width=width](Int(starts[lane]) + i)
        turn_over(square)
        comptime for row in range(width):
            signals.put_real(i + row, square[row], is_folded)


@always_inline
def transform_signals[
    width: Int
](
    y: OutputTensor,
    x: InputTensor[dtype=y.dtype, ...],
    roots: Data[y.dtype],
    n: Int,
    first: Int,
    scratch: Data[y.dtype],
):
    """Does `width` signals from `first` on, in `4 * n * width` elements of scratch."""
    var inner = x.dim_size(2)
    # Lanes past the last signal repeat it.
    var lanes = min(iota[DType.int64, width](Int64(first)), Int64(x.dim_size(0) * inner - 1))
    var are_neighbours = first % inner + width <= inner
    var is_real_output = y.dim_size(3) == 1

    var signals = Signals[y.dtype, width](scratch)
    var parts = x.dim_size(3)
    var starts = starts_of(lanes, x.dim_size(1), inner, parts)
    var given = min(x.dim_size(1), n // 2 + 1 if is_real_output else n)
    # A real signal of even length is a complex one of half the length.
    var is_folded = parts == 1 and n % 2 == 0 and not is_real_output
    var squared = given - given % width if parts == 1 and inner == 1 else 0
    spread_real_rows(signals, untracked(x.unsafe_ptr()), starts, squared, is_folded)
    for i in range(squared, given):
        var source = x.unsafe_ptr().unsafe_offset(i * inner * parts)
        if parts == 1:
            signals.put_real(i, source.unsafe_gather(starts), is_folded)
            continue
        var pairs = SIMD[y.dtype, 2 * width](0)
        if are_neighbours:
            pairs = source.unsafe_load[width=2 * width](Int(starts[0]))
        else:
            comptime for lane in range(width):
                pairs = pairs.insert[offset=2 * lane](source.unsafe_load[width=2](Int(starts[lane])))
        var re, im = pairs.deinterleave()
        signals.put(i, {rebind[SIMD[y.dtype, width]](re), rebind[SIMD[y.dtype, width]](im)})
    for i in range(given, n):
        if is_real_output and n - i < given:  # The spectrum of a real signal mirrors its first half.
            signals.put(i, {signals.get(n - i).re, -signals.get(n - i).im})
        else:
            signals.put_real(i, 0, is_folded)

    var length = n // 2 if is_folded else n
    var spare = Signals[y.dtype, width](scratch.unsafe_offset(2 * n * width))
    var result = transform(signals, spare, Roots(roots, 4 if is_folded else 2), length)
    if is_folded:
        var half = result
        result = spare if half.data == signals.data else signals
        unfold(half, result, Roots(roots, 2), n, y.dim_size(1))

    var scale = roots.unsafe_load(2 * n)
    parts = y.dim_size(3)
    starts = starts_of(lanes, y.dim_size(1), inner, parts)
    squared = y.dim_size(1) - y.dim_size(1) % width if parts == 2 and inner == 1 else 0
    collect_complex_rows(result, untracked(y.unsafe_ptr()), starts, 2 * squared, scale)
    for i in range(squared, y.dim_size(1)):
        var target = y.unsafe_ptr().unsafe_offset(i * inner * parts)
        var value = result.get(i)
        if is_real_output:
            target.unsafe_scatter(starts, value.re * scale)
            continue
        var pairs = value.re.interleave(value.im) * scale
        if are_neighbours:
            target.unsafe_store(Int(starts[0]), pairs)
        else:
            comptime for lane in range(width):
                target.unsafe_store(Int(starts[lane]), pairs.slice[2, offset=2 * lane]())


@extensibility.register("porttui_dft")
struct DFT:
    """`x` and `y` are [outer, samples, inner, 1 if real or 2 if complex]. `x` is cut or padded to the length n,
    and a real `y` means that `x` is half a spectrum. `roots` [n + 1, 2] holds the n roots of unity, turning
    the way that the transform goes, and then the factor that scales the result.
    """

    @staticmethod
    def execute[
        target: StaticString
    ](
        y: OutputTensor[rank=4, ...],
        x: InputTensor[dtype=y.dtype, rank=4, ...],
        roots: InputTensor[dtype=y.dtype, rank=2, ...],
        ctx: DeviceContext,
    ) raises:
        var n = roots.dim_size(0) - 1
        var count = x.dim_size(0) * x.dim_size(2)
        var table = untracked(roots.unsafe_ptr())

        comptime if target == "cpu":
            comptime width = simd_width_of[y.dtype]()

            def transform_share(first: Int, stop: Int) {var}:
                var scratch = List[Scalar[y.dtype]](unsafe_uninit_length=4 * n * width)
                for batch in range(first, stop):
                    transform_signals[width](y, x, table, n, batch * width, untracked(scratch.unsafe_ptr()))
                _ = scratch^

            share_rows(transform_share, ceildiv(count, width), 4 * count * n)
        else:
            var buffer = ctx.enqueue_create_buffer[y.dtype](4 * n * count)
            var scratch = untracked(buffer.unsafe_ptr())

            def transform_one[
                width: Int, alignment: Int = 1
            ](at: Coord) {var y, var x, var table, var n, var scratch}:
                var signal = Int(at[0].value())
                transform_signals[1](y, x, table, n, signal, scratch.unsafe_offset(4 * n * signal))

            elementwise[1, target=target](transform_one, Coord(count), ctx)
            _ = buffer^
