"""The sizes of the register tile that every product here is made of, and access to its operands."""

from std.sys import simd_width_of

# The right-hand matrix is stored in panels [depth, PANEL], whatever the machine.
comptime PANEL = 16
comptime ROWS = 6
# Six rows of one panel fill AVX2's or NEON's registers; AVX-512 holds four panels.
comptime PANELS_AT_ONCE = 4 if simd_width_of[DType.float32]() >= 16 else 1

comptime Data[dtype: DType] = Pointer[Scalar[dtype], MutUntrackedOrigin]
comptime Lanes[dtype: DType] = SIMD[dtype, PANEL]


@always_inline
def untracked[dtype: DType](pointer: Pointer[Scalar[dtype], ...]) -> Data[dtype]:
    return Data[dtype](unsafe_from_address=Int(pointer))


@always_inline
def load_first[dtype: DType](source: Data[dtype], count: Int) -> Lanes[dtype]:
    """Up to PANEL elements, reading no further than `count`."""
    if count >= PANEL:
        return source.unsafe_load[width=PANEL](0)
    return load_few(source, count)


@no_inline
def load_few[dtype: DType](source: Data[dtype], count: Int) -> Lanes[dtype]:
    var values = Lanes[dtype](0)
    for i in range(count):
        values[i] = source.unsafe_load(i)
    return values


@always_inline
def store_first[dtype: DType](target: Data[dtype], values: Lanes[dtype], count: Int):
    if count >= PANEL:
        target.unsafe_store(0, values)
    else:
        store_few(target, values, count)


@no_inline
def store_few[dtype: DType](target: Data[dtype], values: Lanes[dtype], count: Int):
    for i in range(count):
        target.unsafe_store(i, values[i])


@fieldwise_init
struct Matrix[dtype: DType](ImplicitlyCopyable):
    var data: Data[Self.dtype]
    var stride: Int

    @always_inline
    def at(self, row: Int, column: Int) -> Data[Self.dtype]:
        return self.data.unsafe_offset(row * self.stride + column)

    @always_inline
    def moved(self, row: Int, column: Int) -> Self:
        return Self(self.at(row, column), self.stride)
