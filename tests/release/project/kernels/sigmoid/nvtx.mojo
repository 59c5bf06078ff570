"""NVTX ranges from Mojo. They do nothing unless a profiler has loaded an NVTX library."""

from std.ffi import external_call

comptime _Push = def(Int) thin abi("C") -> Int32
comptime _Pop = def() thin abi("C") -> Int32


def _lookup(symbol: StaticString) -> Int:
    # Handle 0 is RTLD_DEFAULT on Linux. String literals end in NUL.
    return external_call["dlsym", Int](Int(0), Int(symbol.as_bytes().unsafe_ptr()))


struct NvtxRange(ImplicitlyCopyable):
    """`with NvtxRange("name"):` marks host-side work on this thread as `mojo:name`."""

    var name: StaticString
    var push: Int

    def __init__(out self, name: StaticString):
        self.name = name
        self.push = _lookup("nvtxRangePushA")

    def __enter__(self):
        if self.push != 0:
            var address = self.push
            var label = String("mojo:", self.name, "\0")
            _ = Pointer(to=address).unsafe_bitcast[_Push]()[](Int(label.as_bytes().unsafe_ptr()))
            _ = label^

    def __exit__(self):
        if self.push != 0:
            var address = _lookup("nvtxRangePop")
            _ = Pointer(to=address).unsafe_bitcast[_Pop]()[]()
