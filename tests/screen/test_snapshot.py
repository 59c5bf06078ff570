"""What the screen concludes from a report and draws of a file, without the screen."""

import pytest
from onnx_models import save_onnx

from porttui.jobs import build
from porttui.planning.checks import Check, record
from porttui.planning.port import open_port
from porttui.planning.report import publish
from porttui.tui.guidance import next_for_port
from porttui.tui.snapshot import Snapshot, read_report, read_whole
from porttui.tui.summary import summary
from porttui.tui.tabs.source import listing
from porttui.tui.view import View

GRAPH = "g (float[2] x) => (float[2] y) { a = Relu(x) y = Tanh(a) }"


def result(finished, match=True, **fields):
    outputs = [{"match": match, "error": 1e-7, "limit": 1e-4}]
    return {
        "stale": False,
        "finished": finished,
        "match": match,
        "outputs": outputs,
        "build": "quick",
        **fields,
    }


@pytest.mark.parametrize(("edited", "check"), [("mine.py", "pass"), ("model.onnx", "stale")])
def test_a_composition_beside_the_model_does_not_stand_for_it(tmp_path, edited, check):
    save_onnx(tmp_path / "model.onnx", GRAPH)
    (tmp_path / "mine.py").write_text("def lower(x):\n    return x")
    (tmp_path / "port.toml").write_text('[model]\npath = "model.onnx"\n[ops.Tanh]\nlowering = "mine.py"')
    port = open_port(tmp_path)
    record(port, {port.model.nodes[0]: Check("pass", "it matched", "run")})
    publish(port)
    (tmp_path / edited).write_text("edited")
    assert [op["check"] for op in read_report(tmp_path).ops if op["op"] == "Relu"] == [check]


@pytest.mark.parametrize(("edited", "check"), [("mine.py", "untested"), ("model.onnx", "fail")])
def test_a_failure_is_not_shown_against_an_edited_kernel(tmp_path, edited, check):
    save_onnx(tmp_path / "model.onnx", GRAPH)
    (tmp_path / "mine.py").write_text("def lower(x:")
    (tmp_path / "port.toml").write_text('[model]\npath = "model.onnx"\n[ops.Tanh]\nlowering = "mine.py"')
    assert not build.run(tmp_path)["ok"]
    port = open_port(tmp_path)
    record(port, {node: Check("fail", "it differed", "verify") for node in port.model.nodes})
    publish(port)
    (tmp_path / edited).write_text("edited")
    snapshot = read_whole(tmp_path, Snapshot())
    (kernel,) = snapshot.report["kernels"]
    entries = [kernel, *(entry for entry in (*snapshot.ops, *snapshot.nodes) if entry["op"] == "Tanh")]
    assert [entry["check"] for entry in entries] == [check] * 3
    assert bool(kernel["diagnostics"]) == (check == "fail")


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
    assert next_for_port(Snapshot({"results": results}), {}).plain.split()[0] == key


@pytest.mark.parametrize("width", [76, 96, 156])
def test_times_of_over_a_second_are_whole(tmp_path, width):
    side = {"median_ms": 12345.6, "low_ms": 11111.1, "high_ms": 13333.3}
    bench = result(1, sides={"torch": side, "port": side}, summary="")
    report = {"results": {"bench": bench}, "places": [("max", 1)], "nodes": {"total": 1, "fallback": 0}}
    shown = summary(View(tmp_path, Snapshot(report)), None, width)[0].plain
    assert ("12,346 ms (11,111-13,333)" if width > 76 else "12,346 ms") in shown


def test_a_long_line_of_source_is_folded_and_not_cut(tmp_path):
    (tmp_path / "a.py").write_text(source := "total = " + " + ".join(["term"] * 12))
    rows = [row.plain for row in listing(tmp_path / "a.py", 1, 1, True, {}, 40)]
    assert "".join(row[6:] for row in rows) == source and max(map(len, rows)) == 40
