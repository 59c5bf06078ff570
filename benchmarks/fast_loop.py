"""Time from saving a kernel to its first verdict, against a plain one-op MAX graph compile.

Usage: python benchmarks/fast_loop.py [--edits N] [--recompiles]
It saves six kinds of kernel under `porttui test --watch`, and exits with 1 if one misses the goal.
With --recompiles it also counts the graphs that an edit makes `test`, `run` and `bench` compile.
"""

import argparse
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import onnx

from porttui.toolchain import TEMPLATES
from porttui.worker.client import Job

GOAL = 0.35
EXAMPLES = Path(__file__).parents[1] / "docs" / "examples"
BODY_FOLLOWS = "    ) raises:\n"
# Long enough for the graph compile that follows a first verdict to be under way, so a save has to end it.
PAUSE_SECONDS = 3
WARP = """
<ir_version: 10, opset_import: ["": 20]>
net (float[1, 8, 32, 32] x, float[1, 32, 32, 2] grid) => (float[1, 8, 32, 32] y) { y = GridSample(x, grid) }
"""
# Only the compile is timed. A size that was never used keeps MAX's own cache out of it.
ONE_OP = """
import sys, time
from max.driver import CPU
from max.dtype import DType
from max.engine import InferenceSession
from max.graph import DeviceRef, Graph, TensorType, ops

start = time.perf_counter()
with Graph("one", input_types=[TensorType(DType.float32, [int(sys.argv[1])], DeviceRef.CPU())]) as graph:
    graph.output(ops.tanh(graph.inputs[0]))
InferenceSession(devices=[CPU()]).load(graph)
print(time.perf_counter() - start)
"""


def one_op_compile() -> float:
    command = [sys.executable, "-c", ONE_OP, str(random.randrange(10**4, 10**8))]
    return float(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()[-1])


def scaffold(folder: Path, op: str, body: Path | None = None, fuse: bool = False) -> Path:
    file = Path(Job("scaffold", folder, {"op": op, "fuse": fuse}).run(lambda _: None)["path"])
    if body:
        file.write_text("".join(file.read_text().partition(BODY_FOLLOWS)[:2]) + body.read_text())
    return file


def kernels(scratch: Path) -> dict[str, Path]:
    demo = Path(shutil.copytree(TEMPLATES / "demo", scratch / "demo"))
    (stereo := scratch / "stereo").mkdir()
    shutil.copy(EXAMPLES / "stereo" / "stereo.py", stereo)
    (stereo / "port.toml").write_text('[model]\npath = "stereo.py:build"\nimports = ["stereo"]\n')
    (warp := scratch / "warp").mkdir()
    onnx.save(onnx.parser.parse_model(WARP), warp / "model.onnx")
    (warp / "port.toml").write_text('[model]\npath = "model.onnx"\n')
    return {
        "plain loops": scaffold(demo, "softsplat", EXAMPLES / "softsplat.body.mojo"),
        "foreach, vectorised": demo / "kernels" / "correlate" / "kernel.mojo",
        "foreach, by element": scaffold(stereo, "cost_volume", EXAMPLES / "stereo" / "cost_volume.body.mojo"),
        "parallelize": scaffold(stereo, "best_match", EXAMPLES / "stereo" / "best_match.body.mojo"),
        "generated fusion": scaffold(stereo, "left_gate", fuse=True),
        "copy of GridSample": scaffold(warp, "GridSample"),
    }


def edit(file: Path, condition: str = "") -> None:
    """A new statement, which no cache has seen and which leaves the result as it was."""
    text = file.read_text()
    output = re.findall(r"(\w+): OutputTensor", text)[-1]
    condition = condition or f"{output}.size() == {random.randrange(10**12, 10**13)}"
    check = f'        if {condition}:\n            raise Error("never")\n'
    file.write_text(text.replace(BODY_FOLLOWS, BODY_FOLLOWS + check))


def verdict_times(file: Path, edits: int) -> tuple[list[float], float]:
    """Seconds from each save to the printed verdict: for edits that pass, and for one with a typo."""
    command = [sys.executable, "-P", "-m", "porttui", "test", file.parent.name, "--watch"]
    with subprocess.Popen(
        command, cwd=file.parents[2], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as watch:
        verdicts = (line for line in watch.stdout if re.search("so far so good|FAILS|error", line))

        def after_save(expected: str, condition: str = "") -> float:
            time.sleep(PAUSE_SECONDS)
            start = time.perf_counter()
            edit(file, condition)
            if expected not in (verdict := next(verdicts)):
                sys.exit(f"{file.parent.name} gave: {verdict}")
            return time.perf_counter() - start

        try:
            next(verdicts)  # The first test of a kernel also makes its cases.
            times = [after_save("so far so good") for _ in range(edits)]
            working = file.read_text()
            typo = after_save("does not compile", "misspelt")
        finally:
            watch.terminate()
    file.write_text(working)
    return times, typo


def graphs_compiled(folder: Path, job: str) -> int:
    events = []
    if not Job(job, folder).run(events.append)["ok"]:
        sys.exit(f"{job} failed")
    return sum(
        int(n) for event in events for n in re.findall(r"compiling (\d+) graph", event.get("text", ""))
    )


def count_recompiles(file: Path) -> None:
    folder = file.parents[2]
    # This cuts the demo in two, so that the optimised build has a segment without the kernel.
    Job("use", folder, {"op": "Softmax", "use": "torch"}).run(lambda _: None)
    jobs = ("test", "run", "bench")
    print("graphs compiled before one more edit:", {job: graphs_compiled(folder, job) for job in jobs})
    edit(file)
    print("graphs compiled after one more edit:", {job: graphs_compiled(folder, job) for job in jobs})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edits", type=int, default=3)
    parser.add_argument("--recompiles", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        files = kernels(Path(scratch))
        times, typos, compiles = {}, [], []
        for style, file in files.items():
            times[style], typo = verdict_times(file, options.edits)
            typos.append(typo)
            compiles.append(one_op_compile())
        baseline = statistics.median(compiles)
        print(f"one-op MAX compile: {baseline:.1f} s ({min(compiles):.1f} to {max(compiles):.1f})")
        medians = {style: statistics.median(found) for style, found in {**times, "a typo": typos}.items()}
        for style, median in medians.items():
            print(f"first verdict, {style}: {median:.1f} s = {median / baseline:.2f} (goal {GOAL})")
        if options.recompiles:
            count_recompiles(files["plain loops"])
    sys.exit(max(medians.values()) > GOAL * baseline)


if __name__ == "__main__":
    main()
