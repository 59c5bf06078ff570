"""A shim's arguments as MAX's own tensors."""

from extensibility import InputTensor, IOSpec, OutputTensor, StaticTensorSpec, VariadicTensors
from extensibility.managed_tensor_slice import (
    StaticTensorSpecInternal,
    StaticTensorSpecList,
    _IndexListToTileLayout,
)
from std.memory import AddressSpace
from std.utils import StaticTuple
from std.utils.index import IndexList

from .words import Data, Words, data, sizes


def _strides[rank: Int]() -> IndexList[rank]:
    """Only the last is known before the call."""
    var strides = IndexList[rank](-1)
    comptime if rank > 0:
        strides[rank - 1] = 1
    return strides


comptime _Layout[rank: Int] = _IndexListToTileLayout[IndexList[rank](-1), _strides[rank]()]
comptime _spec[dtype: DType, rank: Int] = StaticTensorSpec[dtype, rank, static_layout=_Layout[rank]](
    1, AddressSpace.GENERIC
)
comptime _specs[dtype: DType, rank: Int, count: Int] = StaticTensorSpecList[
    dtype=dtype,
    rank=rank,
    ParameterList.splat[count, StaticTensorSpecInternal[dtype, rank](1, AddressSpace.GENERIC)](),
    ParameterList.splat[count, IndexList[rank](-1)](),
    ParameterList.splat[count, _strides[rank]()](),
]()


def input_at[dtype: DType, rank: Int](words: Words, at: Int) -> InputTensor[static_spec=_spec[dtype, rank]]:
    return {data[dtype](words, at), sizes[rank](words, at)}


def output_at[dtype: DType, rank: Int](words: Words, at: Int) -> OutputTensor[static_spec=_spec[dtype, rank]]:
    return {data[dtype](words, at), sizes[rank](words, at)}


def variadic_at[
    dtype: DType, rank: Int, count: Int
](words: Words, at: Int) -> VariadicTensors[count, IOSpec.Input, static_specs=_specs[dtype, rank, count]]:
    var addresses = StaticTuple[Data[dtype], count]()
    var shapes = StaticTuple[IndexList[rank], count]()
    comptime for k in range(count):
        addresses[k] = data[dtype](words, at + k * (rank + 1))
        shapes[k] = sizes[rank](words, at + k * (rank + 1))
    return {addresses, shapes}
