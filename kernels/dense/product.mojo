"""A block of rows times packed panels, with what follows the product applied while it is in cache."""

from std.math import ceildiv, exp, tanh
from std.memory import stack_allocation
from std.sys.intrinsics import prefetch

from .tile import Data, Lanes, Matrix, PANEL, PANELS_AT_ONCE, ROWS, load_first, multiply_tile, store_first

# Activation codes, in the order of ACTIVATIONS in dense.py. Zero is none.
comptime CLIP = 1
comptime LEAKY = 2
comptime GELU = 3
comptime GELU_TANH = 4
comptime SILU = 5


# Of the right matrix, this many elements stay in the second-level cache while the rows stream past them.
comptime STRIP_ELEMENTS = 32 * 1024


@always_inline
def gelu(x: Lanes[DType.float32]) -> Lanes[DType.float32]:
    """By Abramowitz and Stegun's formula 7.1.26 for erf, which is within 1.5e-7."""
    var t = 1 / abs(x).fma(0.3275911 * 0.7071067811865476, 1)
    var series = t.fma(1.061405429, -1.453152027).fma(t, 1.421413741).fma(t, -0.284496736).fma(t, 0.254829592)
    var tail = 0.5 * t * series * exp(max(-0.5 * x * x, -80))
    return x * x.lt(0).select(tail, 1 - tail)


@no_inline
def activate_in_place[dtype: DType](y: Matrix[dtype], rows: Int, columns: Int, code: Int):
    """Only float32 products are given these activations."""
    for row in range(rows):
        var column = 0
        while column < columns:
            var x = load_first(y.at(row, column), columns - column).cast[DType.float32]()
            if code == GELU:
                x = gelu(x)
            elif code == GELU_TANH:
                x = 0.5 * x * (1 + tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)))
            else:
                x /= 1 + exp(-x)
            store_first(y.at(row, column), x.cast[dtype](), columns - column)
            column += PANEL


@fieldwise_init
struct Finish[dtype: DType](ImplicitlyCopyable):
    """`y = activation(sum + bias + residual)`."""

    var y: Matrix[Self.dtype]
    # Per column, padded to whole panels: the bias, and the two numbers that the activation takes.
    var bias: Data[Self.dtype]
    var low: Data[Self.dtype]
    var high: Data[Self.dtype]
    # Laid out as `y` is.
    var residual: Data[Self.dtype]
    var has_bias: Bool
    var has_residual: Bool
    var activation: Int

    @staticmethod
    def plain(y: Matrix[Self.dtype]) -> Self:
        return Self(y, y.data, y.data, y.data, y.data, False, False, 0)

    @always_inline
    def moved(self, y_offset: Int, column_offset: Int) -> Self:
        var result = self
        result.y.data = self.y.data.unsafe_offset(y_offset)
        result.residual = self.residual.unsafe_offset(y_offset)
        result.bias = self.bias.unsafe_offset(column_offset)
        result.low = self.low.unsafe_offset(column_offset)
        result.high = self.high.unsafe_offset(column_offset)
        return result

    @always_inline
    def write(self, var value: Lanes[Self.dtype], row: Int, column: Int, count: Int):
        var offset = row * self.y.stride + column
        if self.has_bias:
            value += self.bias.unsafe_load[width=PANEL](column)
        if self.has_residual:
            value += load_first(self.residual.unsafe_offset(offset), count)
        if self.activation == CLIP:  # By comparison, which keeps NaN.
            var low = self.low.unsafe_load[width=PANEL](column)
            var high = self.high.unsafe_load[width=PANEL](column)
            value = value.lt(low).select(low, value)
            value = value.gt(high).select(high, value)
        elif self.activation == LEAKY:
            value = value.lt(0).select(value * self.low.unsafe_load[width=PANEL](column), value)
        store_first(self.y.data.unsafe_offset(offset), value, count)

    @always_inline
    def activate(self, row: Int, rows: Int, column: Int, columns: Int):
        """Follows `write`, for the activations that are too long to inline there."""
        if self.activation >= GELU:
            activate_in_place(self.y.moved(row, column), rows, columns, self.activation)


@no_inline
def multiply[
    dtype: DType
](
    left: Matrix[dtype],
    rows: Int,
    depth: Int,
    panels: Data[dtype],
    first: Int,
    stop: Int,
    finish_to: Finish[dtype],
):
    """Columns `first` (a multiple of PANEL) to `stop` of `left @ panels`."""
    var finish = finish_to
    var sums = stack_allocation[PANELS_AT_ONCE * ROWS * PANEL, dtype, alignment=64]()
    var tiles = ceildiv(rows, ROWS)
    # Tiles of five rows take up the slack, so that no row is computed twice.
    var tall_tiles = rows - tiles * (ROWS - 1)
    var widest = PANELS_AT_ONCE * PANEL
    var strip = max(STRIP_ELEMENTS // (depth * widest), 1) * widest
    var strip_start = first
    while strip_start < stop:
        var strip_stop = min(strip_start + strip, stop)
        # Each tile fetches a quarter of a panel, so the next strip arrives from memory before its turn.
        var upcoming = ceildiv(strip_stop, PANEL) * PANEL * depth
        var last_upcoming = upcoming + (strip_stop - strip_start - PANEL // 4) * depth
        var row = 0
        for tile in range(tiles):
            var height = ROWS if tile < tall_tiles else min(ROWS - 1, rows - row)
            var lines = left.moved(row, 0)
            var column = strip_start
            while column < strip_stop:
                var at_once = PANELS_AT_ONCE if strip_stop - column > widest - PANEL else 1
                var right = panels.unsafe_offset(column * depth)
                var ahead = panels.unsafe_offset(min(upcoming, last_upcoming))
                upcoming += depth * (PANEL // 4)
                for r in range(height):
                    prefetch(finish.y.at(row + r, column))
                    if finish.has_residual:
                        prefetch(finish.residual.unsafe_offset((row + r) * finish.y.stride + column))
                if at_once > 1:
                    multiply_tile[ROWS, PANELS_AT_ONCE](sums, lines, height, right, depth, ahead)
                elif height == ROWS:
                    multiply_tile[ROWS, 1](sums, lines, height, right, depth, ahead)
                else:
                    multiply_tile[ROWS - 1, 1](sums, lines, height, right, depth, ahead)
                for p in range(at_once):
                    for r in range(height):
                        var total = sums.unsafe_load[width=PANEL]((p * ROWS + r) * PANEL)
                        finish.write(total, row + r, column, stop - column)
                    column += PANEL
            finish.activate(row, height, strip_start, strip_stop - strip_start)
            row += height
        strip_start = strip_stop
