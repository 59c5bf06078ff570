"""What Python hands to a shim: for each output and then each input, its address and its sizes."""

from std.utils.index import IndexList

comptime Words = Pointer[Int, MutUntrackedOrigin]
comptime Bytes = Pointer[UInt8, MutUntrackedOrigin]
comptime Data[dtype: DType] = Pointer[Scalar[dtype], MutUntrackedOrigin]


def data[dtype: DType](words: Words, at: Int) -> Data[dtype]:
    return words.unsafe_offset(at).unsafe_bitcast[Data[dtype]]()[]


def sizes[rank: Int](words: Words, at: Int) -> IndexList[rank]:
    var found = IndexList[rank]()
    comptime for axis in range(rank):
        found[axis] = words.unsafe_load(at + 1 + axis)
    return found


def report(error: Error, message: Bytes, room: Int):
    var text = String(error)
    var bytes = text.as_bytes()
    for i in range(min(len(bytes), room - 1)):
        message.unsafe_store(i, bytes[i])
