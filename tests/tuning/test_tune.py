"""Which way wins is a matter of timing, so these check what is measured and recorded, not who wins."""

import numpy as np
import pytest
from helpers import porttui
from onnx_models import normal, save_onnx

from porttui.planning.port import open_port
from porttui.tuning.choosing import record_variants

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
    assert variants(folder) == [conv["winner"] if result["recorded"] else "tuned"] * 2 + ["tuned"]
    assert "no op here" in porttui(folder, "tune", "Relu").stdout


def test_a_choice_is_kept_under_a_module_that_holds_nothing_else(folder):
    port = open_port(folder)
    recorded = record_variants(port, dict.fromkeys(port.model.nodes[:2], "direct"))
    assert recorded == {"a": "direct", "/b/Conv": "direct"}
    assert variants(folder) == ["direct", "direct", "tuned"]
    assert (folder / "port.toml").read_text().startswith("# Mine.")
