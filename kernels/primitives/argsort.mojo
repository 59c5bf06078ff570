"""A stable sort of each row. MAX's top_k does not promise an order among equals."""

import extensibility
from extensibility import InputTensor, OutputTensor
from max.algorithm import parallelize


@extensibility.register("porttui_argsort")
struct Argsort:
    @staticmethod
    def execute[
        descending: Bool, target: StaticString
    ](order: OutputTensor[dtype=DType.int64, rank=2, ...], x: InputTensor[rank=2, ...]) raises:
        comptime assert target == "cpu", "porttui_argsort runs on the CPU only"
        var length = x.dim_size(1)

        def sort_row(row: Int) {var}:
            var keys = x.unsafe_ptr().unsafe_offset(row * length)

            def comes_first(i: Int, j: Int) {var keys} -> Bool:
                var low = keys.unsafe_load(j if descending else i)
                var high = keys.unsafe_load(i if descending else j)
                var low_is_nan = not (low == low)
                var high_is_nan = not (high == high)
                if low == high or (low_is_nan and high_is_nan):
                    return i < j
                return low < high or high_is_nan

            var indices = List[Int](capacity=length)
            for i in range(length):
                indices.append(i)
            sort(indices, comes_first)
            for i in range(length):
                order[row, i] = Int64(indices[i])

        parallelize(sort_row, x.dim_size(0))
