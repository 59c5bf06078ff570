"""The lowerings on real MAX. All the cases here share one compile."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from lowerings import fused_sweeps, image_sweeps, kernel_sweeps, quantized_sweeps, tensor_sweeps
from lowerings.cases import Case, Fixed, compile_together, drawn, fixed, sweeps_in
from onnx import TensorProto

from porttui.jobs import init
from porttui.planning.port import open_port
from porttui.running import Hybrid

pytestmark = pytest.mark.slow

SWEEPS = {sweep.__name__: drawn(sweep, 6) for sweep in sweeps_in(image_sweeps, tensor_sweeps, fused_sweeps)}
SWEEPS |= {sweep.__name__: drawn(sweep, 40) for sweep in sweeps_in(kernel_sweeps, quantized_sweeps)}

IMAGE = torch.randn(1, 8, 6, 8, generator=torch.Generator().manual_seed(0))
FILTERS = torch.randn(8, 8, 3, 3, generator=torch.Generator().manual_seed(1))
WINDOW = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
POINTWISE = FILTERS[..., :1, :1]
LARGE = np.array([2**53 + 1, -9])

# Where MAX's own op gives another answer than PyTorch's, or does not compile.
QUIRKS = {
    "an average leaves padding out": Case(
        "AveragePool", IMAGE, expected=F.avg_pool2d(IMAGE, 3, 2, 1, False, False), **WINDOW
    ),
    "an average in ceil mode": Case(
        "AveragePool",
        IMAGE,
        ceil_mode=1,
        count_include_pad=1,
        expected=F.avg_pool2d(IMAGE, 3, 2, 1, True),
        **WINDOW,
    ),
    "a padded maximum in ceil mode": Case(
        "MaxPool", IMAGE - 9, ceil_mode=1, expected=F.max_pool2d(IMAGE - 9, 3, 2, 1, ceil_mode=True), **WINDOW
    ),
    "nearest resize": Case(
        "Resize",
        *(IMAGE, None, None, fixed([1, 8, 9, 5])),
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
        expected=F.interpolate(IMAGE, (9, 5)),
    ),
    "relu keeps NaN": Case("Relu", np.float32([np.nan, -1, 2]), expected=np.float32([np.nan, 0, 2])),
    "int64 division": Case("Div", LARGE, np.array([1, 4]), expected=np.array([2**53 + 1, -2])),
    "transposed convolution": Case(
        "ConvTranspose", IMAGE, FILTERS, strides=[2, 2], expected=F.conv_transpose2d(IMAGE, FILTERS, stride=2)
    ),
    "a constant 1x1 filter": Case(
        "Conv", IMAGE, Fixed(POINTWISE.numpy()), expected=F.conv2d(IMAGE, POINTWISE)
    ),
    "the edge rows of a padded convolution": Case(
        "Conv", IMAGE, FILTERS, pads=[2] * 4, expected=F.conv2d(IMAGE, FILTERS, padding=2)
    ),
    "a float16 sum": Case("ReduceSum", np.ones(3000, np.float16), keepdims=0, expected=np.float16(3000)),
    "a cast to bool": Case("Cast", np.float32([0.5, 0, 256]), to=TensorProto.BOOL),
}

SIZES = np.float32([0, 1e-20, 1e-6, 1e-3, 0.3, 0.5, 0.999, 1, 1.5, 2.5, 7, 20, 80, 1e4, 1e25, np.inf, np.nan])
EXTREMES = np.concatenate([SIZES, -SIZES])
FUNCTIONS = {
    name: getattr(torch, name.lower())
    for name in (
        *(
            "Abs",
            "Neg",
            "Floor",
            "Ceil",
            "Round",
            "Reciprocal",
            "Sqrt",
            "Exp",
            "Expm1",
            "Log",
            "Log1p",
            "Erf",
        ),
        *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh"),
        *("Sigmoid", "Relu", "Selu", "Celu"),
    )
} | {"Elu": F.elu, "Softplus": F.softplus, "Softsign": F.softsign, "Mish": F.mish, "HardSwish": F.hardswish}
UNARY = {name: Case(name, EXTREMES, opset=29) for name in FUNCTIONS}


@pytest.fixture(scope="module", autouse=True)
def _compiled():
    compile_together(
        [*(case for cases in SWEEPS.values() for case in cases), *QUIRKS.values(), *UNARY.values()]
    )


@pytest.mark.parametrize("name", SWEEPS)
def test_a_sweep_gives_what_the_reference_gives(name):
    for case in SWEEPS[name]:
        case.check(case.on_max())


@pytest.mark.parametrize("name", QUIRKS)
def test_a_quirk_of_max_is_avoided(name):
    QUIRKS[name].check(QUIRKS[name].on_max())


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_is_accurate_from_tiny_values_to_infinity(name):
    expected = FUNCTIONS[name](torch.from_numpy(EXTREMES).double()).float()
    np.testing.assert_allclose(UNARY[name].on_max()[0], expected, rtol=2e-5, atol=1e-30)


def test_an_axis_given_as_an_input_is_read_again_on_each_run(tmp_path):
    x = np.arange(9, dtype=np.float32).reshape(3, 3)
    case = Case("ReduceSum", x, np.array([0]), keepdims=0)
    (tmp_path / "model.onnx").write_bytes(case.proto.SerializeToString())
    np.savez(tmp_path / "inputs.npz", **case.feeds)
    init.run(tmp_path, "model.onnx", "inputs.npz")
    port = open_port(tmp_path)
    hybrid = Hybrid(port)
    for axis in (0, 1, 0):
        assert hybrid({"in0": x, "in1": np.array([axis])})["out0"].tolist() == x.sum(axis).tolist()
    assert port.counts()["fallback"] == 0
