"""What the screen concludes from a report and draws of a file, without the screen."""

import pytest
from onnx_models import save_onnx
from screen.results import result, snapshot_of

from porttui.jobs import build
from porttui.planning.checks import Check, record
from porttui.planning.port import open_port
from porttui.planning.report import publish
from porttui.tui.guidance import next_for_op, next_for_port
from porttui.tui.snapshot import Snapshot, read_report, read_whole
from porttui.tui.summary import summary
from porttui.tui.tabs.source import listing
from porttui.tui.view import View

GRAPH = "g (float[2] x) => (float[2] y) { a = Relu(x) y = Tanh(a) }"


@pytest.mark.parametrize(("edited", "check"), [("mine.py", "pass"), ("model.onnx", "stale")])
def test_a_composition_beside_the_model_does_not_stand_for_it(tmp_path, edited, check):
    save_onnx(tmp_path / "model.onnx", GRAPH)
    (tmp_path / "mine.py").write_text("def lower(x):\n    return x")
    (tmp_path / "port.toml").write_text('[model]\npath = "model.onnx"\n[ops.Tanh]\nlowering = "mine.py"')
    port = open_port(tmp_path)
    record(port, {port.model.nodes[0]: Check("pass", "it matched", "run")})
    publish(port)
    (tmp_path / edited).write_text("edited")
    assert [op.check for op in read_report(tmp_path).report.ops if op.op == "Relu"] == [check]


@pytest.mark.parametrize(("edited", "check"), [("mine.py", "untested"), ("model.onnx", "fail")])
def test_a_failure_is_not_shown_against_an_edited_kernel(tmp_path, edited, check):
    save_onnx(tmp_path / "model.onnx", GRAPH)
    (tmp_path / "mine.py").write_text("def lower(x:")
    (tmp_path / "port.toml").write_text('[model]\npath = "model.onnx"\n[ops.Tanh]\nlowering = "mine.py"')
    assert not build.run(tmp_path).ok
    port = open_port(tmp_path)
    record(port, {node: Check("fail", "it differed", "verify") for node in port.model.nodes})
    publish(port)
    (tmp_path / edited).write_text("edited")
    snapshot = read_whole(tmp_path, Snapshot())
    (kernel,) = snapshot.report.kernels
    entries = [kernel, *(entry for entry in (*snapshot.report.ops, *snapshot.nodes) if entry.op == "Tanh")]
    assert [entry.check for entry in entries] == [check] * 3
    assert bool(kernel.diagnostics) == (check == "fail")


@pytest.mark.parametrize(
    ("results", "key"),
    [
        ({"run": result(1), "bench": result(2)}, "s"),
        ({"run": result(1), "bench": result(2, match=False)}, "w"),
        ({"run": result(1), "verify": result(2), "bench": result(3, match=False)}, "w"),
        ({"run": result(1, match=False), "verify": result(2), "bench": result(3)}, "space"),
    ],
)
def test_export_is_not_the_next_step_while_outputs_differ(results, key):
    assert next_for_port(snapshot_of(**results), None).plain.split()[0] == key


@pytest.mark.parametrize("width", [76, 96, 156])
def test_times_of_over_a_second_are_whole(tmp_path, width):
    side = {"label": "", "median_ms": 12345.6, "low_ms": 11111.1, "high_ms": 13333.3, "peak_memory_mb": 1}
    snapshot = snapshot_of(bench=result(1, sides={"torch": side, "port": side}))
    shown = summary(View(tmp_path, snapshot), None, width)[0].plain
    assert ("12,346 ms (11,111-13,333)" if width > 76 else "12,346 ms") in shown


def test_a_result_that_the_first_release_stored_is_read():
    stored = {k: v for k, v in result(1).items() if k not in ("seeded_samples", "tolerance", "unproven")}
    snapshot = snapshot_of(run=stored, verify=stored, bench={"stale": False})
    assert snapshot.run.match and snapshot.verified.ok and snapshot.bench is None


@pytest.mark.parametrize(
    ("body", "settings", "code", "step"),
    [
        ("y = Relu(x)", "", None, "r runs"),
        ("y = Relu(x)", '[ops."*"]\nuse = "torch"', "pinned", "space takes the pin off"),
        ("s = Cast<to = 8>(x) y = Cast<to = 1>(s)", '[ops.Cast]\nuse = "max"', "unsupported", "n scaffolds"),
        ("y = Multinomial(x)", "", "random", "change the model"),
    ],
)
def test_the_next_step_follows_the_reasons_code(tmp_path, body, settings, code, step):
    save_onnx(tmp_path / "model.onnx", f"g (float[2,2] x) => (y) {{ {body} }}")
    (tmp_path / "port.toml").write_text(f'[model]\npath = "model.onnx"\n{settings}')
    op = publish(open_port(tmp_path)).ops[0]
    op.reason = "in other words"
    assert op.reason_code == code and next_for_op(read_report(tmp_path), op).plain.startswith(step)


def test_a_long_line_of_source_is_folded_and_not_cut(tmp_path):
    (tmp_path / "a.py").write_text(source := "total = " + " + ".join(["term"] * 12))
    rows = [row.plain for row in listing(tmp_path / "a.py", 1, 1, True, {}, 40)]
    assert "".join(row[6:] for row in rows) == source and max(map(len, rows)) == 40
