"""A block's share of a product, summed in registers from operands in shared memory."""

from max.gpu import WARP_SIZE, thread_idx
from max.gpu.compute.mma import mma
from max.gpu.memory import AddressSpace
from std.memory import bitcast, stack_allocation
from std.sys import is_nvidia_gpu, size_of

from .launch import Data, F32

# Operands move in runs of this many elements.
comptime RUN = 4
comptime Run[dtype: DType] = SIMD[dtype, RUN]


struct Panel[dtype: DType, rows: Int, depth: Int](ImplicitlyCopyable):
    """[rows, depth] in shared memory. Each row is padded, so that neighbouring rows start in different banks.
    """

    comptime stride = Self.depth + max(RUN, 16 // size_of[Self.dtype]())
    var data: Pointer[Scalar[Self.dtype], MutUntrackedOrigin, address_space=AddressSpace.SHARED]

    @always_inline
    def __init__(out self):
        self.data = stack_allocation[
            Self.rows * Self.stride, Scalar[Self.dtype], alignment=32, address_space=AddressSpace.SHARED
        ]()

    @always_inline
    def load[width: Int](self, row: Int32, k: Int32) -> SIMD[Self.dtype, width]:
        return self.data.unsafe_load[width=width, alignment=width * size_of[Self.dtype]()](
            Int(row * Int32(Self.stride) + k)
        )

    @always_inline
    def store[width: SIMDLength](self, row: Int32, k: Int32, values: SIMD[Self.dtype, width]):
        self.data.unsafe_store[alignment=Int(width) * size_of[Self.dtype]()](
            Int(row * Int32(Self.stride) + k), values
        )


@always_inline
def load_run[dtype: DType](source: Data[dtype], count: Int32, is_aligned: Bool) -> Run[dtype]:
    """Zeros from `count` on. If `is_aligned`, a run is whole or empty."""
    var values = Run[dtype](0)
    if is_aligned:
        if count > 0:
            values = source.unsafe_load[width=RUN, alignment=RUN * size_of[dtype]()](0)
    else:
        comptime for i in range(RUN):
            if Int32(i) < count:
                values[i] = source.unsafe_load(i)
    return values


def starts_a_run[dtype: DType](data: Data[dtype]) -> Bool:
    return Int(data) % (RUN * size_of[dtype]()) == 0


@always_inline
def to_tf32[dtype: DType, width: SIMDLength](x: SIMD[dtype, width]) -> SIMD[dtype, width]:
    """Tensor cores drop the low bits, which would bias a sum: this makes that a rounding."""
    var bits = bitcast[DType.uint32, width](x)
    return bitcast[dtype, width]((bits & 0x7FFFFFFF).lt(0x7F7FF000).select(bits + 0x1000, bits))


struct Tile[dtype: DType, total: DType, rows: Int, columns: Int, threads: Int, tensor_cores: Bool]:
    """`left @ right^T`, [rows, columns]. A thread holds every pair of its `height` rows and `width` columns.
    """

    # On tensor cores, each warp takes a band of rows, in matrix instructions of 16 rows.
    comptime band = Self.rows // (Self.threads // WARP_SIZE)
    comptime across = 8 if not Self.tensor_cores else (4 if is_nvidia_gpu() else 16)
    comptime width = Self.columns // Self.across
    comptime height = Self.rows * Self.across // Self.threads

    var sums: Array[Scalar[Self.total], Self.height * Self.width]

    @always_inline
    def __init__(out self):
        self.sums = Array[Scalar[Self.total], Self.height * Self.width](fill=0)

    @staticmethod
    @always_inline
    def row(i: Int) -> Int32:
        var thread = Int32(thread_idx.x)
        comptime if not Self.tensor_cores:
            return (thread >> 3) + Int32(i * (Self.threads // 8))
        elif is_nvidia_gpu():
            return (thread >> 5) * Int32(Self.band) + (thread >> 2 & 7) + Int32(8 * i)
        else:
            return (thread >> 6) * Int32(Self.band) + 4 * (thread >> 4 & 3) + Int32(i // 4 * 16 + i % 4)

    @staticmethod
    @always_inline
    def column(j: Int) -> Int32:
        var own = Int32(thread_idx.x) & Int32(Self.across - 1)
        comptime if Self.tensor_cores and is_nvidia_gpu():
            return 2 * own + Int32(j // 2 * 8 + j % 2)
        else:
            return own + Int32(j * Self.across)

    @always_inline
    def add[
        depth: Int
    ](mut self, left: Panel[Self.dtype, Self.rows, depth], right: Panel[Self.dtype, Self.columns, depth]):
        comptime if not Self.tensor_cores:
            self._add_exactly(left, right)
        elif is_nvidia_gpu():
            self._add_by_mma(left, right)
        else:
            self._add_by_mfma(left, right)

    @always_inline
    def _add_exactly[
        depth: Int
    ](mut self, left: Panel[Self.dtype, Self.rows, depth], right: Panel[Self.dtype, Self.columns, depth]):
        for k in range(0, depth, RUN):
            var b = Array[Run[Self.total], Self.width](fill=0)
            comptime for j in range(Self.width):
                b[j] = right.load[RUN](Self.column(j), Int32(k)).cast[Self.total]()
            comptime for i in range(Self.height):
                var a = left.load[RUN](Self.row(i), Int32(k)).cast[Self.total]()
                comptime for j in range(Self.width):
                    comptime for step in range(RUN):
                        self.sums[i * Self.width + j] = a[step].fma(b[j][step], self.sums[i * Self.width + j])

    @always_inline
    def _add_by_mma[
        depth: Int
    ](mut self, left: Panel[Self.dtype, Self.rows, depth], right: Panel[Self.dtype, Self.columns, depth]):
        """NVIDIA's m16n8k8 for TF32 and m16n8k16 for halves: the same layout, counted in 32-bit words."""
        comptime word = 4 // size_of[Self.dtype]()
        var group = Int32(thread_idx.x) >> 2 & 7

        @always_inline
        def read(panel: Panel[Self.dtype, ...], row: Int32, k: Int32) {imm} -> SIMD[Self.dtype, word]:
            comptime if Self.dtype == F32:
                return to_tf32(panel.load[word](row, k))
            else:
                return panel.load[word](row, k)

        comptime for start in range(0, depth, 8 * word):
            var k = Int32(start) + (Int32(thread_idx.x) & 3) * Int32(word)
            var far = k + Int32(4 * word)
            comptime for i in range(0, Self.height, 2):
                var near = read(left, Self.row(i), k).join(read(left, Self.row(i + 1), k))
                var a = near.join(read(left, Self.row(i), far).join(read(left, Self.row(i + 1), far)))
                comptime for j in range(0, Self.width, 2):
                    var b = read(right, group + Int32(4 * j), k).join(read(right, group + Int32(4 * j), far))
                    var d = SIMD[Self.total, 4](0)
                    comptime for r in range(4):
                        d[r] = self.sums[(i + r // 2) * Self.width + j + r % 2]
                    var c = d
                    mma(d, a, b, c)
                    comptime for r in range(4):
                        self.sums[(i + r // 2) * Self.width + j + r % 2] = d[r]

    @always_inline
    def _add_by_mfma[
        depth: Int
    ](mut self, left: Panel[Self.dtype, Self.rows, depth], right: Panel[Self.dtype, Self.columns, depth]):
        """AMD's 16x16x4 for float32, which is exact, and 16x16x16 for halves."""
        comptime count = 1 if Self.dtype == F32 else 4
        var thread = Int32(thread_idx.x)
        var first = (thread >> 6) * Int32(Self.band) + (thread & 15)
        comptime for start in range(0, depth, 4 * count):
            var k = Int32(start) + (thread >> 4 & 3) * Int32(count)
            comptime for i in range(0, Self.height, 4):
                var a = left.load[count](first + Int32(4 * i), k)
                comptime for j in range(Self.width):
                    var d = SIMD[Self.total, 4](0)
                    comptime for r in range(4):
                        d[r] = self.sums[(i + r) * Self.width + j]
                    var c = d
                    mma(d, a, right.load[count](Self.column(j), k), c)
                    comptime for r in range(4):
                        self.sums[(i + r) * Self.width + j] = d[r]
