"""Copy a shim's tensors to a GPU with their guard zones, and all of it back."""

from max.gpu.host import DeviceBuffer, DeviceContext

from .words import Bytes, Words


struct OnDevice:
    """`layout` holds the GPU's number, the nanoseconds that it took, the bytes of a guard zone and the number
    of tensors; then for each, the place of its address in `words`, and its bytes."""

    var words: Words
    var layout: Words
    var buffers: List[DeviceBuffer[DType.uint8]]
    var homes: List[Int]

    def __init__(out self, ctx: DeviceContext, words: Words, layout: Words) raises:
        self.words, self.layout = words, layout
        self.buffers = []
        self.homes = []
        var guard = layout.unsafe_load(2)
        for i in range(layout.unsafe_load(3)):
            var at = layout.unsafe_load(4 + 2 * i)
            var buffer = ctx.enqueue_create_buffer[DType.uint8](layout.unsafe_load(5 + 2 * i) + 2 * guard)
            self.homes.append(words.unsafe_load(at) - guard)
            ctx.enqueue_copy(buffer, Bytes(unsafe_from_address=self.homes[i]))
            words.unsafe_store(at, Int(buffer.unsafe_ptr()) + guard)
            self.buffers.append(buffer^)

    def finish(self, ctx: DeviceContext, nanoseconds: Int) raises:
        self.layout.unsafe_store(1, nanoseconds)
        for i in range(len(self.buffers)):
            ctx.enqueue_copy(Bytes(unsafe_from_address=self.homes[i]), self.buffers[i])
        ctx.synchronize()
