"""Blocks of threads that share a tile of fast memory, with one body for the CPU and for GPUs."""

from max.algorithm import parallelize
from max.gpu import block_idx, thread_idx
from max.gpu.host import DeviceContext
from max.gpu.memory import AddressSpace
from max.gpu.sync import barrier
from std.memory import stack_allocation
from std.sys import is_gpu


@fieldwise_init
struct Block[dtype: DType](ImplicitlyCopyable):
    """On a GPU, many threads with shared memory. On the CPU, one thread that does the work of them all."""

    var index: Int
    var _thread: Int
    var _threads: Int
    var _tile: Pointer[Scalar[Self.dtype], MutUntrackedOrigin]

    @always_inline
    def share(self, count: Int) -> type_of(range(0, 1, 1)):
        """This thread's share of `range(count)`."""
        return range(self._thread, count, self._threads)

    @always_inline
    def sync(self):
        """Waits for the whole block. It must stand between a write to the tile and another thread's use of it.
        """
        comptime if is_gpu():
            barrier()

    @always_inline
    def load(self, at: Int) -> Scalar[Self.dtype]:
        return self._tile.unsafe_load(at)

    @always_inline
    def store(self, at: Int, value: Scalar[Self.dtype]):
        self._tile.unsafe_store(at, value)


def tiled[
    dtype: DType,
    Work: (def(Block[dtype]) -> None) & RegisterPassable & ImplicitlyCopyable,
    //,
    size: Int,
    *,
    target: StaticString,
    threads: Int = 128,
](work: Work, blocks: Int, ctx: DeviceContext) raises:
    """Calls `work` for so many blocks, each with a tile of `size` elements that starts as garbage."""
    comptime if target == "cpu":

        def one_block(index: Int) {var}:
            work(Block[dtype](index, 0, 1, stack_allocation[size, Scalar[dtype]]()))

        parallelize(one_block, blocks)
    else:

        def one_thread() {var}:
            var tile = stack_allocation[size, Scalar[dtype], address_space=AddressSpace.SHARED]()
            var anywhere = tile.unsafe_address_space_cast[AddressSpace.GENERIC]()
            work(Block[dtype](Int(block_idx.x), Int(thread_idx.x), threads, anywhere))

        if blocks > 0:
            ctx.enqueue_function(one_thread, grid_dim=blocks, block_dim=threads)
