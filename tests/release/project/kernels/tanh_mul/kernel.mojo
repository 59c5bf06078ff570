# A Mojo kernel for porttui.fused::tanh_mul. Test it with: porttui test tanh_mul
#
# It replaces these nodes:
#     v0 = Tanh(input_0)
#     v1 = Mul(v0, f32[]=2.0)
#
# The model uses it 1 time:
#     tanh_mul:scale
#         input_0: f32[2,5] -> f32[2,5]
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


@extensibility.register("my_tanh_mul")
struct TanhMulKernel:
    @staticmethod
    def execute[
        target: StaticString,
    ](
        y: OutputTensor[dtype=DType.float32, rank=1, ...],
        input_0: InputTensor[dtype=DType.float32, rank=1, ...],
        ctx: DeviceContext,
    ) raises:
        # Generated from the graph. `element` computes `width` elements at once, on the CPU or a GPU.
        def element[width: Int](index: Coord) {var} -> SIMD[y.dtype, width]:
            comptime F32 = SIMD[DType.float32, width]
            var t0 = input_0.load[width](index).cast[DType.float32]()
            return (math.tanh(t0) * F32(2.0)).cast[y.dtype]()

        foreach[target=target](element, y, ctx)
