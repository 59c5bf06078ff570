# A Mojo kernel for Sigmoid. Test it with: porttui test sigmoid
#
# ONNX defines it so (opset 13):
#     Sigmoid takes one input data (Tensor<T>) and produces one output data
#     (Tensor<T>) where the sigmoid function, y = 1 / (1 + exp(-x)), is applied to the
#     tensor elementwise.
#
# The model uses it 1 time:
#     gate
#         x: f32[2,5] -> f32[2,5]
#
# Outputs come first, and start as garbage: write every element. Inputs are read-only.
#     x[n, c, i, j]    x.dim_size(2)    x.load[width](index)    Int(floor(v))    Float32(i)
#     Indices are not bounds-checked, and numbers of different types never mix without a cast.
#     Tensors arrive flattened, and those that broadcast are first expanded in memory.
#     `with NvtxRange("name"):` shows a part of the body as `mojo:name` in `porttui profile`.

import extensibility
from extensibility import InputTensor, OutputTensor, foreach
from max.algorithm import parallelize
from max.gpu.host import DeviceContext
from std import math
from std.math import ceil, exp, floor, log, sqrt
from std.utils.coord import Coord, coord_to_index_list
from std.utils.index import IndexList

from .nvtx import NvtxRange


@extensibility.register("my_sigmoid")
struct SigmoidKernel:
    @staticmethod
    def execute[
        target: StaticString,
    ](
        y: OutputTensor[dtype=DType.float32, rank=1, ...],
        x: InputTensor[dtype=DType.float32, rank=1, ...],
        ctx: DeviceContext,
    ) raises:
        # Generated from the graph. `element` computes `width` elements at once, on the CPU or a GPU.
        def element[width: Int](index: Coord) {var} -> SIMD[y.dtype, width]:
            var t0 = x.load[width](index).cast[DType.float32]()
            return (1 / (1 + math.exp(-t0))).cast[y.dtype]()

        foreach[target=target](element, y, ctx)
