"""Introsort with the pivots, the threshold and the depth limit of GCC's `std::sort`, which PyTorch calls."""

import extensibility
from extensibility import InputTensor, OutputTensor
from std.bit import log2_floor

# Runs this short are left to the insertion sort at the end.
comptime SHORT = 16


@fieldwise_init
struct Row[dtype: DType](ImplicitlyCopyable):
    """Only `order` moves. Its entries are positions in `keys`."""

    var keys: Pointer[Scalar[Self.dtype], MutUntrackedOrigin]
    var order: Pointer[Int64, MutUntrackedOrigin]
    var descending: Bool

    def at(self, i: Int) -> Int:
        return Int(self.order.unsafe_load(i))

    def put(self, i: Int, entry: Int):
        self.order.unsafe_store(i, Int64(entry))

    def swap(self, i: Int, j: Int):
        var entry = self.at(i)
        self.put(i, self.at(j))
        self.put(j, entry)

    def precedes(self, first: Int, second: Int) -> Bool:
        """Of two entries. NaN is the largest."""
        var a = self.keys.unsafe_load(second if self.descending else first)
        var b = self.keys.unsafe_load(first if self.descending else second)
        return a < b or (a == a and not b == b)

    def median(self, a: Int, b: Int, c: Int) -> Int:
        if self.precedes(self.at(a), self.at(b)):
            if self.precedes(self.at(b), self.at(c)):
                return b
            return c if self.precedes(self.at(a), self.at(c)) else a
        if self.precedes(self.at(a), self.at(c)):
            return a
        return c if self.precedes(self.at(b), self.at(c)) else b

    def partition(self, first: Int, stop: Int) -> Int:
        self.swap(first, self.median(first + 1, first + (stop - first) // 2, stop - 1))
        var pivot = self.at(first)
        var low = first + 1
        var high = stop - 1
        while True:
            while self.precedes(self.at(low), pivot):
                low += 1
            while self.precedes(pivot, self.at(high)):
                high -= 1
            if low >= high:
                return low
            self.swap(low, high)
            low += 1
            high -= 1

    def sift(self, base: Int, size: Int, top: Int, entry: Int):
        """The hole at `top` sinks to a leaf of the heap, and `entry` rises from there."""
        var hole = top
        while 2 * hole + 1 < size:
            var child = min(2 * hole + 2, size - 1)
            if child == 2 * hole + 2 and self.precedes(self.at(base + child), self.at(base + child - 1)):
                child -= 1
            self.put(base + hole, self.at(base + child))
            hole = child
        while hole > top and self.precedes(self.at(base + (hole - 1) // 2), entry):
            self.put(base + hole, self.at(base + (hole - 1) // 2))
            hole = (hole - 1) // 2
        self.put(base + hole, entry)

    def heap_sort(self, base: Int, size: Int):
        for top in reversed(range(size // 2)):
            self.sift(base, size, top, self.at(base + top))
        for last in reversed(range(1, size)):
            var entry = self.at(base + last)
            self.put(base + last, self.at(base))
            self.sift(base, last, 0, entry)

    def sort(self, size: Int):
        var runs: List[Tuple[Int, Int, Int]] = [(0, size, 2 * log2_floor(size))]
        while runs:
            var first, stop, depth = runs.pop()
            if stop - first > SHORT and depth == 0:
                self.heap_sort(first, stop - first)
            elif stop - first > SHORT:
                var cut = self.partition(first, stop)
                runs.append((first, cut, depth - 1))
                runs.append((cut, stop, depth - 1))
        for i in range(1, size):
            var hole = i
            while hole > 0 and self.precedes(self.at(hole), self.at(hole - 1)):
                self.swap(hole, hole - 1)
                hole -= 1


@extensibility.register("porttui_sort")
struct Sort:
    @staticmethod
    def execute[
        target: StaticString
    ](
        order: OutputTensor[dtype=DType.int64, rank=2, ...],
        x: InputTensor[rank=2, ...],
        descending: InputTensor[dtype=DType.int64, rank=1, ...],
    ):
        comptime assert target == "cpu", "porttui_sort runs on the CPU only"
        var size = x.dim_size(1)
        for line in range(x.dim_size(0)):
            var row = Row(
                Pointer[Scalar[x.dtype], MutUntrackedOrigin](
                    unsafe_from_address=Int(x.unsafe_ptr().unsafe_offset(line * size))
                ),
                Pointer[Int64, MutUntrackedOrigin](
                    unsafe_from_address=Int(order.unsafe_ptr().unsafe_offset(line * size))
                ),
                descending[0] != 0,
            )
            for i in range(size):
                row.put(i, i)
            row.sort(size)
