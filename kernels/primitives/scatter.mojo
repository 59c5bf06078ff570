"""Scatter rows in order, so that repeated indices give the same answer on every run."""

import extensibility
from extensibility import InputTensor, OutputTensor
from std.memory import unsafe_memcpy


@extensibility.register("porttui_scatter")
struct Scatter:
    @staticmethod
    def execute[
        reduction: StaticString, target: StaticString
    ](
        y: OutputTensor[rank=2, ...],
        x: InputTensor[dtype=y.dtype, rank=2, ...],
        indices: InputTensor[dtype=DType.int64, rank=1, ...],
        updates: InputTensor[dtype=y.dtype, rank=2, ...],
    ) raises:
        comptime assert target == "cpu", "porttui_scatter runs on the CPU only"
        var rows = x.dim_size(0)
        unsafe_memcpy(dest=y.unsafe_ptr(), src=x.unsafe_ptr(), count=x.size())
        for k in range(indices.dim_size(0)):
            var row = Int(indices[k])
            if not -rows <= row < rows:
                raise Error("scatter index ", row, " is out of bounds for size ", rows)
            row = row + rows if row < 0 else row
            for column in range(x.dim_size(1)):
                var old = y[row, column]
                var new = updates[k, column]
                comptime if reduction == "add":
                    new += old
                elif reduction == "mul":
                    new *= old
                elif reduction == "max":
                    new = old if old > new or not (old == old) else new
                elif reduction == "min":
                    new = old if old < new or not (old == old) else new
                y[row, column] = new
