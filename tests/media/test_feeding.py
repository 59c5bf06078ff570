"""Which way a model is fed, and which frames each call gets."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from media.clips import PICTURE, plan_of

from porttui.errors import PorttuiError
from porttui.media.feeding import Feeder, Given
from porttui.media.fitting import fit_for
from porttui.media.frames import Frame
from porttui.media.layouts import Layout
from porttui.media.settings import LAYOUTS, ImageSettings

P, HIDDEN, LARGE = PICTURE, (1, 8, 8, 8), (1, 3, 32, 32)
NTCHW = ImageSettings(layout="NTCHW")


@pytest.mark.parametrize(
    ("inputs", "outputs", "feed", "state"),
    [
        ({"x": P}, {"y": LARGE}, "frame", {}),
        ({"x": P, "sigma": (1,)}, {"y": P, "score": (1,)}, "frame", {}),
        ({"img0": P, "img1": P, "timestep": (1,)}, {"y": P, "warped": P}, "pair", {}),
        ({"x": (1, 6, 16, 16)}, {"y": P}, "pair", {}),
        ({"x": (1, 15, 16, 16)}, {"y": P}, "window", {}),
        ({"prev": P, "cur": P, "next": P}, {"y": P}, "window", {}),
        ({"x": (1, 5, 3, 16, 16)}, {"y": LARGE}, "window", {}),
        ({"x": (1, 3, 4, 16, 16)}, {"y": (1, 3, 4, 32, 32)}, "clip", {}),
        ({"x": P, "z": HIDDEN}, {"y": P, "output_1": HIDDEN}, "frame", {"z": "output_1"}),
        ({"x": P, "state": P}, {"output_0": P, "output_1": P}, "frame", {"state": "output_1"}),
        ({"x": P, "before": LARGE}, {"y": LARGE}, "frame", {"before": "y"}),
        ({"x": P, "prev_out": P}, {"y": P}, "frame", {"prev_out": "y"}),
        (
            {"x": P, "h": HIDDEN, "c": HIDDEN},
            {"y": P, "c_out": HIDDEN, "h_out": HIDDEN},
            "frame",
            {"h": "h_out", "c": "c_out"},
        ),
    ],
)
def test_the_feed_is_inferred(inputs, outputs, feed, state):
    plan = plan_of(inputs, outputs)
    assert (plan.feed, plan.state) == (feed, state)


@pytest.mark.parametrize(
    ("inputs", "outputs", "video", "words"),
    [
        (
            {"x": P, "h": HIDDEN, "c": HIDDEN},
            {"y": P, "a": HIDDEN, "b": HIDDEN},
            {},
            'state = { "h" = "a" } or',
        ),
        ({"x": P, "prev": P}, {"y": P}, {}, r'or frames = \["x", "prev"\]'),
        ({"x": P}, {"y": P}, {"output": "why"}, "'why', which the model has not"),
        ({"x": P, "h": HIDDEN}, {"y": P}, {"state": {"h": "y"}}, "types differ"),
        ({"x": P}, {"y": P}, {"feed": "pair"}, "takes 1 frame and gives 1"),
        ({"x": (1, 5)}, {"y": P}, {}, "not pictures"),
    ],
)
def test_doubt_and_wrong_settings_are_errors(inputs, outputs, video, words):
    with pytest.raises(PorttuiError, match=words):
        plan_of(inputs, outputs, **video)


@pytest.mark.parametrize("axes", LAYOUTS)
def test_packing_is_undone(axes):
    sizes = {"N": 2, "T": 4, "C": 3, "H": 5, "W": 6}
    layout = Layout(axes, tuple(sizes[axis] for axis in axes))
    frames = np.random.default_rng(0).random((layout.frames, layout.channels, 5, 6))
    packed = layout.pack(list(frames))
    assert packed.shape == layout.shape
    np.testing.assert_array_equal(layout.unpack(packed), frames)


def fed(plan, function, count, optional=()):
    """Frame n is n everywhere, at n seconds. Gives each result's time and value."""
    blank = np.zeros((3, 16, 16), np.uint8)
    frames = (Given(Frame(blank, "", None, Fraction(n)), np.full(blank.shape, n, "f4")) for n in range(count))
    feeder = Feeder(fit_for(plan, None, (16, 16), None, False, ""), lambda x: function(**x), {}, optional)
    return [(r.frame.time, r.frame.time if r.values is None else r.values[0, 0, 0]) for r in feeder(frames)]


@given(st.integers(1, 9), st.integers(2, 7))
def test_a_window_is_centred_and_repeats_the_ends(count, length):
    weights = 10.0 ** np.arange(length)
    plan = plan_of({"x": (1, length, 3, 16, 16)}, {"y": P}, None if length != 3 else NTCHW, feed="window")
    found = fed(plan, lambda x: {"y": np.einsum("ntchw,t->nchw", x, weights)}, count)
    assert found == [
        (n, np.clip(np.arange(length) + n - length // 2, 0, count - 1) @ weights) for n in range(count)
    ]


@given(st.integers(1, 20), st.integers(5, 8), st.integers(0, 2), st.booleans())
def test_clips_give_each_frame_once_with_its_context(count, length, overlap, has_state):
    shape, state = (1, length, 3, 16, 16), {"h": HIDDEN} if has_state else {}
    plan = plan_of({"x": shape} | state, {"y": shape} | state, overlap=overlap)

    def function(x, **state):
        context = np.minimum(x - x[:, :1], x[:, -1:] - x)
        return {"y": x + 100 * np.minimum(context, overlap), **state}

    assert fed(plan, function, count) == [(n, n + 100 * min(n, count - 1 - n, overlap)) for n in range(count)]


@pytest.mark.parametrize(("factor", "time"), [(2, {}), (8, {}), (5, {"t": (1,)})])
def test_a_pair_gives_the_frames_between(factor, time):
    plan = plan_of({"a": P, "b": P} | time, {"y": P}, factor=factor)
    found = fed(plan, lambda a, b, t=0.5: {"y": a + (b - a) * t}, 3)
    assert [moment for moment, _ in found] == [Fraction(n, factor) for n in range(2 * factor + 1)]
    assert [float(value) for _, value in found] == pytest.approx(np.linspace(0, 2, len(found)))


def test_state_starts_at_zero_or_is_left_out():
    plan = plan_of({"x": P, "old": P, "total": P}, {"y": P}, state={"old": "x", "total": "y"})

    def function(x, old, total=100):
        return {"y": total + x * old}

    assert [value for _, value in fed(plan, function, 4)] == [0, 0, 2, 8]
    assert [value for _, value in fed(plan, function, 4, {"total"})] == [100, 100, 102, 108]
