"""What every kernel here takes, and the checks before its launch."""

from extensibility import InputTensor
from max.gpu import block_idx, thread_idx

comptime F32 = DType.float32
comptime Data[dtype: DType] = Pointer[Scalar[dtype], MutUntrackedOrigin]
comptime Sizes = InputTensor[dtype=DType.int64, rank=1, ...]
# Of a kernel with one thread for each element.
comptime BLOCK = 256


@always_inline
def untracked[dtype: DType](pointer: Pointer[Scalar[dtype], ...]) -> Data[dtype]:
    return Data[dtype](unsafe_from_address=Int(pointer))


def narrow(number: Int) raises -> Int32:
    """Sizes and counts are 32 bits wide, as a GPU divides those far faster. Offsets are not."""
    if not -(2**31) < number < 2**31:
        raise Error("a size of ", number, " is beyond the limits of a GPU launch")
    return Int32(number)


@always_inline
def split(number: Int32, size: Int32) -> Tuple[Int32, Int32]:
    """`divmod`, for what is never negative."""
    var quotient = Int32(UInt32(number) // UInt32(size))
    return quotient, number - quotient * size


@always_inline
def element_index() -> Int:
    return Int(block_idx.x) * BLOCK + Int(thread_idx.x)
