"""Write tiny models of the kinds that model converters refuse or miscompute.

Usage: python benchmarks/generators/cases.py OUTDIR

Each OUTDIR/NAME holds model.onnx or model.pt (TorchScript), inputs.npz keyed by
input name and expected.npz keyed by output name. A TorchScript model's inputs
are named after its forward() arguments and its outputs output_0, output_1, ...

Expected values come from eager PyTorch or, where PyTorch has no such operator,
from onnxruntime when onnx.reference agrees. Each saved model is loaded back and
run before its case counts as written. Each case stands for a whole kind of fault
that users of other converters have reported.
"""

from __future__ import annotations

import argparse
import inspect
import os
import warnings
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnx
import onnxruntime
import torch
import torch.nn.functional as F
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from torch import Tensor, nn

INT64_MIN = -(2**63)
Tensors = dict[str, Tensor]
Arrays = dict[str, np.ndarray]


def to_arrays(tensors: Tensors) -> Arrays:
    return {name: t.detach().contiguous().numpy() for name, t in tensors.items()}


def initializers(tensors: Tensors) -> list[TensorProto]:
    return [numpy_helper.from_array(a, name) for name, a in to_arrays(tensors).items()]


def mismatch(actual: Sequence[np.ndarray], expected: Arrays) -> str | None:
    """Describe the first way `actual` differs from `expected`, if any."""
    for got, (name, want) in zip(actual, expected.items(), strict=True):
        if got.shape != want.shape or got.dtype != want.dtype:
            return f"{name} is {got.dtype}{got.shape}, not {want.dtype}{want.shape}"
        tolerance = {"float16": 2e-3, "float32": 2e-5}.get(want.dtype.name, 0)
        if not np.allclose(got, want, rtol=tolerance, atol=tolerance):
            return f"{name} is off by {np.abs(got.astype(float) - want).max():.3g}"
    return None


@dataclass
class OnnxCase:
    """A hand-built ONNX graph. Without `expected`, its one output is `y`."""

    nodes: list[onnx.NodeProto]
    inputs: Tensors
    constants: Tensors = field(default_factory=dict)
    expected: Tensors | None = None
    opset: int = 19
    external_data: bool = False

    def model(self, outputs: list[onnx.ValueInfoProto]) -> onnx.ModelProto:
        inputs = self.describe(to_arrays(self.inputs))
        graph = helper.make_graph(self.nodes, "case", inputs, outputs, initializers(self.constants))
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=9)

    @staticmethod
    def describe(arrays: Arrays) -> list[onnx.ValueInfoProto]:
        return [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for name, a in arrays.items()
        ]

    def save(self, folder: Path) -> tuple[Arrays, str]:
        """Save the model; return its expected outputs and who vouches for them."""
        feeds = to_arrays(self.inputs)
        if self.expected is None:
            untyped = self.model([helper.make_empty_tensor_value_info("y")])
            expected = {"y": ReferenceEvaluator(untyped).run(None, feeds)[0]}
        else:
            expected = to_arrays(self.expected)

        path = folder / "model.onnx"
        (folder / "weights.bin").unlink(missing_ok=True)  # onnx appends to an existing file
        onnx.save(
            self.model(self.describe(expected)),
            path,
            save_as_external_data=self.external_data,
            location="weights.bin",
            size_threshold=0,
        )
        onnx.checker.check_model(path)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        if problem := mismatch(session.run(None, feeds), expected):
            raise AssertionError(f"{folder.name}: onnxruntime disagrees: {problem}")
        return expected, "onnx.reference = onnxruntime" if self.expected is None else "torch = onnxruntime"


@dataclass
class TorchCase:
    """A module saved as traced TorchScript."""

    module: nn.Module
    inputs: Tensors

    def run(self, module: nn.Module) -> Arrays:
        result = module(*(t.clone() for t in self.inputs.values()))
        outputs = result if isinstance(result, tuple) else (result,)
        return to_arrays({f"output_{i}": t for i, t in enumerate(outputs)})

    def save(self, folder: Path) -> tuple[Arrays, str]:
        """Save the model; return its expected outputs and who vouches for them."""
        assert list(inspect.signature(self.module.forward).parameters) == list(self.inputs)
        expected = self.run(self.module.eval())
        path = folder / "model.pt"
        torch.jit.trace(self.module, tuple(t.clone() for t in self.inputs.values())).save(str(path))
        if problem := mismatch(list(self.run(torch.jit.load(path)).values()), expected):
            raise AssertionError(f"{folder.name}: the saved trace disagrees: {problem}")
        return expected, "torch = reloaded trace"


Case = OnnxCase | TorchCase
CASES: list[Callable[[], Case]] = []


def case(build: Callable[[], Case]) -> Callable[[], Case]:
    CASES.append(build)
    return build


def node(op: str, inputs: list[str], output: str, **attributes: object) -> onnx.NodeProto:
    return helper.make_node(op, inputs, [output], **attributes)


def one_op(
    op: str,
    x: Tensor,
    *operands: Tensor | None,
    y: Tensor | None = None,
    opset: int = 19,
    **attributes: object,
) -> OnnxCase:
    """y = op(x, *operands), with constant operands; None leaves an optional one out."""
    names = ["" if t is None else f"operand_{i}" for i, t in enumerate(operands, 1)]
    constants = {name: t for name, t in zip(names, operands, strict=True) if t is not None}
    expected = None if y is None else {"y": y}
    return OnnxCase([node(op, ["x", *names], "y", **attributes)], {"x": x}, constants, expected, opset)


class Apply(nn.Module):
    """Call a function of one tensor, registering the layers it uses."""

    def __init__(self, function: Callable[[Tensor], Tensor], *layers: nn.Module) -> None:
        super().__init__()
        self.function = function
        self.layers = nn.ModuleList(layers)

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x)


def ints(*values: int) -> Tensor:
    return torch.tensor(values, dtype=torch.int64)


# Kinds of fault from public reports.


@case
def resize_linear_half_pixel() -> Case:
    x = torch.randn(1, 2, 5, 7)
    y = F.interpolate(x, size=(8, 11), mode="bilinear", align_corners=False)
    return one_op(
        "Resize", x, None, None, ints(1, 2, 8, 11), y=y,
        mode="linear", coordinate_transformation_mode="pytorch_half_pixel",
    )  # fmt: skip


@case
def avgpool_ceil_counts_padding() -> Case:
    pool = nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=True)
    return TorchCase(Apply(pool), {"x": torch.randn(1, 2, 6, 8) + 3})


@case
def conv_same_upper() -> Case:
    x, w = torch.randn(1, 3, 8, 9), torch.randn(4, 3, 3, 3)
    y = F.conv2d(F.pad(x, (1, 1, 0, 1)), w, stride=2)
    return one_op("Conv", x, w, y=y, auto_pad="SAME_UPPER", strides=[2, 2])


@case
def slice_reverses_whole_axis() -> Case:
    x = torch.randn(1, 3, 4, 5)
    return one_op("Slice", x, ints(-1), ints(INT64_MIN + 1), ints(1), ints(-1), y=x.flip(1))


@case
def deconv_output_padding() -> Case:
    deconv = nn.ConvTranspose2d(4, 3, 3, stride=2, output_padding=1)
    return TorchCase(Apply(deconv), {"x": torch.randn(1, 4, 5, 6)})


@case
def clip_without_min() -> Case:
    x = torch.randn(1, 2, 4, 4) * 4
    return one_op("Clip", x, None, torch.tensor(1.5), y=x.clamp(max=1.5))


@case
def external_data() -> Case:
    x, w, b = torch.randn(1, 3, 6, 6), torch.randn(4, 3, 3, 3), torch.randn(4)
    result = one_op("Conv", x, w, b, y=F.conv2d(x, w, b))
    result.external_data = True
    return result


def branch(nodes: list[onnx.NodeProto]) -> onnx.GraphProto:
    output = nodes[-1].output[0]
    return helper.make_graph(
        nodes, output, [], [helper.make_tensor_value_info(output, TensorProto.FLOAT, None)]
    )


@case
def if_branches_differ_in_rank() -> Case:
    x = torch.randn(2, 1, 4, 5)
    nodes = [
        node("Shape", ["x"], "shape"),
        node("Gather", ["shape", "one"], "channels"),
        node("Equal", ["channels", "one"], "single"),
        node(
            "If", ["single"], "y",
            then_branch=branch([node("Squeeze", ["x", "one"], "squeezed")]),
            else_branch=branch([node("Identity", ["x"], "kept")]),
        ),
    ]  # fmt: skip
    return OnnxCase(nodes, {"x": x}, {"one": ints(1)}, {"y": x.squeeze(1)})


@case
def odd_names() -> Case:
    x, dotted, plain = torch.randn(1, 2, 3, 3), torch.randn(2, 1, 1), torch.randn(2, 1, 1)
    nodes = [
        node("Mul", ["image:0", "stem.w"], "/stem/Mul_output_0", name="/stem/[bold]Mul"),
        node("Add", ["/stem/Mul_output_0", "stem_w"], "lambda"),
        node("Relu", ["lambda"], "497"),
        node("Neg", ["lambda"], "head/boxes é"),
    ]
    hidden = x * dotted + plain
    expected = {"497": hidden.relu(), "head/boxes é": -hidden}
    return OnnxCase(nodes, {"image:0": x}, {"stem.w": dotted, "stem_w": plain}, expected)


@case
def fp16_layer_norm_large_values() -> Case:
    x = (torch.randn(1, 6, 16) * 400).half()  # the squares exceed float16's 65504
    w, b = torch.randn(16).half(), torch.randn(16).half()
    y = F.layer_norm(x.float(), (16,), w.float(), b.float()).half()
    return one_op("LayerNormalization", x, w, b, y=y)


@case
def grid_sample_5d() -> Case:
    x, grid = torch.randn(1, 2, 3, 4, 5), torch.rand(1, 2, 3, 4, 3) * 2.4 - 1.2
    y = F.grid_sample(x, grid, align_corners=False)
    return OnnxCase(
        [node("GridSample", ["x", "grid"], "y")], {"x": x, "grid": grid}, expected={"y": y}, opset=20
    )


@case
def adaptive_pool_uneven() -> Case:
    return TorchCase(Apply(nn.AdaptiveAvgPool2d((3, 6))), {"x": torch.randn(1, 2, 10, 13)})


@case
def complex_rotary_embedding() -> Case:
    class Rotate(nn.Module):
        def forward(self, x: Tensor, angles: Tensor) -> Tensor:
            pairs = torch.view_as_complex(x.unflatten(-1, (-1, 2)))
            return torch.view_as_real(pairs * torch.polar(torch.ones_like(angles), angles)).flatten(-2)

    return TorchCase(Rotate(), {"x": torch.randn(1, 2, 6, 8), "angles": torch.rand(6, 4) * 6})


@case
def softmax_opset11_flattens() -> Case:
    x = torch.randn(2, 3, 4, 5)
    return one_op("Softmax", x, y=x.flatten(1).softmax(1).view_as(x), opset=11, axis=1)


@case
def conv_dilated() -> Case:
    x, w = torch.randn(1, 3, 9, 10), torch.randn(4, 3, 3, 3)
    y = F.conv2d(x, w, padding=(2, 3), dilation=(2, 3))
    return one_op("Conv", x, w, y=y, dilations=[2, 3], pads=[2, 3, 2, 3])


@case
def conv_grouped() -> Case:
    x, w = torch.randn(2, 6, 7, 7), torch.randn(9, 2, 3, 3)
    return one_op("Conv", x, w, y=F.conv2d(x, w, groups=3), group=3)


# The same kinds with other attribute values.


@case
def resize_linear_align_corners() -> Case:
    x = torch.randn(1, 2, 9, 4)
    y = F.interpolate(x, size=(4, 10), mode="bilinear", align_corners=True)
    return one_op(
        "Resize", x, None, None, ints(1, 2, 4, 10), y=y,
        mode="linear", coordinate_transformation_mode="align_corners",
    )  # fmt: skip


@case
def resize_nearest_ties() -> Case:
    x = torch.randn(1, 2, 8, 6)  # halving puts every sample midway between two pixels
    return one_op(
        "Resize", x, None, torch.tensor([1, 1, 0.5, 0.5]), mode="nearest", nearest_mode="round_prefer_ceil"
    )


@case
def maxpool_dilated_ceil() -> Case:
    x = -torch.rand(1, 2, 10, 12) - 1
    y = F.max_pool2d(x, 3, 2, 1, dilation=2, ceil_mode=True)
    return one_op(
        "MaxPool", x, y=y, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, dilations=[2, 2], ceil_mode=1
    )


@case
def deconv_same_upper() -> Case:
    x, w = torch.randn(1, 2, 3, 4), torch.randn(2, 3, 3, 3)
    y = F.conv_transpose2d(x, w, stride=2)[:, :, :6, :8]
    return one_op("ConvTranspose", x, w, y=y, strides=[2, 2], auto_pad="SAME_UPPER")


@case
def integer_div_truncates() -> Case:
    a, b = ints(-9, 9, -9, 9, -8, 0, 2**53 + 1), ints(4, -4, -4, 4, 4, -3, 1)
    nodes = [node("Div", ["a", "b"], "quotient"), node("Mod", ["a", "b"], "modulus")]
    expected = {"quotient": torch.div(a, b, rounding_mode="trunc"), "modulus": torch.remainder(a, b)}
    return OnnxCase(nodes, {"a": a, "b": b}, expected=expected)


@case
def pad_crops_without_value() -> Case:
    x = torch.randn(1, 2, 6, 7)
    return one_op("Pad", x, ints(-1, 2, 1, -3), None, ints(2, 3), y=F.pad(x, (2, -3, -1, 1)))


@case
def fp16_mean_large_sum() -> Case:
    x = (torch.rand(1, 2, 48, 48) * 20 + 40).half()  # each channel's sum exceeds 65504
    return TorchCase(Apply(lambda x: x.mean((2, 3))), {"x": x})


@case
def slice_assignment() -> Case:
    def decode_boxes(x: Tensor) -> Tensor:
        boxes = x.sigmoid()
        boxes[..., 2:4] = boxes[..., 2:4].exp() * 8
        boxes[:, ::2, 0] += 1
        return boxes

    return TorchCase(Apply(decode_boxes), {"x": torch.randn(1, 5, 6)})


@case
def causal_padded_conv3d() -> Case:
    conv = nn.Conv3d(8, 4, 3, stride=(1, 2, 2))
    causal = Apply(lambda x: conv(F.pad(x, (0, 1, 0, 1, 2, 0))), conv)
    return TorchCase(causal, {"x": torch.randn(1, 8, 3, 6, 6)})


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("outdir", type=Path)
    outdir = parser.parse_args().outdir
    warnings.filterwarnings("ignore", message=r".*torch\.jit.*deprecated")
    torch.set_num_threads(1)
    for build in CASES:
        name = build.__name__
        torch.manual_seed(zlib.crc32(name.encode()))
        folder = outdir / name
        folder.mkdir(parents=True, exist_ok=True)
        built = build()
        expected, source = built.save(folder)
        np.savez(folder / "inputs.npz", **to_arrays(built.inputs))
        np.savez(folder / "expected.npz", **expected)
        print(f"{name:44}{source}")
    print(f"{len(CASES)} cases in {outdir}")


if __name__ == "__main__":
    main()
