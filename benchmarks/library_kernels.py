"""Time the kernel library on model-sized inputs, beside PyTorch, or onnxruntime where PyTorch has no such op.

    python benchmarks/library_kernels.py

A time covers the whole op on the quick build, with any change of layout, after its output has been checked.
"""

import os
import statistics
import sys
import time
import timeit
from functools import partial

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnx
import onnxruntime
import torch
import torch.nn.functional as F
from commands import parser_for

from porttui import lowerings
from porttui import prims as px
from porttui.checking.compare import compare
from porttui.prims.buffers import to_array, to_buffer
from porttui.prims.evaluation import evaluating
from porttui.sessions import session_for

OPSET = 19


def on_onnxruntime(op, inputs, attributes):
    feeds = {f"in{i}": x.numpy() for i, x in enumerate(inputs)}
    typed = [
        onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    node = onnx.helper.make_node(op, list(feeds), ["y"], **attributes)
    graph = onnx.helper.make_graph([node], op, typed, [onnx.ValueInfoProto(name="y")])
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", OPSET)], ir_version=10)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return lambda: session.run(None, feeds)[0]


def warp(channels, *size, mode="bilinear"):
    """An image, and a grid that moves each pixel a little, as a flow field does."""
    shape = (1, channels, *size)
    grid = F.affine_grid(torch.eye(len(size), len(size) + 1)[None], shape, False)
    inputs = [torch.randn(shape), grid + 0.02 * torch.randn_like(grid)]
    return "GridSample", inputs, {"mode": mode}, partial(F.grid_sample, mode=mode, align_corners=False)


def fourier(shape, axis):
    def in_torch(x):
        is_real = shape[-1] == 1
        y = (
            torch.fft.rfft(x[..., 0], dim=axis)
            if is_real
            else torch.fft.fft(torch.view_as_complex(x), dim=axis)
        )
        return torch.view_as_real(y)

    return "DFT", [torch.randn(shape)], {"axis": axis, "onesided": int(shape[-1] == 1)}, in_torch


def boxes(count, extent):
    corners = torch.rand(count, 2) * extent * 0.7
    return torch.cat([corners, corners + torch.rand(count, 2) * extent * 0.3], 1)


def workloads():
    """By name: the op, its inputs and attributes, and PyTorch's function if it has one."""
    deform = [torch.randn(shape) for shape in ((1, 64, 96, 96), (64, 64, 3, 3), (1, 72, 96, 96))]
    regions = [torch.randn(1, 256, 50, 68), boxes(300, 50), torch.zeros(300, dtype=torch.int64)]
    detections = [boxes(8400, 640)[None], torch.rand(1, 80, 8400) ** 50, *map(torch.tensor, (100, 0.5, 0.25))]
    return {
        "GridSample 3x720x1280": warp(3, 720, 1280),
        "GridSample 64x128x128": warp(64, 128, 128),
        "GridSample cubic 3x512x512": warp(3, 512, 512, mode="bicubic"),
        "GridSample 32x16x64x64": warp(32, 16, 64, 64),
        "DeformConv 64x96x96": ("DeformConv", deform, {"pads": [1] * 4, "offset_group": 4}, None),
        "RoiAlign 300 of 256x7x7": (
            "RoiAlign",
            regions,
            {"output_height": 7, "output_width": 7, "sampling_ratio": 2},
            None,
        ),
        "MaxRoiPool 300 of 256x7x7": (
            "MaxRoiPool",
            [regions[0], F.pad(regions[1], (1, 0))],
            {"pooled_shape": [7, 7]},
            None,
        ),
        "DFT real rows 192x64x64": fourier((192, 64, 64, 1), 2),
        "DFT columns 192x64x33": fourier((192, 64, 33, 2), 1),
        "DFT real 3000x400": fourier((3000, 400, 1), 1),
        "NMS 80x8400": ("NonMaxSuppression", detections, {}, None),
    }


def traced(op, inputs, attributes):
    """The placeholders, which hold their buffers, and the result. Scalars and filters are constants."""
    tensors = [
        px.constant(x.numpy())
        if x.ndim == 0 or (op, i) == ("DeformConv", 1)
        else px.placeholder(x.numpy().dtype, x.shape, to_buffer(x.numpy(), "cpu"))
        for i, x in enumerate(inputs)
    ]
    return [x for x in tensors if not x.is_constant], lowerings.find(op, OPSET, "mojo")(
        *tensors, **attributes
    )


def retraced(op, inputs, attributes):
    """The number of boxes kept depends on the data, so NMS is traced on every run, and timed that way."""
    evaluator = session_for()
    with evaluating(evaluator):
        return [y.data for y in evaluator.compute([traced(op, inputs, attributes)[1]])]


def medians_ms(*functions):
    """In turns, so that a drift in the machine hits each alike."""
    times = [[] for _ in functions]
    for _ in range(12):
        for function, found in zip(functions, times, strict=True):
            time.sleep(0.1)  # Lets the other side's threads stop spinning.
            function()
            found += timeit.repeat(function, number=1, repeat=7)
    return [1000 * statistics.median(found) for found in times]


def main():
    parser_for(__doc__).parse_args()
    torch.manual_seed(0)
    cases = workloads()
    traces = {name: traced(*case[:3]) for name, case in cases.items() if case[0] != "NonMaxSuppression"}
    session = session_for()
    executables = {name: session.build(inputs, [y]) for name, (inputs, y) in traces.items()}
    session.prepare(executables.values())
    print("| Workload | porttui, ms | Reference, ms | Ratio | Reference |\n|---|---|---|---|---|")
    for name, (op, inputs, attributes, in_torch) in cases.items():
        if name in traces:
            ours = partial(executables[name], *(x.data for x in traces[name][0]))
        else:
            ours = partial(retraced, op, inputs, attributes)
        theirs = partial(in_torch, *inputs) if in_torch else on_onnxruntime(op, inputs, attributes)
        if not (comparison := compare(to_array(ours()[0]), np.asarray(theirs()))).match:
            sys.exit(f"{name} is wrong: {comparison.note}")
        reference = "PyTorch" if in_torch else "onnxruntime"
        own, other = medians_ms(ours, theirs)
        print(f"| {name} | {own:.2f} | {other:.2f} | {own / other:.2f} | {reference} |")
    return 0


if __name__ == "__main__":
    sys.exit(main())
