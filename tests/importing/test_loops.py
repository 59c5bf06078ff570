"""Loops that build a list import with no sequence left, for any number of steps."""

import numpy as np
import pytest
from onnx_models import normal, project_of, save_onnx

from porttui.checking.compare import compare
from porttui.importing import load_model
from porttui.reference import walk
from porttui.reference.original import load_original
from porttui.tracing import lacks

LOOP = """g (float[2,3] x) => (float[] y, float[2,3] last, int64 count) {{
    yes = Constant<value = bool {{1}}>()  end = Constant<value = int64 {{-1}}>()  start = {start}
    state, items = Loop(trips, yes, x, start) <body = b (int64 i, bool going, float[2,3] old, seq(float) some)
        => (bool again, float[2,3] new, seq(float) more) {{
            new = Mul(old, half)  peak = ReduceMax<keepdims = 0>(new)  again = {again}
            item = {item}  more = SequenceInsert(some, item) }}>
    y = ConcatFromSequence<axis = {axis}, new_axis = {new_axis}>(items)
    last = SequenceAt(items, end)  count = SequenceLength(items) }}"""


def checked(folder, trips, samples, item="Tanh(new)", start="SequenceEmpty()", **parts):
    weights = {"trips": np.int64(trips), "half": np.float32(0.5)}
    save_onnx(folder / "m.onnx", LOOP.format(item=item, start=start, **parts), weights)
    project = project_of(folder, "m.onnx", x=samples[0])
    model = load_model(project)
    for x in samples:
        expected = load_original(project, model)({"x": x})
        assert all(compare(y, expected[name]).match for name, y in walk.outputs(model, {"x": x}).items())
    return model


@pytest.mark.parametrize("seed", range(12))
def test_a_list_becomes_tensors(tmp_path, seed):
    rng = np.random.default_rng(seed)
    is_fixed, new_axis = seed % 2, int(rng.integers(2))
    model = checked(
        tmp_path,
        int(rng.integers(1, 5)) if is_fixed else 99,
        [gain * np.abs(normal(2, 3, seed=seed)) for gain in (1, 40)],
        start=rng.choice(["SequenceEmpty()", "SequenceConstruct(x, x)"]),
        again="Identity(going)" if is_fixed else "Greater(peak, half)",
        axis=rng.integers(-2, 2 + new_axis),
        new_axis=new_axis,
    )
    assert not any(lacks(node, model.opset) for node in model.nodes)
    assert ("Loop" in [node.op_type for node in model.nodes]) != is_fixed


def test_items_whose_shape_depends_on_the_data_stay_a_sequence(tmp_path):
    item = "Compress<axis = 0>(new, rows)"
    again = """Greater(peak, half)  columns = Constant<value_ints = [1]>()
        tops = ReduceMax<keepdims = 0>(new, columns)  rows = Greater(tops, half)"""
    model = checked(tmp_path, 2, [np.float32([[9] * 3, [5] * 3])], item, again=again, axis=0, new_axis=0)
    assert any("sequence" in (lacks(node, model.opset) or "") for node in model.nodes)
