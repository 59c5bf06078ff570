"""A block of rows times packed panels, with what follows the product applied while it is in cache."""

from std.math import ceildiv, erf, exp, tanh
from std.memory import stack_allocation

from .tile import Data, Lanes, Matrix, PANEL, PANELS_AT_ONCE, ROWS, load_first, multiply_tile, store_first

# Activation codes, in the order of ACTIVATIONS in dense.py. Zero is none.
comptime CLIP = 1
comptime LEAKY = 2
comptime GELU = 3
comptime GELU_TANH = 4
comptime SILU = 5


@always_inline
def smooth_activation(x: Lanes[DType.float32], code: Int) -> Lanes[DType.float32]:
    if code == GELU:
        return 0.5 * x * (1 + erf(x * 0.7071067811865476))
    if code == GELU_TANH:
        return 0.5 * x * (1 + tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)))
    return x / (1 + exp(-x))


@no_inline
def activate_in_place[dtype: DType](target: Data[dtype], count: Int, code: Int):
    """Only float32 products are given these activations."""
    var x = load_first(target, count).cast[DType.float32]()
    store_first(target, smooth_activation(x, code).cast[dtype](), count)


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
        if self.activation >= GELU:
            activate_in_place(self.y.data.unsafe_offset(offset), count, self.activation)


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
    var column = first
    while column < stop:
        var at_once = PANELS_AT_ONCE if stop - column > (PANELS_AT_ONCE - 1) * PANEL else 1
        var right = panels.unsafe_offset(column * depth)
        var row = 0
        for tile in range(tiles):
            var height = ROWS if tile < tall_tiles else min(ROWS - 1, rows - row)
            var lines = left.moved(row, 0)
            # Each tile fetches a quarter of a panel, so weights arrive from memory before their turn.
            var upcoming = right.unsafe_offset(
                (4 * at_once + min(tile, 4 * at_once - 1)) * depth * (PANEL // 4)
            )
            if at_once > 1:
                multiply_tile[ROWS, PANELS_AT_ONCE](sums, lines, height, right, depth, upcoming)
            elif height == ROWS:
                multiply_tile[ROWS, 1](sums, lines, height, right, depth, upcoming)
            else:
                multiply_tile[ROWS - 1, 1](sums, lines, height, right, depth, upcoming)
            for p in range(at_once):
                var start = column + p * PANEL
                for r in range(height):
                    finish.write(
                        sums.unsafe_load[width=PANEL]((p * ROWS + r) * PANEL), row + r, start, stop - start
                    )
            row += height
        column += at_once * PANEL
