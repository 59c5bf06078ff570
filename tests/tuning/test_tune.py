"""Which way wins is a matter of timing, so a test that needs a winner slows the other way down."""

from time import sleep

import numpy as np
import pytest
from helpers import porttui
from onnx_models import normal, save_onnx

from porttui.jobs import tune
from porttui.planning.port import open_port
from porttui.running.steps import Segment
from porttui.tuning.choosing import record_variants

pytestmark = pytest.mark.slow

MODEL = """g (float[1,32,24,24] x) => (float[1,32,24,24] y) {
    ["/a/Conv"] a = Conv<pads=[1,1,1,1]>(x, w)
    ["/b/Conv"] b = Conv<pads=[1,1,1,1]>(a, w)
    ["/b/Relu"] y = Relu(b)
}"""


@pytest.fixture
def folder(tmp_path):
    save_onnx(tmp_path / "model.onnx", MODEL, {"w": normal(32, 32, 3, 3) / 17})
    np.savez(tmp_path / "inputs.npz", x=normal(1, 32, 24, 24))
    (tmp_path / "port.toml").write_text('# Mine.\n[model]\npath = "model.onnx"\ninputs = "inputs.npz"\n')
    return tmp_path


def variants(folder):
    return [placement.variant for placement in open_port(folder).plan.values()]


def test_each_distinct_way_is_checked_and_timed_once(folder):
    result = porttui(folder, "tune", "--json").json
    [conv] = result["ops"]
    assert (conv["op"], conv["count"], conv["ruled_out"]) == ("Conv", 2, {})
    assert list(conv["times_ms"]) == ["tuned", "direct"]
    assert all(ms > 0 for ms in conv["times_ms"].values())
    assert conv["winner"] in (None, min(conv["times_ms"], key=conv["times_ms"].get))
    assert (result["speed_up"] is None) == (conv["winner"] is None)
    gained = result["speed_up"] is not None and result["speed_up"]["verdict"] == "faster"
    assert result["recorded"] == ({"a": "direct", "/b/Conv": "direct"} if gained else {})
    assert variants(folder) == ["direct" if gained else "tuned"] * 2 + ["tuned"]
    assert "no op here" in porttui(folder, "tune", "Relu").stdout


@pytest.mark.parametrize(("slowed", "kept"), [("tuned", "direct"), ("direct", "tuned")])
def test_a_way_that_is_slowed_down_loses(folder, monkeypatch, slowed, kept):
    """The model is its first node alone, whose graphs the test above has compiled."""
    text = MODEL.partition('    ["/b/Conv"]')[0].replace("a = ", "y = ") + "}"
    save_onnx(folder / "model.onnx", text, {"w": normal(32, 32, 3, 3) / 17})

    def slowing(segment, port, nodes, *rest, start=Segment.__init__):
        start(segment, port, nodes, *rest)
        segment.delay = 0.05 * (port.plan[nodes[0]].variant == slowed)

    monkeypatch.setattr(Segment, "__init__", slowing)
    monkeypatch.setattr(
        Segment, "__call__", lambda s, *x, call=Segment.__call__: sleep(s.delay) or call(s, *x)
    )
    result = tune.run(folder)
    assert result.ops[0].times_ms[slowed] > 50 > result.ops[0].times_ms[kept]
    assert result.recorded == ({} if kept == "tuned" else {"a": kept}) and variants(folder) == [kept]


def test_a_choice_is_kept_under_a_module_that_holds_nothing_else(folder):
    port = open_port(folder)
    recorded = record_variants(port, dict.fromkeys(port.model.nodes[:2], "direct"))
    assert recorded == {"a": "direct", "/b/Conv": "direct"}
    assert variants(folder) == ["direct", "direct", "tuned"]
    assert (folder / "port.toml").read_text().startswith("# Mine.")
