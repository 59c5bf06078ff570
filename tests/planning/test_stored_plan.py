"""A job starts from the stored plan and the stored graph, and they are what it would have made."""

import onnx
import onnx_ir as ir
import pytest
from onnx_models import save_onnx

from porttui.extensions.verdicts import Record
from porttui.graph.reading import deserialized
from porttui.jobs.scaffold import scaffold
from porttui.planning import stored
from porttui.planning.placement import Placer
from porttui.planning.port import open_port
from porttui.project import load_project
from porttui.records.kernels import Verdict

MODEL = "g (float[2,5] x) => (float[2,5] y) { a = Tanh(x)\n b = Softmax(a)\n y = Relu(b) }"


@pytest.fixture
def planned(tmp_path, monkeypatch):
    """Opens the port. Returns where its nodes run, and whether it planned them."""
    save_onnx(tmp_path / "model.onnx", MODEL)
    (tmp_path / "port.toml").write_text('[model]\npath = "model.onnx"\n')
    place, placed = Placer.place, []
    monkeypatch.setattr(Placer, "place", lambda self, node: placed.append(node) or place(self, node))

    def plan():
        placed.clear()
        port = open_port(tmp_path)
        fresh = Placer(port.project, port.model.opset, port.statuses)
        assert port.plan == {node: place(fresh, node) for node in port.model.nodes}
        return [placement.runs_on for placement in port.plan.values()], bool(placed)

    assert [plan(), plan()] == [(["max"] * 3, True), (["max"] * 3, False)]
    return plan


def test_a_pin_a_new_model_or_new_code_outdates_it(planned, tmp_path, monkeypatch):
    (tmp_path / "port.toml").write_text('[model]\npath = "model.onnx"\n[ops.Relu]\nuse = "torch"\n')
    assert planned() == (["max", "max", "fallback"], True)
    save_onnx(tmp_path / "model.onnx", MODEL.replace("Tanh", "Relu"))
    assert [planned(), planned()] == [(["fallback", "max", "fallback"], again) for again in (True, False)]
    monkeypatch.setattr(stored, "_code_digest", lambda: "another release")
    assert planned()[1]


def test_a_kernel_and_its_verdict_outdate_it(planned, tmp_path):
    scaffold(load_project(tmp_path), "Tanh")
    assert planned() == (["max"] * 3, True)
    port = open_port(tmp_path)
    Record(port.project, port.model, *port.statuses).store(Verdict(True, stage="graph"))
    assert [planned(), planned()] == [(["mojo", "max", "max"], again) for again in (True, False)]


@pytest.mark.parametrize("damage", [lambda text: text[:-9], lambda text: text.replace('"max"', '"mojo"')])
def test_a_damaged_plan_is_made_again(planned, tmp_path, damage):
    path = tmp_path / ".porttui" / "plans" / "latest.json"
    path.write_text(damage(path.read_text()))
    assert [planned(), planned()] == [(["max"] * 3, True), (["max"] * 3, False)]


def test_a_graph_is_read_as_onnx_ir_reads_it(tmp_path):
    text = """g (float[N,5] x) => (int64[A,B] y) <float[5] w = {1, 2, 3, 4, 5}> {
        a = Add(x, w)\n b = Tanh(a)\n s = SequenceConstruct(a, b)\n c = ConcatFromSequence<axis=0>(s)
        d = Cast<to=10>(c)\n y = NonZero(d) }"""
    proto = onnx.shape_inference.infer_shapes(onnx.load(save_onnx(tmp_path / "model.onnx", text)))
    proto.graph.value_info[1].metadata_props.add(key="note", value="kept")
    expected = ir.serde.serialize_model(ir.serde.deserialize_model(proto))
    assert len(expected.graph.value_info) >= 5
    assert ir.serde.serialize_model(deserialized(proto)) == expected
