"""Time from saving a kernel to its first verdict, against a plain one-op MAX graph compile.

Usage: python benchmarks/fast_loop.py [--edits N] [--recompiles]
With --recompiles it also counts the graphs that an edit makes `test` and `run` compile.
"""

import argparse
import contextlib
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from porttui.errors import PorttuiError
from porttui.toolchain import TEMPLATES
from porttui.worker.client import Job

GOAL = 0.35
SOLUTION = Path(__file__).parents[1] / "docs" / "examples" / "softsplat.body.mojo"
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


def edit(file: Path) -> None:
    """A new statement, which no cache has seen and which leaves the result as it was."""
    check = f'        if y.size() == {random.randrange(10**12, 10**13)}:\n            raise Error("never")\n'
    file.write_text(file.read_text().replace("    ) raises:\n", f"    ) raises:\n{check}"))


def first_verdict(folder: Path, kernel: str) -> float:
    """Seconds from starting the job, as the screen and `test --watch` do on a save."""
    job, start, seen = Job("test", folder, {"op": kernel}), time.perf_counter(), []

    def listen(event: dict) -> None:
        if event["event"] == "verdict" and not seen:
            seen.append((time.perf_counter() - start, event))
            job.cancel()

    with contextlib.suppress(PorttuiError):
        job.run(listen)
    if not seen or not seen[0][1]["ok"] or seen[0][1]["cached"]:
        sys.exit(f"{kernel} gave no fresh pass: {seen}")
    return seen[0][0]


def graphs_compiled(folder: Path, job: str) -> int:
    events = []
    if not Job(job, folder).run(events.append)["ok"]:
        sys.exit(f"{job} failed")
    return sum(
        int(n) for event in events for n in re.findall(r"compiling (\d+) graph", event.get("text", ""))
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edits", type=int, default=3)
    parser.add_argument("--recompiles", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(shutil.copytree(TEMPLATES / "demo", Path(scratch) / "demo"))
        splat = Path(Job("scaffold", folder, {"op": "softsplat"}).run(lambda _: None)["path"])
        splat.write_text("".join(splat.read_text().partition("    ) raises:\n")[:2]) + SOLUTION.read_text())
        files = {"softsplat": splat, "correlate": folder / "kernels" / "correlate" / "kernel.mojo"}
        times: dict[str, list[float]] = {name: [] for name in files}
        compiles = []
        for name in files:  # The first test of a kernel also makes its cases.
            first_verdict(folder, name)
        for _ in range(options.edits):
            for name, file in files.items():
                edit(file)
                times[name].append(first_verdict(folder, name))
            compiles.append(one_op_compile())
        baseline = statistics.median(compiles)
        print(f"one-op MAX compile: {baseline:.1f} s (median of {options.edits})")
        for name, style in (("softsplat", "plain loops"), ("correlate", "foreach, vectorised")):
            median = statistics.median(times[name])
            print(f"first verdict, {name} ({style}): {median:.1f} s = {median / baseline:.2f} (goal {GOAL})")
        if options.recompiles:
            for job in ("test", "run"):
                graphs_compiled(folder, job)
            edit(splat)
            print(
                "graphs compiled after one more edit:",
                {job: graphs_compiled(folder, job) for job in ("test", "run")},
            )


if __name__ == "__main__":
    main()
