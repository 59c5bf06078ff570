"""Tiles that are called exact give the whole picture's result, by the primitives' meaning in numpy."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from media.clips import plan_of
from onnx_models import normal

from porttui import prims as px
from porttui.errors import PorttuiError
from porttui.lowerings.convolution import conv, conv_transpose
from porttui.lowerings.resize import resize
from porttui.lowerings.shapes import depth_to_space, space_to_depth
from porttui.media.fitting import Sizing, fit_for
from porttui.prims.in_numpy import evaluate


def weights(*shape):
    return px.constant(normal(*shape, seed=sum(shape)) / 4)


def convolved(x, size=3, channels=3, stride=1, dilation=1):
    filters, pads = weights(channels, x.shape[1], size, size), [size // 2 * dilation] * 4
    return px.apply("tanh", conv(x, filters, pads=pads, strides=[stride] * 2, dilations=[dilation] * 2))


def scaled(x, factor, **how):
    return resize(x, None, px.constant([1, 1, factor, factor], "f4"), **how)


def windowed(x):
    """Attention inside windows of 4x4."""
    _, channels, height, width = x.shape
    blocks = px.transpose(px.reshape(x, (channels, height // 4, 4, width // 4, 4)), (1, 3, 2, 4, 0))
    tokens = px.reshape(blocks, (-1, 16, channels))
    mixed = px.reshape(px.attention(tokens, tokens, tokens, 1.0, weights(16, 16)), blocks.shape)
    return px.reshape(px.transpose(mixed, (4, 0, 2, 1, 3)), x.shape)


def coordinates(x):
    return px.constant(np.linspace(0, 1, x.shape[2], dtype="f4").reshape(1, 1, -1, 1))


LOCAL = {
    "conv": convolved,
    "dilated": lambda x: convolved(x, dilation=2),
    "shift": lambda x: px.pad(x, [(0, 0), (0, 0), (2, -2), (-1, 1)]),
    "pool": lambda x: px.pool("max", x, [3, 3], [1, 1], [(1, 1)] * 2, [1, 1]),
    "bilinear": lambda x: x + scaled(convolved(x, stride=2), 2, mode="linear"),
    "transposed": lambda x: x + conv_transpose(convolved(x, stride=2), weights(3, 3, 2, 2), strides=[2, 2]),
    "shuffled": lambda x: depth_to_space(convolved(space_to_depth(x, blocksize=2), 1, 12), blocksize=2),
    "channel norm": lambda x: px.softmax(x, 1),
    "windows": windowed,
}
GLOBAL = {
    "channel attention": lambda x: x * px.mean(x, [2, 3]),
    "coordinates": lambda x: x + coordinates(x),
    "coordinates as a channel": lambda x: convolved(px.concat([x, px.broadcast(coordinates(x), x.shape)], 1)),
    "size": lambda x: x / x.shape[3],
    "flip": lambda x: x + x[..., ::-1],
    "corners": lambda x: (
        x + scaled(convolved(x, stride=2), 2, mode="linear", coordinate_transformation_mode="align_corners")
    ),
}


class Net:
    def __init__(self, function, side=32, is_fixed=False, **others):
        self.function, self.example = function, {"x": (1, 3, side, side), **others}
        self.is_fixed = False
        self.plan = plan_of(self.example, self.outputs_for(self.example))
        self.is_fixed = is_fixed

    def trace(self, shapes):
        inputs = {name: px.placeholder("f4", shape) for name, shape in shapes.items()}
        try:
            return None if self.is_fixed and shapes != self.example else (inputs, self.function(**inputs))
        except (px.Declined, ValueError):
            return None

    def outputs_for(self, shapes):
        return (trace := self.trace(shapes)) and {name: t.shape for name, t in trace[1].items()}

    def __call__(self, inputs):
        outputs = self.function(**{name: px.constant(x) for name, x in inputs.items()})
        return dict(zip(outputs, evaluate(list(outputs.values())), strict=True))

    def fit(self, size, tile=None, has_state=False):
        return fit_for(self.plan, Sizing(self.outputs_for, self.trace), size, tile, has_state, "it")

    def error(self, fit):
        inputs = {name: normal(*shape) for name, shape in self.plan.shapes(fit.padded).items()}
        tiled, whole = fit.run(self, inputs), self(inputs)
        return max(np.abs(tiled[name] - whole[name]).max() for name in whole)


def chain(names, scale=1):
    def function(x):
        for name in names:
            x = (LOCAL | GLOBAL)[name](x)
        return {"y": scaled(x, scale, mode="cubic")}

    return function


@settings(max_examples=25)
@given(
    st.lists(st.sampled_from(list(LOCAL)), min_size=1, max_size=3),
    st.sampled_from([1, 2, 0.5]),
    st.tuples(st.integers(20, 130), st.integers(49, 130)),
    st.booleans(),
)
@example(["shuffled", "shift"], 2, (20, 49), False)
@example(["shift", "transposed"], 1, (50, 49), True)
def test_a_local_model_is_exact(names, scale, size, is_fixed):
    net = Net(chain(names, scale), 48, is_fixed)
    fit = net.fit(size, None if is_fixed else 48)
    assert fit.tiles > 1 and not fit.is_blended and net.error(fit) < 1e-5
    assert is_fixed or (max(fit.rows.tile, fit.columns.tile) <= 48 and max(np.subtract(fit.padded, size)) < 4)


@pytest.mark.parametrize("name", GLOBAL)
def test_any_other_is_blended_and_says_so(name):
    net = Net(chain(["conv", name]))
    assert net.fit((76, 106)).tiles == 1
    assert "approximate" in "".join(net.fit((76, 106), 48).notes())


def test_blending_keeps_what_tiles_agree_on():
    net = Net(lambda x: {"y": scaled(x + 0 * px.mean(x, [2, 3]), 2)}, is_fixed=True)
    assert (fit := net.fit((75, 106))).is_blended and net.error(fit) < 1e-5


def test_the_overlap_is_the_receptive_field():
    rows = Net(chain(["conv", "dilated"]), is_fixed=True).fit((84, 32)).rows
    assert (rows.starts, rows.cuts) == ([0, 26, 52], [0, 29, 55, 84])


def test_state_is_stitched_unless_the_model_keeps_it():
    def recurrent(x, h):
        h = convolved(h, 3, 5) + convolved(x, 3, 5, 2)
        return {"y": x + scaled(convolved(h), 2), "h_out": h}

    net = Net(recurrent, h=(1, 5, 16, 16))
    fit = net.fit((75, 106), 40)
    assert fit.padded == (76, 106) and fit.tiles > 1 and net.error(fit) < 1e-5
    with pytest.raises(PorttuiError, match="state cannot be split"):
        net.fit((75, 106), 40, has_state=True)
