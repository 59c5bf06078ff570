import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx_models import normal, project_of, save_onnx

from porttui.checking.compare import compare
from porttui.errors import PorttuiError
from porttui.graph.nodes import describe, origin, subgraphs, used_values
from porttui.importing import limits, load_dynamic, load_model
from porttui.reference import walk
from porttui.reference.original import load_original

LINEAR = "g (float[N,40] x) => (float[N,40] y) { h = MatMul(x, w) y = Relu(h) }"
EXTERNAL = {"save_as_external_data": True, "location": "w.bin", "size_threshold": 0}


def imported(folder, text, weights=None, opset=18, **inputs):
    """The model, once it has matched onnxruntime."""
    save_onnx(folder / "m.onnx", text, weights, opset)
    project = project_of(folder, "m.onnx", **inputs)
    model = load_model(project)
    actual, expected = walk.outputs(model, model.inputs), load_original(project, model)(model.inputs)
    assert list(actual) == list(expected)
    assert all(compare(actual[name], expected[name]).match for name in expected)
    return model


def ops(model):
    return [node.op_type for node in model.nodes]


def linear(folder, **options):
    save_onnx(folder / "m.onnx", LINEAR, {"w": normal(40, 40)}, **options)
    return project_of(folder, "m.onnx", x=normal(2, 40))


def test_only_real_work_is_left(tmp_path):
    text = """g (float[N,3,4] x) => (float[N,12] y) {
        zero = Constant<value_ints = [0]>()  rest = Constant<value_ints = [-1]>()
        shape = Shape(x)  batch = Gather(shape, zero)  flat = Concat<axis = 0>(batch, rest)
        same = Identity(x)  kept = Dropout(same)  cast = Cast<to = 1>(kept)  dead = Exp(x)
        few = Less(zero, batch)
        y = If(few) <then_branch = a () => (float[N,12] r) { r = Reshape(cast, flat) },
                     else_branch = b () => (float[N,12] s) { s = Flatten(x) }>
    }"""
    model = imported(tmp_path, text, x=normal(2, 3, 4))
    assert ops(model) == ["Reshape"]
    assert describe(model.graph.outputs[0]) == "f32[2,12]"


def test_functions_are_inlined_with_their_attributes(tmp_path):
    text = """g (float[4] x) => (float[4] y) {
        h = local.leak<slope = 0.5>(x)  y = local.leak<slope = 0.25>(h) }
        <domain: "local", opset_import: ["": 18]> leak<slope>(a) => (b) {
        b = LeakyRelu<alpha: float = @slope>(a) }"""
    model = imported(tmp_path, text)
    assert [node.attributes["alpha"].value for node in model.nodes] == [0.5, 0.25]
    assert len({node.name for node in model.nodes}) == 2


def test_a_function_that_calls_itself_is_refused(tmp_path):
    text = """g (float[4] x) => (float[4] y) { y = local.f(x) }
        <domain: "local", opset_import: ["": 18, "local": 1]> f(a) => (b) { b = local.f(a) }"""
    with pytest.raises(PorttuiError, match=f"limit of {limits.MAX_NESTING}"):
        imported(tmp_path, text)


@pytest.mark.parametrize("opset", [11, 18])
def test_sequences_of_known_length_become_tensor_ops(tmp_path, opset):
    text = """g (float[3,4] x) => (float[4,4] y) {
        rows = SplitToSequence<keepdims = 0>(x)  first = SequenceAt(rows, zero)
        more = SequenceInsert(rows, first)  y = ConcatFromSequence<axis = 0, new_axis = 1>(more) }"""
    model = imported(tmp_path, text, {"zero": np.int64(0)}, opset)
    assert set(ops(model)) == {"Split", "Squeeze", "Unsqueeze", "Concat"}


def test_the_value_of_an_input_is_never_baked_in(tmp_path):
    text = "g (float[12] x, int64[2] to) => (float[A,B] y) { r = Reshape(x, to) y = Softmax(r) }"
    model = imported(tmp_path, text, x=normal(12), to=np.array([3, 4]))
    assert describe(model.graph.outputs[0]) == "f32[?,?]"
    assert walk.outputs(model, model.inputs | {"to": np.array([2, 6])})["y"].shape == (2, 6)


def test_a_loop_keeps_its_shapes_and_reaches_its_constants(tmp_path):
    text = """g (float[2] x) => (float[2] y, float[G] grown, float[3,2] all) {
        y, grown, all = Loop(three, , x, x) <body = b (int64 i, bool go, float[2] a, float[G] g)
            => (bool on, float[2] a2, float[H] g2, float[2] each) {
            two = Constant<value_float = 2.0>()  on = Identity(go)
            a2 = Mul(a, two)  g2 = Concat<axis = 0>(g, x)  each = Neg(a2) }> }"""
    model = imported(tmp_path, text, {"three": np.int64(3)})
    assert [describe(value) for value in model.graph.outputs] == ["f32[2]", "f32[?]", "f32[3,2]"]
    product = next(node for node in subgraphs(model.nodes[0])[0] if node.op_type == "Mul")
    assert product.inputs[1].const_value.numpy() == 2
    assert product.inputs[1] in used_values(model.nodes[0])


def test_old_files_list_weights_as_inputs_and_modules_in_names(tmp_path):
    text = 'g (float[4] x, float[4] w) => (float[4] y) { ["/layer1/layer1.0/conv/Add"] y = Add(x, w) }'
    model = imported(tmp_path, text, {"w": normal(4)}, opset=7)
    assert (list(model.inputs), model.opset) == (["x"], 7)
    assert origin(model.nodes[0]).module == "layer1.0.conv"


def test_outputs_that_are_inputs_or_constants_have_nodes(tmp_path):
    text = """g (float[2] x) => (float[2] a, float[2] b, float[2] c) {
        a = Identity(x)  b = Neg(w)  c = Identity(x) }"""
    assert ops(imported(tmp_path, text, {"w": normal(2)})) == ["Identity"] * 3


def test_big_and_random_constants_are_not_folded(tmp_path):
    text = """g (float[1] x) => (float[A,B] y, float[2] r) {
        t = Transpose(w)  y = Add(x, t)  r = RandomNormal<shape = [2]>() }"""
    save_onnx(tmp_path / "m.onnx", text, {"w": np.zeros((limits.MAX_FOLD_ELEMENTS // 2, 3), np.float32)})
    assert ops(load_model(project_of(tmp_path, "m.onnx"))) == ["Transpose", "Add", "RandomNormal"]


def test_onnxruntimes_own_ops_get_types(tmp_path):
    model = imported(tmp_path, "g (float[2,3] x) => (float[2,3] y) { h = com.microsoft.Gelu(x) y = Neg(h) }")
    assert describe(model.nodes[0].outputs[0]) == "f32[2,3]"


def test_external_data_stays_where_it_is_and_counts_in_the_fingerprint(tmp_path):
    project = linear(tmp_path, **EXTERNAL)
    before = load_model(project)
    assert sum(file.stat().st_size for file in project.results.rglob("*.bin")) == 0
    (tmp_path / "w.bin").unlink()
    (tmp_path / "w.bin").write_bytes(np.eye(40, dtype=np.float32).tobytes())
    after = load_model(project)
    assert after.fingerprint != before.fingerprint
    np.testing.assert_array_equal(walk.outputs(after, after.inputs)["y"], after.inputs["x"].clip(0))


@pytest.mark.parametrize(
    ("location", "cause"),
    [("../w.bin", "outside"), ("link.bin", "outside"), ("gone.bin", "missing"), ("short.bin", "too short")],
)
def test_bad_external_data(tmp_path, location, cause):
    linear(tmp_path, **EXTERNAL)
    (inner := tmp_path / "inner").mkdir()
    (inner / "link.bin").symlink_to(tmp_path / "w.bin")
    (inner / "short.bin").write_bytes(b"1234")
    model = onnx.load(tmp_path / "m.onnx", load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    (inner / "m.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(PorttuiError, match=cause):
        load_model(project_of(inner, "m.onnx", x=normal(2, 40)))


def test_the_cache_survives_damage_to_each_file(tmp_path):
    project = linear(tmp_path)
    model = load_model(project)
    expected = walk.outputs(model, model.inputs)["y"]
    files = sorted(project.results.glob("models/*/*"))
    assert len(files) == 4
    for file in files:
        data = bytearray(file.read_bytes())
        data[len(data) // 2] ^= 0x41
        file.write_bytes(data)
        again = load_model(project)
        assert again.fingerprint == model.fingerprint
        np.testing.assert_array_equal(walk.outputs(again, again.inputs)["y"], expected)


def test_two_processes_share_one_import_and_load_no_torch(tmp_path):
    linear(tmp_path)
    (tmp_path / "port.toml").write_text('[model]\npath = "m.onnx"\ninputs = "inputs.npz"')
    code = """if True:
        import pathlib, sys
        from porttui import importing, progress, project
        from porttui.reference.coverage import engine_for
        progress.listen(lambda event: event["event"] == "step" and print("importing"))
        model = importing.load_model(project.load_project(pathlib.Path()))
        print(engine_for(model.nodes[0], model.opset), "torch" in sys.modules)"""
    with ThreadPoolExecutor() as pool:
        runs = [
            pool.submit(subprocess.check_output, [sys.executable, "-c", code], cwd=tmp_path) for _ in "ab"
        ]
    assert sorted(run.result() for run in runs) == [b"importing\ntorch False\n", b"torch False\n"]


def test_a_moved_project_keeps_its_fingerprint(tmp_path):
    (tmp_path / "a").mkdir()
    before = load_model(linear(tmp_path / "a", **EXTERNAL)).fingerprint
    moved = (tmp_path / "a").rename(tmp_path / "b")
    assert load_model(project_of(moved, "m.onnx", 'inputs = "inputs.npz"')).fingerprint == before


def test_other_shapes_are_specialised_again_and_few_are_kept(tmp_path):
    project = linear(tmp_path)
    for batch in range(1, 8):
        model = load_model(project, {"x": normal(batch, 40, seed=1)})
        assert describe(model.graph.outputs[0]) == f"f32[{batch},40]"
    assert len(list(project.results.glob("models/*"))) == limits.CACHED_IMPORTS
    with pytest.raises(PorttuiError, match=r"expected to be f32\[N,40\], but is given as f32\[2,41\]"):
        load_model(project, {"x": normal(2, 41)})


def test_dynamic_dimensions_stay_symbolic(tmp_path):
    text = """g (float[2,3,4] x) => (float[2,12] y) {
        shape = Shape(x)  batch = Gather(shape, zero)  rows = Gather(shape, one)
        to = Concat<axis = 0>(batch, rest)  flat = Reshape(x, to)
        scale = Cast<to = 1>(rows)  y = Mul(flat, scale) }"""
    save_onnx(tmp_path / "m.onnx", text, {"zero": [0], "one": [1], "rest": [-1]})
    model = load_dynamic(project_of(tmp_path, "m.onnx", "[model.dynamic]\nx = { batch = 0 }"))
    assert ops(model) == ["Shape", "Gather", "Concat", "Reshape", "Mul"]
    assert str(model.graph.outputs[0].shape) == "[batch,12]"
    np.testing.assert_array_equal(walk.outputs(model, {"x": normal(5, 3, 4)})["y"], normal(5, 12) * 3)


def test_an_op_that_pins_a_dynamic_dimension_is_named(tmp_path):
    text = 'g (float[2,6] x) => (float[2,2,3] y) { h = Relu(x) ["/head/Reshape"] y = Reshape(h, to) }'
    save_onnx(tmp_path / "m.onnx", text, {"to": [2, 2, 3]})
    with pytest.raises(PorttuiError, match=r"Reshape \(node /head/Reshape, head\) fixes the size of batch"):
        load_dynamic(project_of(tmp_path, "m.onnx", "[model.dynamic]\nx = { batch = 0 }"))


def test_too_many_nodes_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_NODES", 1)
    with pytest.raises(PorttuiError, match="limit of 1 nodes"):
        load_model(linear(tmp_path))


def test_truncated_and_mutated_files_import_or_are_refused(tmp_path):
    text = """g (float[1,2,6,6] x) => (float[1,8] y) {
        c = Conv<pads = [1, 1, 1, 1]>(x, w)  p = MaxPool<kernel_shape = [3, 3], strides = [3, 3]>(c)
        s = Shape<end = 1>(p)  to = Concat<axis = 0>(s, rest)  y = Reshape(p, to) }"""
    path = save_onnx(tmp_path / "m.onnx", text, {"w": normal(2, 2, 1, 1), "rest": [-1]})
    whole, draw, refused = path.read_bytes(), random.Random(0), 0
    for trial in range(200):
        data = bytearray(whole[: draw.randrange(len(whole))] if trial % 4 == 0 else whole)
        if trial % 4:
            data[draw.randrange(len(data))] = draw.randrange(256)
        path.write_bytes(data)
        try:
            load_model(project_of(tmp_path, "m.onnx"))
        except PorttuiError as error:
            assert error.hint and error.exit_code == 2
            refused += 1
    assert 50 < refused < 200


def test_two_weights_files_that_trade_contents_are_another_model(tmp_path):
    text = "g (float[4] x) => (float[4] y) { h = Mul(x, a) y = Add(h, b) }"
    weights = {"a": normal(4), "b": normal(4, seed=1)}
    options = {"save_as_external_data": True, "all_tensors_to_one_file": False, "size_threshold": 0}
    save_onnx(tmp_path / "m.onnx", text, weights, **options)
    before = load_model(project := project_of(tmp_path, "m.onnx")).fingerprint
    for name, other in ("ab", "ba"):
        (tmp_path / name).write_bytes(weights[other].tobytes())
    assert load_model(project).fingerprint != before


@pytest.mark.parametrize("domain", ["torch.op", "porttui.fused"])
def test_a_file_cannot_hold_porttuis_own_nodes(tmp_path, domain):
    model = onnx.load(save_onnx(tmp_path / "m.onnx", "g (float[4] x) => (float[4] y) { y = Neg(x) }"))
    model.graph.node[0].domain, model.graph.node[0].op_type = domain, "aten.neg.default"
    onnx.save(model, tmp_path / "m.onnx")
    with pytest.raises(PorttuiError, match=f"m.onnx has a node in the domain {domain}"):
        load_model(project_of(tmp_path, "m.onnx"))


def test_an_output_that_is_listed_twice_counts_once(tmp_path):
    model = imported(tmp_path, "g (float[4] x) => (float[4] y, float[4] y) { y = Neg(x) }")
    assert (model.output_names, len(model.graph.outputs)) == (["y"], 1)


@pytest.mark.parametrize("holder", ["a function's default", "a list"])
def test_an_attribute_cannot_name_data_outside_the_folder(tmp_path, holder):
    text = """g (float[400] x) => (float[400] y) { y = local.shift(x) }
        <domain: "local", opset_import: ["": 18]> shift<by: tensor = float[1] {0}>(a) => (b) {
        c = Constant<value: tensor = @by>()  b = Add(a, c) }"""
    (folder := tmp_path / "model").mkdir()
    (tmp_path / "outside.bin").write_bytes(normal(400).tobytes())
    tensor = onnx.TensorProto(dims=[400], data_type=1, data_location=onnx.TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value=str(tmp_path / "outside.bin"))
    model = onnx.load(save_onnx(folder / "m.onnx", text))
    if holder == "a list":
        model.graph.node[0].attribute.append(onnx.helper.make_attribute("others", [tensor]))
    else:
        model.functions[0].attribute_proto[0].t.CopyFrom(tensor)
    onnx.save(model, folder / "m.onnx")
    with pytest.raises(PorttuiError, match="outside its own folder"):
        load_model(project_of(folder, "m.onnx"))
