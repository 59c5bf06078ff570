"""Stands in for MAX's tensors on the way to a first verdict.

A member here must behave as MAX's does. One that is missing only costs time: the shim is built again.
"""

from std.utils.coord import Coord, coord_to_index_list
from std.utils.index import IndexList

from .words import Data, Words, data, sizes

comptime InputTensor = Tensor[mut=False, ...]
comptime OutputTensor = Tensor[mut=True, ...]


struct Tensor[*, mut: Bool, dtype: DType, rank: Int](TrivialRegisterPassable):
    var _data: Data[Self.dtype]
    var _sizes: IndexList[Self.rank]
    var _strides: IndexList[Self.rank]

    @always_inline
    def __init__(out self, *, words: Words, at: Int):
        self._data = data[Self.dtype](words, at)
        self._sizes = sizes[Self.rank](words, at)
        self._strides = self._sizes.get_row_major_strides()

    @always_inline
    def shape(self) -> IndexList[Self.rank]:
        return self._sizes

    @always_inline
    def strides(self) -> IndexList[Self.rank]:
        return self._strides

    @always_inline
    def size(self) -> Int:
        return self._sizes.flattened_length()

    @always_inline
    def dim_size(self, index: Int) -> Int:
        return self._sizes[index]

    @always_inline
    def dim_size[index: Int](self) -> Int:
        comptime assert 0 <= index < Self.rank
        return self._sizes[index]

    @always_inline
    def unsafe_ptr(self) -> Pointer[Scalar[Self.dtype], MutAnyOrigin]:
        return self._data.as_unsafe_any_origin()

    @always_inline
    def _address[n: Int](self, index: IndexList[n]) -> Data[Self.dtype]:
        comptime assert n == Self.rank > 0
        var offset = index[n - 1]
        comptime for axis in range(n - 1):
            offset += index[axis] * self._strides[axis]
        return self._data.unsafe_offset(offset)

    @always_inline
    def __getitem__(self, indices: IndexList[Self.rank]) -> Scalar[Self.dtype]:
        return self._address(indices)[]

    @always_inline
    def __getitem__(self, *indices: Int) -> Scalar[Self.dtype]:
        return self._address(IndexList[Self.rank](*indices))[]

    @always_inline
    def __setitem__(self, indices: IndexList[Self.rank], val: Scalar[Self.dtype]):
        self._address(indices)[] = val

    @always_inline
    def __setitem__(self, *indices: Int, val: Scalar[Self.dtype]):
        self._address(IndexList[Self.rank](*indices))[] = val

    @always_inline
    def load[n: Int, //, width: Int](self, index: IndexList[n]) -> SIMD[Self.dtype, width]:
        comptime assert not Self.mut
        return self._address(index).unsafe_load[width=width, alignment=1, invariant=True]()

    @always_inline
    def load[width: Int](self, index: Coord) -> SIMD[Self.dtype, width]:
        return self.load[width](coord_to_index_list(index))

    @always_inline
    def store[n: Int, //, width: SIMDLength](self, index: IndexList[n], val: SIMD[Self.dtype, width]):
        comptime assert Self.mut
        self._address(index).unsafe_store[alignment=1](val)

    @always_inline
    def store[width: SIMDLength](self, index: Coord, val: SIMD[Self.dtype, width]):
        self.store[width](coord_to_index_list(index), val)


@fieldwise_init
struct InputVariadicTensors[*, dtype: DType, rank: Int, size: Int](Sized, TrivialRegisterPassable):
    var _words: Words
    var _at: Int

    def __len__(self) -> Int:
        return Self.size

    @always_inline
    def __getitem_param__[index: Int](self) -> InputTensor[dtype=Self.dtype, rank=Self.rank]:
        comptime assert 0 <= index < Self.size
        return {words = self._words, at = self._at + index * (Self.rank + 1)}


def input_at[dtype: DType, rank: Int](words: Words, at: Int) -> InputTensor[dtype=dtype, rank=rank]:
    return {words = words, at = at}


def output_at[dtype: DType, rank: Int](words: Words, at: Int) -> OutputTensor[dtype=dtype, rank=rank]:
    return {words = words, at = at}


def variadic_at[
    dtype: DType, rank: Int, count: Int
](words: Words, at: Int) -> InputVariadicTensors[dtype=dtype, rank=rank, size=count]:
    return {words, at}
