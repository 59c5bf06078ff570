"""Green means that it ran on MAX, matched, and could have failed; and a right port is green."""

import numpy as np
import pytest
import torch
from helpers import porttui as command
from onnx_models import normal, save_onnx
from programs import program
from verifying import faults

import porttui
from porttui import prims as px
from porttui.jobs import report, run, use, verify
from porttui.records.report import FailingInputs
from porttui.reference.programs import load_subject

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


def checks(folder):
    return {node.name: node.check for node in report.run(folder, nodes=True).graph}


def onnx_project(folder, text, weights, settings="", opset=21, **inputs):
    save_onnx(folder / "model.onnx", text, weights, opset)
    np.savez(folder / "inputs.npz", **inputs)
    (folder / "port.toml").write_text(f'[model]\npath = "model.onnx"\ninputs = "inputs.npz"\n{settings}')


@pytest.mark.parametrize(
    ("body", "rows"),
    [
        ("return (self.fc(x).sigmoid() * 255).to(torch.uint8)", 16384),
        ("return tuple(self.fc(x).relu().topk(48))", 2),
    ],
)
def test_ties_leave_a_right_port_green(tmp_path, body, rows):
    program(tmp_path, body, f"torch.randn({rows}, 64)", width=64)
    result = run.run(tmp_path, require_max=True)
    assert result.ok and result.outputs[-1]["ties"]
    assert set(checks(tmp_path).values()) == {"pass"}
    assert verify.run(tmp_path).ok


def test_halves_inside_a_float32_interface_are_judged_as_halves(tmp_path):
    text = """g (float[2,8] x) => (float[2,8] y) {
        a = Cast<to=10>(x) b = MatMul(a, w) c = Tanh(b) d = MatMul(c, w) y = Cast<to=1>(d) }"""
    onnx_project(tmp_path, text, {"w": normal(8, 8).astype(np.float16)}, x=normal(2, 8))
    [output] = run.run(tmp_path).outputs
    assert (output["match"], output["limit_from"]) == (True, "noise") and output["limit"] < 2e-2
    assert verify.run(tmp_path).ok


BRANCHES = """g (float[2,8] x) => (float[2,8] y) {
    [hidden] a = Tanh(x) [layer] b = MatMul(a, w) [kept] c = Relu(x) [sum] y = Add(b, c) }"""


@pytest.mark.parametrize(("gain", "layer"), [(0, "inconclusive"), (1e-9, "pass")])
def test_a_node_that_cannot_reach_the_outputs_passes_only_alone(tmp_path, gain, layer):
    onnx_project(tmp_path, BRANCHES, {"w": normal(8, 8) * np.float32(gain)}, x=normal(2, 8))
    said = command(tmp_path, "run").stdout
    assert "proves nothing about 2 nodes" in said and "porttui verify" in said
    assert checks(tmp_path) == {
        "hidden": "inconclusive",
        "layer": "inconclusive",
        "kept": "pass",
        "sum": "pass",
    }
    assert verify.run(tmp_path).ok
    assert checks(tmp_path) == {"hidden": "pass", "layer": layer, "kept": "pass", "sum": "pass"}


def test_a_last_layer_of_zeros_passes_no_node(tmp_path):
    text = "g (float[2,8] x) => (float[2,8] y) { a = Tanh(x) b = Gemm(a, w, bias) y = Tanh(b) }"
    onnx_project(tmp_path, text, {"w": np.zeros((8, 8), "f"), "bias": normal(8)}, x=normal(2, 8))
    assert (run.run(tmp_path).unproven, set(checks(tmp_path).values())) == (3, {"inconclusive"})


def test_an_example_of_zeros_hides_no_fault_and_a_tolerance_is_shown(tmp_path):
    text = "g (float[2,8] x) => (float[2,8] y) { [wrong] y = Tanh(x) }"
    onnx_project(tmp_path, text, {}, x=np.zeros((2, 8), "f"))
    with faults.replaced("wrong", lambda y: y * 1.01):
        result = run.run(tmp_path)
        assert not result.ok and "seeded inputs" in result.outputs[0]["note"]
        assert verify.run(tmp_path).first_wrong.node == "wrong"
        onnx_project(tmp_path, text, {}, "tolerance = 0.02", x=normal(2, 8))
        assert run.run(tmp_path).ok
    assert "limit 2e-02 (set in port.toml)" in command(tmp_path, "run").stdout
    assert all("0.02" in command(tmp_path, name).stdout for name in ("report", "verify"))


@pytest.mark.parametrize("rows", [2, 3])
def test_inputs_that_fail_stay_in_the_report_until_they_pass(tmp_path, rows):
    text = "g (float[N,8] x) => (float[N,8] y) { [clips] y = Relu(x) }"
    onnx_project(tmp_path, text, {}, x=normal(2, 8))
    np.savez(bright := tmp_path / "bright.npz", x=normal(rows, 8) + 100)
    with faults.replaced("clips", lambda y: px.minimum(y, 6)):
        assert not run.run(tmp_path, inputs=str(bright)).ok
        assert run.run(tmp_path).ok
        assert checks(tmp_path) == {"clips": "untested"}
        assert "DIFFER from the reference on bright.npz" in report.run(tmp_path).notes[0]
        assert verify.run(tmp_path, inputs=str(bright)).first_wrong.node == "clips"
        assert verify.run(tmp_path).ok and checks(tmp_path) == {"clips": "fail"}
    use.run(tmp_path, "clips", "torch")
    assert report.run(tmp_path).wrong_inputs == [FailingInputs(str(bright), stale=True)]
    command(tmp_path, "verify", "--inputs", "bright.npz")
    assert report.run(tmp_path).notes == []


def test_the_module_leaves_results_and_arguments_as_the_original_does(tmp_path):
    body = """y = self.fc(cache.add_(x))
return y, y.clone(), x.clone(), torch.distributions.Normal(y, y.exp(), validate_args=False), len(x), -y"""
    project = program(tmp_path, body, "(torch.randn(2, 8), torch.zeros(2, 8))", arguments="x, cache")
    assert [y["name"] for y in run.run(tmp_path).outputs][3:] == [
        "3.loc",
        "3.scale",
        "output_3",
        "cache.after",
    ]
    ported, original = porttui.load(tmp_path), load_subject(project, "python").net
    for rows in (2, 3):
        ours, theirs = torch.zeros(rows, 8), torch.zeros(rows, 8)
        for seed in range(3):
            x = torch.from_numpy(normal(rows, 8, seed=seed))
            *tensors, spread, count, _ = ported(x, ours)
            *wanted, wanted_spread, _, _ = original(x, theirs)
            torch.testing.assert_close([*tensors, spread.scale, ours], [*wanted, wanted_spread.scale, theirs])
            assert count == rows and len({y.data_ptr() for y in (*tensors, x, ours)}) == 5
