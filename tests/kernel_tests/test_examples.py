"""The worked examples of docs/kernels.md, through the command line."""

import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import porttui

from porttui.toolchain import TEMPLATES

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


def checks(folder):
    return {
        Path(k["file"]).parent.name: k["check"] for k in porttui(folder, "report", "--json").json["kernels"]
    }


def test_the_stereo_matcher_is_ported(bench):
    folder = bench.folder
    shutil.copy(EXAMPLES / "stereo" / "stereo.py", folder)
    porttui(folder, "init", "stereo.py:build", "--import", "stereo")
    made = porttui(folder, "scaffold", "cost_volume", "--json").json
    bench.scaffold("best_match")
    assert porttui(folder, "scaffold", "--fuse", "left_gate", "--json").json["nodes"] == 2
    for op in ("cost_volume", "best_match"):
        bench.write_body(op, (EXAMPLES / "stereo" / f"{op}.body.mojo").read_text())

    written = Path(made["path"]).read_text()
    again = bench.scaffold("stereo::cost_volume")
    assert (again.path, again.created, Path(made["path"]).read_text()) == (made["path"], False, written)

    tested = {Path(k["file"]).parent.name: k for k in porttui(folder, "test", "--json").json["kernels"]}
    assert {name: k["check"] for name, k in tested.items()} == dict.fromkeys(
        ("cost_volume", "best_match", "gate"), "pass"
    )
    assert set(tested["gate"]["times"]) == {"kernel", "torch", "graph", "builtin"}
    assert tested["best_match"]["gpu"] == "CPU only"
    ran = porttui(folder, "run", "--require-max", "--json").json
    assert ran["match"] and ran["nodes"] == {"total": 4, "max": 0, "mojo": 4, "fallback": 0}

    repeated = porttui(folder, "test", "--json")
    assert all(k["cached"] for k in repeated.json["kernels"])
    assert not re.search("building|compiling", repeated.stderr)

    (sanitized,) = porttui(folder, "test", "best_match", "--sanitize", "--json").json["kernels"]
    assert sanitized["check"] == "pass" and "AddressSanitizer found no overrun" in sanitized["notes"]
    assert sanitized["times"]["kernel"] == tested["best_match"]["times"]["kernel"]

    for_gpu = porttui(folder, "build", "--target", "sm_90", "--json", code=1).json["kernels"]
    labels = {Path(k["file"]).parent.name: k["gpu"] for k in for_gpu}
    compiles = "compiles for sm_90; not run on a GPU"
    assert labels == {"cost_volume": compiles, "gate": compiles, "best_match": "CPU only"}

    # An edit is never answered with the old verdict, and a kernel that fails gives its nodes back.
    Path(made["path"]).write_text(written.replace("j - d]", "j]"))
    assert checks(folder) == {"cost_volume": "stale", "best_match": "pass", "gate": "pass"}
    ran = porttui(folder, "run", "--json").json
    assert ran["match"] and ran["nodes"]["fallback"] == 1
    assert checks(folder)["cost_volume"] == "fail"


def test_the_forward_warp_of_the_demo(bench):
    shutil.copytree(TEMPLATES / "demo", bench.folder, dirs_exist_ok=True)
    porttui(bench.folder, "scaffold", "softsplat")
    bench.write_body("softsplat", (EXAMPLES / "softsplat.body.mojo").read_text())
    command = [sys.executable, "-P", "-m", "porttui", "test", "--watch"]
    with subprocess.Popen(
        command, cwd=bench.folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as watch:
        try:
            passed = (line for line in watch.stdout if re.search("so far so good|FAILS|error", line))
            assert sorted(next(passed).partition(": so far")[0] for _ in range(2)) == [
                "demo::correlate",
                "demo::softsplat",
            ]
            # A save ends the test that is running, and starts the next.
            shutil.rmtree(bench.folder / "kernels" / "correlate")
            bench.write_body("softsplat", "        y[0, 0 = 1\n")
            assert any("does not compile: kernel.mojo" in line for line in watch.stdout)
        finally:
            watch.send_signal(signal.SIGTERM)
        assert watch.wait() == 130
