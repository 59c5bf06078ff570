"""Our PyTorch functions against onnxruntime, over seeded attributes."""

import random

import ml_dtypes
import numpy as np
import onnx
import onnx_ir as ir
import pytest
import torch
from onnx_models import normal

from porttui import progress
from porttui.checking.compare import compare
from porttui.errors import PorttuiError
from porttui.graph.model import Model
from porttui.graph.nodes import FUSED_DOMAIN, static_shape
from porttui.graph.signature import Argument, arguments, onnx_schema
from porttui.importing.specialising import specialise
from porttui.importing.specs import InputSpec
from porttui.reference import walk
from porttui.reference.coverage import TORCH_OPS, UNSUPPORTED, engine_for
from porttui.reference.fallback import fallback_for
from porttui.reference.runtime import open_session
from porttui.reference.tensors import to_numpy, to_torch, torch_device
from porttui.reference.torch_ops.registry import FUNCTIONS, parameters


def one_node(op, x, *constants, opset=19, outputs=1, **attributes):
    """The file and the imported model of `op(x, *constants)`; None leaves an input out."""
    weights = [
        onnx.numpy_helper.from_array(np.asarray(c), f"c{i}") for i, c in enumerate(constants) if c is not None
    ]
    names = [f"y{index}" for index in range(outputs)]
    inputs = ["x", *("" if c is None else f"c{i}" for i, c in enumerate(constants))]
    declared = onnx.helper.make_tensor_value_info("x", onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
    results = [onnx.ValueInfoProto(name=name) for name in names]
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(op, inputs, names, **attributes)], "g", [declared], results, weights
    )
    proto = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", opset)], ir_version=10)
    special = specialise(ir.from_proto(proto), {"x": InputSpec.of(x)}, op)
    return proto, Model(special, "onnx", "", {"x": x}, False, names)


def ints(draw, count, low, high):
    return [draw.randint(low, high) for _ in range(count)]


def window(draw, dilate=True):
    rank = draw.randint(1, 3)
    kernel = ints(draw, rank, 2, 3)
    settings = {"kernel_shape": kernel, "strides": ints(draw, rank, 1, 2)}
    if draw.random() < 0.3:
        settings["auto_pad"] = draw.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])
    else:
        settings["pads"] = ints(draw, 2 * rank, 0, 1)
        settings["dilations"] = ints(draw, rank, 1, 1 + dilate)
    return normal(2, 4, *ints(draw, rank, 5, 8)), settings


def conv(draw):
    (x, settings), group = window(draw), draw.choice([1, 2])
    return one_node(
        "Conv", x, normal(6, 4 // group, *settings["kernel_shape"]), normal(6), group=group, **settings
    )


def conv_transpose(draw):
    (x, settings), group = window(draw), draw.choice([1, 2])
    if "pads" in settings:
        settings["output_padding"] = [draw.randrange(stride) for stride in settings["strides"]]
    return one_node(
        "ConvTranspose",
        x,
        normal(4, 3, *settings["kernel_shape"]),
        normal(3 * group),
        group=group,
        **settings,
    )


def max_pool(draw):
    x, settings = window(draw)
    return one_node("MaxPool", x, ceil_mode=draw.randint(0, "pads" in settings), **settings)


def average_pool(draw):
    x, settings = window(draw, dilate=False)
    ceil_mode = draw.randint(0, "pads" in settings)
    return one_node("AveragePool", x, ceil_mode=ceil_mode, count_include_pad=draw.randint(0, 1), **settings)


def resize(draw):
    settings = {
        "mode": draw.choice(["nearest", "linear", "cubic"]),
        "nearest_mode": draw.choice(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]),
        "coordinate_transformation_mode": draw.choice(
            ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
        ),
    }
    if settings["mode"] == "cubic":
        settings |= {"cubic_coeff_a": draw.choice([-0.5, -0.75]), "exclude_outside": draw.randint(0, 1)}
    scales = np.float32([1, 1, *draw.choices([0.5, 0.7, 1.5, 2, 3], k=2)])
    target = (scales,) if draw.random() < 0.5 else (None, [1, 2, *ints(draw, 2, 2, 12)])
    return one_node("Resize", normal(1, 2, 10, 7), None, *target, **settings)


def old_resize(draw):
    scales = np.float32([1, 1, *draw.choices([1, 1.5, 2], k=2)])
    op, opset = draw.choice([("Upsample", 9), ("Resize", 10)])
    return one_node(op, normal(1, 2, 4, 6), scales, opset=opset, mode=draw.choice(["nearest", "linear"]))


def pad(draw):
    mode = draw.choice(["constant", "reflect", "edge", "wrap"])
    pads = ints(draw, 6, -1 if mode == "constant" else 0, 2)
    return one_node("Pad", normal(3, 4, 5), pads, np.float32(1.5), mode=mode)


def slicing(draw):
    steps = draw.choices([1, 2, -1, -3], k=2)
    return one_node("Slice", normal(3, 4, 5), ints(draw, 2, -7, 7), ints(draw, 2, -7, 7), [-1, 1], steps)


def reduction(draw):
    op = "Reduce" + draw.choice(["Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSumExp"])
    axes, keepdims = draw.sample([0, -1, 1], draw.randint(1, 3)), draw.randint(0, 1)
    if draw.random() < 0.5:
        return one_node(op, normal(2, 3, 4), axes, keepdims=keepdims)
    return one_node(op, normal(2, 3, 4), opset=11, axes=axes, keepdims=keepdims)


def softmax(draw):
    op, opset = draw.choice(["Softmax", "LogSoftmax"]), draw.choice([11, 13])
    return one_node(op, normal(2, 3, 4), opset=opset, axis=draw.randint(-3, 2))


def gather(draw):
    indices = np.reshape(ints(draw, 4, -3, 2), draw.choice([(4,), (2, 2)]))
    return one_node(
        "Gather", normal(3, 4, 5), draw.choice([indices, indices.flat[0]]), axis=draw.randint(-3, 2)
    )


def recurrent(draw):
    (op, gates), sides = draw.choice([("LSTM", 4), ("GRU", 3)]), draw.randint(1, 2)
    weights = (
        normal(sides, gates * 3, 4),
        normal(sides, gates * 3, 3, seed=1),
        normal(sides, gates * 6, seed=2),
    )
    settings = {"hidden_size": 3, "direction": ["forward", "bidirectional"][sides - 1]}
    settings |= {"linear_before_reset": 1} if op == "GRU" else {}
    return one_node(op, normal(5, 2, 4), *weights, None, normal(sides, 2, 3), outputs=gates - 1, **settings)


def attention(draw):
    heads = draw.choice([2, 4])
    mask = draw.choice([None, normal(5, 5), (normal(5, 5) > 0) | np.eye(5, dtype=bool)])
    k, v = normal(1, heads, 5, 8, seed=1), normal(1, heads, 5, 8, seed=2)
    return one_node("Attention", normal(1, 4, 5, 8), k, v, mask, opset=23, is_causal=draw.randint(0, 1))


def elementwise(draw):
    ops = "Elu Selu Celu HardSigmoid HardSwish LeakyRelu Mish Softplus Softsign Round Sign Erf"
    return one_node(draw.choice(ops.split()), normal(50) * 4)


def integers(draw):
    return one_node(
        draw.choice(["Div", "Mod", "Max"]), np.array(ints(draw, 8, -9, 9)), draw.choices([-4, 3], k=8)
    )


KINDS = [conv, conv_transpose, max_pool, average_pool, resize, old_resize, pad, slicing]
KINDS += [reduction, softmax, gather, recurrent, attention, elementwise, integers]


@pytest.mark.parametrize("kind", KINDS)
def test_torch_agrees_with_onnxruntime(kind):
    for seed in range(40):
        proto, model = kind(random.Random(seed))
        assert engine_for(model.nodes[0], model.opset) == "torch"
        expected = open_session(proto.SerializeToString(), threads=1).run(None, model.inputs)
        untouched = model.inputs["x"].copy()
        actual = walk.outputs(model, model.inputs).values()
        for value, got, wanted in zip(model.graph.outputs, actual, expected, strict=True):
            result = compare(got, wanted)
            assert result.match, f"seed {seed}: {result.note}: {proto.graph.node[0]}"
            assert static_shape(value) == wanted.shape, f"seed {seed}: {proto.graph.node[0]}"
        np.testing.assert_array_equal(model.inputs["x"], untouched)


def test_no_argument_of_any_opset_is_overlooked():
    assert set(FUNCTIONS) == TORCH_OPS
    implied = {"kernel_shape", "hidden_size", "num_outputs", "sorted", "stash_type"}
    only_in_declined_nodes = {"direction", "linear_before_reset", "storage_order", "momentum"}
    only_in_declined_nodes |= {"roi", "extrapolation_value", "saturate", "round_mode"}
    for name, function in FUNCTIONS.items():
        count, keywords = parameters(function)
        for opset in range(7, onnx.defs.onnx_opset_version() + 1):
            if schema := onnx_schema(name, opset):
                formals = {*schema.attributes, *(formal.name for formal in schema.inputs[count or 99 :])}
                assert formals - keywords - set(UNSUPPORTED.get(name, ())) <= implied | only_in_declined_nodes


def test_what_torch_cannot_do_exactly_goes_to_onnxruntime():
    _, model = one_node(
        "Resize", normal(1, 1, 8, 8), None, None, [1, 1, 3, 3], mode="linear", antialias=1, exclude_outside=1
    )
    assert fallback_for(model.nodes[0], model, "cpu").engine == "onnxruntime"
    expected = torch.nn.functional.interpolate(
        to_torch(model.inputs["x"]), 3, mode="bilinear", antialias=True
    )
    assert compare(walk.outputs(model, model.inputs)["y0"], expected.numpy()).match


def test_bfloat16_is_widened_where_onnxruntime_has_no_kernel():
    x = normal(2, 8).astype(ml_dtypes.bfloat16)
    _, model = one_node("LpNormalization", x, opset=22)
    expected = to_numpy(torch.nn.functional.normalize(to_torch(x)))
    assert compare(walk.outputs(model, model.inputs)["y0"], expected).match


def test_an_op_that_nothing_runs_says_so():
    _, model = one_node("Max", np.ones(2, np.uint16), np.ones(2, np.uint16))
    with pytest.raises(PorttuiError, match=r"Neither PyTorch nor onnxruntime can run Max .*u16\[2\]"):
        fallback_for(model.nodes[0], model, "cpu")


def test_an_op_is_not_run_at_an_opset_where_it_meant_something_else():
    newest = onnx.defs.onnx_opset_version()
    _, model = one_node("ScatterND", normal(2), [[0]], normal(1), opset=newest, reduction="mean")
    with pytest.raises(PorttuiError, match="Neither PyTorch nor onnxruntime"):
        walk.outputs(model, model.inputs)


def test_a_fused_node_runs_its_body():
    _, model = one_node("Mul", normal(3), np.float32(2))
    x = ir.Value(name="outer")
    fused = ir.Node(
        FUSED_DOMAIN, "Double", [x], [ir.AttrGraph("body", model.graph)], outputs=[ir.Value(name="y")]
    )
    assert fallback_for(fused, model, "cpu")(torch.ones(3))[0].tolist() == [2, 2, 2]


def test_a_signature_has_absent_inputs_and_defaults():
    _, model = one_node("Clip", normal(3), None, np.float32(1))
    assert arguments(model.nodes[0], 19) == [
        Argument("input", "tensor", (0,)),
        Argument("min", "optional"),
        Argument("max", "optional", (2,)),
    ]
    _, model = one_node("Softmax", normal(2, 3), opset=11)
    assert arguments(model.nodes[0], 11)[1] == Argument("axis", "attribute", value=1)


def test_with_no_gpu_in_sight_pytorch_takes_the_cpu_and_says_so(monkeypatch):
    events = []
    monkeypatch.setattr(progress, "_listeners", [events.append])
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    assert torch_device("gpu").type == "cpu" and "run on the CPU" in events[0]["text"]
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    with pytest.raises(PorttuiError, match="gpu:99") as refused:
        torch_device("gpu:99")
    assert refused.value.exit_code == 3
