"""One profile of the demo, with the real nsys."""

import json
import os
import shutil
import stat
import sys

import pytest
from helpers import porttui
from screen.driving import screen

from porttui.graph.nodes import op_name
from porttui.planning.port import open_port
from porttui.profiling import ncu, nsight
from porttui.profiling.trace import read_trace
from porttui.toolchain import TEMPLATES

pytestmark = pytest.mark.slow

CANARY = "canary-7f3a9c"
REPORTS = [f"report.{ending}" for ending in ("csv", "md", "html", "json", "perfetto.json")]
# Appended to the demo's model.py: a side that was handed the canary would fail.
SPY = """
import os, sys
if sys.argv[0].endswith("side.py"):
    assert "MY_CANARY" not in os.environ and "CUDA_API_KEY" not in os.environ
    open(__file__ + ".seen", "w").close()
"""


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    shutil.copytree(TEMPLATES / "demo", folder, dirs_exist_ok=True)
    with (folder / "model.py").open("a") as model:
        model.write(SPY)
    env = {**os.environ, "MY_CANARY": CANARY, "CUDA_API_KEY": CANARY}
    saves = (f"--save={report}" for report in REPORTS)
    return folder, porttui(folder, "profile", "--rounds=8", *saves, "--json", env=env).json


def test_every_node_has_one_row_and_the_rows_add_up(demo):
    _, result = demo
    assert (result["profiler"], result["build"], result["match"]) == ("nsys", "optimised", True)
    names = [name for row in result["groups"] for name in row["nodes"]]
    assert len(names) == len(set(names)) == result["nodes"]["total"]
    assert "exported" in result["sides"]["torch"]["rows_from"]
    for side in ("port", "torch"):
        for rows in (result["ops"], result["groups"], [r for r in result["modules"] if not r["depth"]]):
            total = sum(row[f"{side}_ms"] or 0 for row in rows)
            assert total == pytest.approx(result["sides"][side]["traced_ms"])


def test_rows_come_from_inside_the_compiled_graph(demo):
    _, result = demo
    ops = {row["op"]: row for row in result["ops"]}
    assert [(part["name"], part["calls"]) for part in ops["demo::correlate"]["inner"]] == [
        ("mojo:correlate", 1)
    ]
    assert ops["hand-overs"]["calls"] == 3 and ops["layout changes"]["port_ms"] > 0
    # Four of these convolutions share one compiled kernel, and are still told apart.
    convolutions = [row for row in result["groups"] if row["op"] == "Conv + Relu"]
    assert [(row["count"], row["calls"]) for row in convolutions] == [(2, 1)] * 7
    assert all(row["port_ms"] > 0 and row["torch_ms"] > 0 for row in convolutions)
    [gain] = [entry["gain_ms"] for entry in result["next"] if entry["op"] == "demo::softsplat"]
    assert gain == pytest.approx(ops["demo::softsplat"]["port_ms"] + ops["hand-overs"]["port_ms"])


def test_the_timers_give_the_same_rows_as_nsys(demo):
    folder, with_nsys = demo
    timed = porttui(folder, "profile", "--timer", "--rounds=8", "--json").json

    def rows(result):
        return [(row["op"], row["nodes"], row["calls"], len(row["inner"])) for row in result["groups"]]

    assert timed["profiler"] == "timer" and sorted(rows(timed)) == sorted(rows(with_nsys))


def test_the_environment_stays_out_of_the_reports(demo):
    folder, result = demo
    assert (folder / "model.py.seen").exists()
    raw = folder / result["trace"]
    assert [stat.S_IMODE(path.stat().st_mode) for path in (raw, raw.parent)] == [0o600, 0o700]
    assert list(raw.parent.iterdir()) == [raw]
    assert (folder / ".porttui/.gitignore").read_text() == "*\n"
    others = [path for path in folder.rglob("*") if path.is_file() and path != raw]
    assert not [path for path in others if CANARY.encode() in path.read_bytes()]
    assert "keep it private" in porttui(folder, "history", 1).stdout


def test_the_kept_report_and_the_timeline_open_again(demo, tmp_path):
    folder, result = demo
    opened = porttui(tmp_path, "profile", "--open", folder / result["trace"], "--json")
    assert "mojo:correlate" in [row["op"] for row in opened.json["ops"]]
    assert opened.json["gpu"] is None and CANARY not in opened.stdout
    events = json.loads((folder / "report.perfetto.json").read_text())["traceEvents"]
    splats = [event for event in events if event["name"] == "demo::softsplat"]
    assert sorted(event["pid"] for event in splats) == [1, 1, 2, 2]


def test_ncu_says_what_it_lacks(demo):
    error = porttui(demo[0], "profile", "correlate", "--ncu", "--json", code=3).json["error"]
    assert "a port that runs on the GPU" in error["message"] and 'device = "gpu"' in error["hint"]


def test_the_range_for_ncu_holds_the_one_op(demo, tmp_path):
    folder, _ = demo
    index = [op_name(node) for node in open_port(folder).model.nodes].index("demo::correlate")
    nsys = nsight.find("nsys")
    report = nsight.record(
        nsys, [sys.executable, "-P", "-m", "porttui.profiling.ncu", folder, index], tmp_path
    )
    ranges = read_trace(nsight.export(nsys, report, tmp_path)).ranges
    [marked] = [found for found in ranges if found.name == ncu.RANGE]
    assert [r.name for r in ranges if marked.start < r.start < marked.end] == ["mojo:correlate"]


async def test_the_screen_shows_the_profile(demo):
    async with screen(demo[0], size=(150, 70)) as user:
        await user.until("Blocks a torch-free build")
        await user.idle()
        await user.press("end", ".", "4")
        await user.until("By op type")
        for words in ("decoder.warp.1", "mojo:correlate", "hand-overs", "Most to gain"):
            assert words in user.text
