import shutil

import numpy as np
import pytest
from helpers import porttui
from onnx_models import normal, save_onnx

from porttui.errors import PorttuiError
from porttui.jobs import report, use
from porttui.planning.checks import Check, current_checks, record
from porttui.planning.port import open_port

MODEL = """g (float[2,3] x) => (float[2,3] y, int32[2,1] z) {
    ["/enc/layer.0/Relu"] a = Relu(x)
    ["/enc/layer.1/Relu"] b = Relu(a)
    ["/enc/layer.1/Mul"] c = Mul(b, w)
    ["/head/Tanh"] y = Tanh(c)
    ["/head/[bold]Noise"] z = Multinomial(c)
}"""


@pytest.fixture
def folder(tmp_path):
    save_onnx(tmp_path / "model.onnx", MODEL, {"w": normal(3)})
    (tmp_path / "port.toml").write_text('# mine\n[model]\npath = "model.onnx"\n')
    return tmp_path


def places(folder):
    return [placement.runs_on for placement in open_port(folder).plan.values()]


def test_report_lists_every_op_with_blockers_first(folder):
    result = porttui(folder, "report", "--json").json
    assert result["nodes"] == {"total": 5, "max": 4, "mojo": 0, "fallback": 1}
    rows = [(op["op"], op["count"], op["runs_on"], op["check"]) for op in result["ops"]]
    assert rows[:2] == [("Multinomial", 1, "fallback", "untested"), ("Relu", 2, "max", "untested")]
    assert "random" in result["ops"][0]["reason"]
    assert "onnxruntime" in result["ops"][0]["reason"]
    assert "/head/[bold]Noise" in porttui(folder.parent, "-C", folder, "report", "--nodes").stdout


def test_support_is_judged_for_each_node(tmp_path):
    text = "g (float[2] x) => (double[2] b) { text = Cast<to=8>(x) a = Cast<to=1>(text) b = Cast<to=11>(a) }"
    save_onnx(tmp_path / "model.onnx", text)
    (tmp_path / "port.toml").write_text('[model]\npath = "model.onnx"\n')
    assert [(op.op, op.runs_on) for op in report.run(tmp_path).ops] == [
        ("Cast", "fallback"),
        ("Cast", "max"),
    ]


def test_pins_by_type_module_node_and_everything(folder):
    use.run(folder, "relu", "torch")
    assert places(folder) == ["fallback", "fallback", "max", "max", "fallback"]
    use.run(folder, "enc.layer.1", "max")
    assert places(folder) == ["fallback", "max", "max", "max", "fallback"]
    use.run(folder, "*", "torch")
    assert set(places(folder)) == {"fallback"}
    use.run(folder, "/head/Tanh", "auto")
    use.run(folder, "enc.*.0", "auto")
    assert places(folder) == ["max", "fallback", "fallback", "max", "fallback"]
    use.run(folder, "*", "auto")
    assert places(folder) == ["max"] * 4 + ["fallback"]
    assert (folder / "port.toml").read_text().strip() == '# mine\n[model]\npath = "model.onnx"'


def test_a_pin_that_cannot_hold_says_why(folder):
    with pytest.raises(PorttuiError, match="Did you mean 'Tanh'"):
        use.run(folder, "Tanhh", "torch")
    with pytest.raises(PorttuiError, match="scaffold Relu"):
        use.run(folder, "Relu", "mojo")
    result = porttui(folder, "use", "Multinomial", "max", "--json").json
    assert result["runs_on"] == {"fallback": 1}
    assert "cannot follow" in result["notices"][0]


def test_a_table_for_an_op_that_is_not_there_gets_a_suggestion(folder):
    (folder / "port.toml").write_text('[model]\npath = "model.onnx"\n[ops.Rellu]\nuse = "torch"\n')
    assert "Did you mean 'Relu'" in report.run(folder).notes[0]


def checks(folder):
    return [check.check for check in current_checks(open_port(folder)).values()]


def test_exactly_the_affected_results_go_stale(folder, tmp_path_factory):
    port = open_port(folder)
    record(port, dict.fromkeys(port.plan, Check("pass", by="verify")))
    assert checks(folder) == ["pass"] * 4 + ["untested"]  # The fallback is never green.
    moved = shutil.copytree(folder, tmp_path_factory.mktemp("elsewhere") / "copy")
    assert checks(moved) == checks(folder)
    with (moved / "port.toml").open("a") as file:
        file.write("[ops.Mul]\ntolerance = 1e-9\n")
    assert checks(moved) == ["pass", "pass", "stale", "pass", "untested"]
    save_onnx(folder / "model.onnx", MODEL, {"w": np.ones(3, np.float32)})
    assert checks(folder) == ["stale"] * 4 + ["untested"]


def test_a_matching_run_does_not_hide_a_failed_node(folder):
    port = open_port(folder)
    record(port, {port.model.nodes[0]: Check("fail", by="verify")})
    record(port, dict.fromkeys(port.plan, Check("pass", by="run")))
    assert checks(folder)[:2] == ["fail", "pass"]
