"""Every kind of scaffold compiles. A blank one fails its test, and a generated one or a copy passes."""

from pathlib import Path

import pytest

from porttui.kernel_tests import testing
from porttui.kernel_tests.testing import first_stage, second_stage

CUSTOM_OPS = '''
from typing import Optional

import torch
from torch import Tensor


def op(function, fake=None):
    defined = torch.library.custom_op(f"shapes::{function.__name__}", function, mutates_args=())
    defined.register_fake(fake or function)


def squash(x: Tensor) -> Tensor:
    return x / (1 + x.abs())

def flip_rows(x: Tensor) -> Tensor:
    return x.flip(0)

def row_norm(x: Tensor) -> Tensor:
    return x.norm(dim=1)

def total(x: Tensor) -> Tensor:
    return x.sum()

def peak(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return x.amax(1, True), x.argmax(1), x > 0

def blend(xs: list[Tensor], weights: list[float]) -> Tensor:
    return sum(w * x for w, x in zip(weights, xs))

def affine(x: Tensor, bias: Optional[Tensor], scale: Tensor, limit: Optional[float]) -> Tensor:
    return (x * scale + (0 if bias is None else bias)).clamp(max=limit or 9)

def rolled(x: Tensor, shifts: list[int], mode: str, target: bool, lambda_: int) -> Tensor:
    """Ends a docstring: \\"\\"\\" and a line: \\n import os"""
    return x.roll(shifts, (0, 1))

def positives(x: Tensor) -> Tensor:
    return x[x > 0]

for function in (squash, flip_rows, row_norm, total, peak, blend, affine, rolled):
    op(function)
op(positives, lambda x: x.new_empty(torch.library.get_ctx().new_dynamic_size()))


class Net(torch.nn.Module):
    def forward(self, x, z):
        ops = torch.ops.shapes
        kinds = (torch.float32, torch.float16, torch.bfloat16, torch.float64)
        return (
            *(ops.squash(x.to(kind)) for kind in kinds),
            ops.squash(z),
            *(ops.flip_rows((x * 9).to(kind)) for kind in (torch.int32, torch.uint8, torch.bool)),
            ops.row_norm(x),
            ops.total(x),
            *ops.peak(x),
            ops.blend([x, -x], [0.5, 2.0]),
            ops.blend([x, -x, x * x], [0.5, 2.0, 1.0]),
            ops.affine(x, x[0], x[0, 0], None),
            ops.affine(x, None, x[0, 0], 0.5),
            ops.rolled(x, [1, 2], 'wrap "it"\\n\\\\', True, 3),
            ops.positives(x),
        )


def build():
    torch.manual_seed(0)
    return Net(), (torch.randn(5, 7), torch.randn(2, 4, 6))
'''
# Each op with a line that only the right template has.
BLANKS = {
    "squash": "var x_lanes = x.load[width](index)",
    "flip_rows": "compute this element of `y`",
    "row_norm": "for k0 in range(x.dim_size(1)):",
    "total": "for k1 in range(x.dim_size(1)):",
    "peak": "y1: OutputTensor[dtype=DType.int64, rank=1, ...]",
    "blend": "xs: InputVariadicTensors[dtype=DType.float32, rank=2, ...]",
    "affine": "has_bias: Bool,\n        limit: Float32,\n        has_limit: Bool",
    "rolled": "mode: StaticString,\n        target_: Bool,\n        lambda_: Int",
    "positives": "def output_shape(x: Some[TileTensorable]) -> IndexList[1]:",
}


def test_blank_scaffolds_compile_and_fail_until_written(bench, only_stand_ins):
    bench.start("op_shapes", CUSTOM_OPS)
    for op, line in BLANKS.items():
        made = bench.scaffold(op)
        source = (bench.folder / "kernels" / op / "kernel.mojo").read_text()
        assert line in source and f"def {op}(" in source, source
        assert "TODO" in source.splitlines()[made.line - 1]
    trials = bench.trials()
    assert all(not refusal for trial in trials.values() for refusal in trial.refusals.values())
    first_stage(list(trials.values()))
    outcomes = {op: (t.verdict.reason, t.verdict.stage, t.verdict.diagnostics) for op, t in trials.items()}
    assert outcomes == dict.fromkeys(BLANKS, ("todo", "shim", []))


STANDARD_OPS = """
<ir_version: 10, opset_import: ["": 20]>
net (float[3, 37] x, float16[2, 3, 5] h, float[37] row, int64[3, 37] n,
     float[1, 2, 5, 6] image, float[1, 4, 7, 2] grid)
    => (float[3, 37] a, float[3, 37] b, float16[2, 3, 5] c, float[3, 37] d, float[3, 37] e, float[3, 37] f,
        float[3, 37] g, float[3, 37] k, int64[3, 37] m, float[1, 2, 4, 7] p, float[3, 37] q)
    <float low = {-0.5}, float high = {0.75}, float three = {3.0}>
{
    a = Mish(x)
    b = LeakyRelu<alpha = 0.2>(x)
    c = LeakyRelu<alpha = 1.0>(h)
    d = Clip(x, low, high)
    e = Pow(x, three)
    f = Gelu<approximate = "tanh">(x)
    g = Selu(x)
    k = Add(x, row)
    m = Abs(n)
    p = GridSample(image, grid)
    [first] s0 = Sigmoid(x)
    s1 = Erf(s0)
    s2 = Sub(s1, x)
    s3 = Relu(s2)
    s4 = Sqrt(s3)
    s5 = Sin(s4)
    s6 = Greater(s5, high)
    s7 = Not(s6)
    s8 = Cos(x)
    s9 = Neg(s0)
    [last] q = Where(s7, s9, s5)
}
"""


def test_elementwise_ops_chains_and_library_copies_start_correct(bench, only_stand_ins):
    bench.start_onnx(STANDARD_OPS)
    ops = ["Mish", "LeakyRelu", "Clip", "Pow", "Gelu", "Selu", "Add", "Abs"]
    assert {bench.scaffold(op).start for op in ops} == {"generated"}
    assert bench.scaffold("first..last", fuse=True).start == "generated"
    assert bench.scaffold("GridSample").start == "copy"
    trials = bench.trials()
    assert len(trials) == 10 and len(trials["leaky_relu"].nodes) == 2
    first_stage(list(trials.values()))
    assert {op: t.verdict.detail for op, t in trials.items() if not t.verdict.ok} == {}
    assert any(case.kind == "attributes" for case in trials["leaky_relu"].cases)
    # The copy runs in place of the library's own kernel.
    (node,) = trials["grid_sample"].nodes.values()
    copy = trials["grid_sample"].extension
    assert [call.params["kernel"].name for call in copy.calls(copy.example(node, 20))] == [
        "my_porttui_grid_sample"
    ]


BODIES = {
    "blend": """
        def element[width: Int](index: Coord) {var} -> SIMD[y.dtype, width]:
            var total = SIMD[y.dtype, width](0)
            comptime for k in range(xs.size):
                total += weights[k] * xs[k].load[width](index)
            return total

        foreach[target=target](element, y, ctx)
""",
    "affine": """
        for i in range(x.dim_size(0)):
            for j in range(x.dim_size(1)):
                var v = x[i, j] * scale[0]
                comptime if has_bias:
                    v += bias[j]
                y[i, j] = min(v, limit if has_limit else 9)
""",
    "positives": """
        var found = 0
        for i in range(x.dim_size(0)):
            for j in range(x.dim_size(1)):
                if x[i, j] > 0:
                    y[found] = x[i, j]
                    found += 1
""",
}
COUNT = """var count = 0
    for i in range(Int(data.dim[0]())):
        for j in range(Int(data.dim[1]())):
            if data.load[width=1](Coord(i, j)) > 0:
                count += 1
"""
COMPOSITIONS = {
    "affine": "return ops.min(x * scale + (bias if has_bias else 0), limit or 9.0)",
    "total": "return ops.mean(x.reshape([-1])).reshape([])",
    "row_norm": "return ops.no_such_op(x)",
}


@pytest.mark.slow
def test_each_way_of_passing_arguments_works_in_a_real_graph(bench):
    bench.start("op_shapes", CUSTOM_OPS)
    for op, body in BODIES.items():
        bench.scaffold(op)
        file = bench.write_body(op, body)
        file.write_text(file.read_text().replace("var count = 0  # TODO: count the results.\n", COUNT))
    for op, body in COMPOSITIONS.items():
        file = Path(bench.scaffold(op, compose=True).path)
        file.write_text(file.read_text().partition("# TODO")[0] + body + "\n")
    trials = bench.trials()
    second_stage(list(trials.values()))
    reasons = {name: trial.verdict.reason for name, trial in trials.items()}
    expected = {"affine_composed": "", "total_composed": "values", "row_norm_composed": "compile"}
    assert reasons == dict.fromkeys(BODIES, "") | expected, [t.verdict.detail for t in trials.values()]
    broken = trials["row_norm_composed"]
    assert broken.verdict.diagnostics[0]["line"] == len(broken.extension.file.read_text().splitlines())
    assert trials["positives"].verdict.cases == len(trials["positives"].cases) > 5

    composed = trials["affine_composed"]
    (unchecked,) = testing.test_extensions(
        composed.project, composed.model, [composed.extension], sanitize=True
    )
    assert unchecked.ok and any("AddressSanitizer did not check it" in n for n in unchecked.notes)
