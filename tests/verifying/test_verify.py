import random
import subprocess
import sys

import numpy as np
import pytest
from helpers import porttui
from onnx_models import normal, save_onnx
from PIL import Image
from screen.driving import screen
from verifying import faults

from porttui.checking.compare import compare
from porttui.checking.pictures import heat_map
from porttui.jobs import repro, run, use, verify
from porttui.planning.port import open_port
from porttui.prims.passes import dense
from porttui.reference.walk import activations
from porttui.verifying.ties import picks_equals

pytestmark = pytest.mark.slow

MODEL = """g (float[2,3,8,8] x) => (float[2,3,8,8] y) {
    ["/stem/Conv"] a = Conv<pads=[1,1,1,1]>(x, w1)
    ["/stem/Relu"] b = Relu(a)
    ["/block/Norm"] c = LayerNormalization(b, gain, gain)
    ["/block/MatMul"] d = MatMul(c, w2)
    ["/side/Tanh"] side = Tanh(b)
    ["/block/Gelu"] e = Gelu(d)
    ["/block/Add"] f = Add(e, side)
    ["/head/Conv"] g = Conv(f, w3)
    ["/head/Sigmoid"] y = Sigmoid(g)
}"""
WEIGHTS = {
    "w1": normal(6, 3, 3, 3) / 5,
    "gain": normal(8),
    "w2": normal(8, 8) / 3,
    "w3": normal(3, 6, 1, 1) / 3,
}


def project(folder, text=MODEL, weights=WEIGHTS, **inputs):
    save_onnx(folder / "model.onnx", text, weights, opset=20)
    np.savez(folder / "inputs.npz", **(inputs or {"x": normal(2, 3, 8, 8)}))
    (folder / "port.toml").write_text('[model]\npath = "model.onnx"\ninputs = "inputs.npz"\n')
    return folder


def test_no_alarm_on_a_right_port(tmp_path):
    result = porttui(project(tmp_path), "verify", "--json").json
    assert (result["first_wrong"], result["passed"], result["inconclusive"]) == (None, 9, [])
    assert 0 < max(result["depth"]) < 1


@pytest.mark.parametrize("fault", [faults.edge, faults.channel, faults.epsilon])
def test_a_planted_fault_is_named_and_drift_is_not_blamed(tmp_path, fault):
    port = open_port(project(tmp_path))
    outputs = {node: given[0].numpy() for node, _, given in activations(port.model, port.model.inputs, "cpu")}
    for node in random.Random(0).choices(faults.victims(port, fault, outputs), k=3):
        with faults.planted(fault, node.name, outputs[node]):
            result = verify.run(tmp_path)
        assert [wrong.node for wrong in result.wrong] == [node.name]
        assert result.first_wrong.module == node.name.split("/")[1]
        assert (result.ok, result.passed) == (False, 8)


def test_a_fused_fault_is_bisected_and_its_repro_fails_alone(tmp_path, monkeypatch):
    # The product's kernel is told to apply SiLU where the model has GELU; GELU alone is another kernel.
    monkeypatch.setattr(dense, "ACTIVATIONS", ("none", "clip", "leaky_relu", "silu", "gelu_tanh", "gelu"))
    result = verify.run(project(tmp_path))
    assert result.fused.nodes == ["/block/MatMul", "/block/Gelu"]
    script = repro.run(tmp_path, "/block/Gelu").path
    alone = "import runpy, sys; sys.modules.update(porttui=None, torch=None, onnx=None)\n"
    alone += "runpy.run_path(sys.argv[1], run_name='__main__')"
    done = subprocess.run([sys.executable, "-c", alone, script], capture_output=True, text=True)
    assert (done.returncode, done.stdout.split()[-1:]) == (1, ["DIFFERS"]), done.stderr
    assert repro.run(tmp_path, "/block/Gelu").path != script
    use.run(tmp_path, result.fused.pin, "torch")
    assert verify.run(tmp_path).ok


def test_draws_that_no_port_can_match_are_neither_faults_nor_passes(tmp_path):
    text = """g (float[2,3,8,8] x) => (float[2,3,8,8] y) {
        n = local.Noise(x) y = Add(x, n) }
        <domain: "local", opset_import: ["": 18]> Noise (a) => (b) { b = RandomNormalLike(a) }"""
    result = verify.run(project(tmp_path, text, {}))
    assert (result.ok, result.passed) == (True, 1)
    assert [(n.op, "random" in n.detail) for n in result.inconclusive] == [("RandomNormalLike", True)]
    assert "runs may differ" in porttui(tmp_path, "run", code=1).stderr


def test_a_dropout_on_max_is_checked_like_any_other_node(tmp_path):
    image = "[2,3,8,8]"
    text = f"g (float{image} x) => (float{image} y, bool{image} mask) {{ a, mask = Dropout(x) y = Relu(a) }}"
    result = verify.run(project(tmp_path, text, {}))
    assert (result.ok, result.passed, result.inconclusive) == (True, 2, [])


def test_a_near_tie_is_neither_a_fault_nor_a_pass(tmp_path):
    # The two sides' tanh differ in the last bit here and there, and `x` is PyTorch's exactly.
    import torch

    text = "g (float[4096] u, float[4096] x) => (bool[4096] y) { a = Tanh(u) y = Greater(a, x) }"
    result = verify.run(
        project(tmp_path, text, {}, u=normal(4096), x=torch.from_numpy(normal(4096)).tanh().numpy())
    )
    assert result.first_wrong is None
    assert [(n.op, "near-tie" in n.detail) for n in result.inconclusive] == [("Greater", True)]


def test_nan_on_both_sides_is_not_a_pass(tmp_path):
    result = verify.run(project(tmp_path, "g (float[2,3,8,8] x) => (float[2,3,8,8] y) { y = Sqrt(x) }", {}))
    assert (result.passed, result.first_wrong) == (0, None)
    assert "NaN" in result.inconclusive[0].detail


def test_another_of_equal_elements_is_a_tie_and_a_smaller_one_is_not(tmp_path):
    [node] = open_port(
        project(tmp_path, "g (float[1,3] x) => (int64[1,1] y) { y = ArgMax<axis=1>(x) }", {}, x=normal(1, 3))
    ).plan
    data = np.array([[5.0, 1, 5]])
    assert picks_equals(node, data, [np.array([[2]])], [np.array([[0]])])
    assert not picks_equals(node, data, [np.array([[1]])], [np.array([[0]])])


def test_one_bad_pixel_shows_beside_a_huge_channel():
    expected = normal(1, 64, 300, 300)
    expected[0, 0, 0, 0] = 1000
    actual = expected.copy()
    actual[0, 5, 299, 150] += 0.05
    assert compare(actual, expected).worst_index == (0, 5, 299, 150)
    assert not compare(actual, expected).match
    heat = heat_map(actual, expected, 1e-3)
    assert [(r, c) for r, row in enumerate(heat) for c, digit in enumerate(row) if digit > "4"] == [(15, 24)]


async def test_the_check_tab_and_its_pictures(tmp_path):
    saved = run.run(project(tmp_path), png=str(tmp_path / "png")).pictures
    assert [Image.open(path).size for path in saved] == [(24, 8)] * 2
    async with screen(tmp_path, size=(160, 70)) as user:
        await user.idle()
        await user.press("w")
        await user.idle()
        for shown in (
            "cosine",
            "in place",
            "Error alone",
            "9 nodes right on MAX",
            "difference",
            "step 1 of 2",
        ):
            assert shown in user.text
        await user.press("+")
        assert "step 2 of 2" in user.text
