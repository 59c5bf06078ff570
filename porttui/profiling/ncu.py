"""Nsight Compute on one op's kernels. As a program, this is what ncu runs."""

import csv
import ctypes
import math
import sys
import tempfile
from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from porttui import progress
from porttui.errors import CHECK_FAILED, MISSING_TOOL, PorttuiError
from porttui.profiling import nsight, recording
from porttui.profiling.marks import load_nvtx
from porttui.project import Project, load_project
from porttui.records.traces import GpuKernel, KernelReport, OpReport

RANGE = "porttui-op"
_METRICS = {
    "duration_ns": "gpu__time_duration.sum",
    "compute_throughput": "sm__throughput.avg.pct_of_peak_sustained_elapsed",
    "memory_throughput": "gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed",
    "dram_throughput": "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed",
    "occupancy": "sm__warps_active.avg.pct_of_peak_sustained_active",
    "occupancy_limit": "sm__maximum_warps_per_active_cycle_pct",
    "registers": "launch__registers_per_thread",
}
# Of its peak, in percent. A kernel that reaches this on neither unit is waiting.
_BOUND = 60
_MOST_KERNELS = 16


def _number(text: str | None) -> float | None:
    try:
        number = float((text or "").replace(",", ""))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def read_report(ncu: Path, report: Path) -> KernelReport:
    """Only the kernels' names and figures are taken: a report also names its host and command."""
    done = nsight.call([ncu, "--import", report, "--csv", "--page", "raw", "--print-units", "base"])
    lines = [line for line in done.stdout.splitlines() if line.startswith('"')]
    rows = [row for row in csv.DictReader(lines) if row.get("Kernel Name")]  # The first holds the units.
    if done.returncode or not rows:
        cause = nsight.last_words(done) if done.returncode else "it holds no kernel"
        raise PorttuiError(f"ncu cannot read {report}: {cause}", "If it is whole, it needs a newer ncu.")
    kernels = []
    for row in rows:
        figures = {field: _number(row.get(metric)) for field, metric in _METRICS.items()}
        grid, block = row.get("Grid Size", ""), row.get("Block Size", "")
        kernels.append(GpuKernel(row["Kernel Name"], grid, block, **figures))
    summary = _verdict(max(kernels, key=lambda kernel: kernel.duration_ns or 0))
    return KernelReport(ok=True, name=report.name, profiler="ncu", kernels=kernels, summary=summary)


def _verdict(kernel: GpuKernel) -> str:
    compute, memory = kernel.compute_throughput, kernel.memory_throughput
    if compute is None or memory is None:
        return "The report has no throughput figures; ncu collects them with `--set basic`."
    limit = "latency" if max(compute, memory) < _BOUND else "compute" if compute > memory else "memory"
    figures = f"compute is at {compute:.0f}% of its peak, and memory at {memory:.0f}%"
    return f"The longest kernel is bound by {limit}: {figures}."


def _ready(project: Project) -> Path:
    from max.driver import accelerator_api, accelerator_count

    ncu, missing = nsight.find("ncu"), {}
    if not ncu:
        missing["ncu, which was not found"] = nsight.HOW_TO_GET["ncu"]
    if not accelerator_count() or accelerator_api() != "cuda":
        missing["an NVIDIA GPU, and MAX finds none"] = (
            "Run it on a machine with one; `porttui profile --open FILE.ncu-rep` reads its report anywhere."
        )
    if project.device == "cpu":
        missing["a port that runs on the GPU"] = 'Set device = "gpu" under [run] in port.toml.'
    if missing or not ncu:
        raise PorttuiError(f"--ncu needs {'; and '.join(missing)}.", " ".join(missing.values()), MISSING_TOOL)
    return ncu


def profile_op(folder: Path, op: str) -> OpReport:
    """The op's first use, on the quick build, where nothing is fused into a neighbour's kernel by MAX."""
    from porttui.graph.selection import resolve
    from porttui.importing.inputs import samples
    from porttui.running import Hybrid
    from porttui.running.checked import checked_run, open_tested_port

    ncu = _ready(load_project(folder))
    port = open_tested_port(folder)
    name, nodes = resolve(op, port.model.nodes)
    verdict = checked_run(Hybrid(port), samples(port.project, port.model)).verdict
    progress.step("running Nsight Compute")
    traces = recording.private_folder(port.project.results)
    with tempfile.TemporaryDirectory(dir=traces) as scratch:
        report = Path(scratch) / "op.ncu-rep"
        flags = ["--nvtx", "--nvtx-include", RANGE, "--set", "basic", "--launch-count", _MOST_KERNELS]
        target = [sys.executable, "-P", "-m", __name__, folder, port.index[nodes[0]]]
        done = nsight.call([ncu, *flags, "--export", str(report).replace("%", "%%"), *target])
        if not report.exists():
            is_denied = "ERR_NVGPUCTRPERM" in done.stdout + done.stderr
            hint = (
                "The driver keeps its counters from this user." if is_denied else "It may launch no kernel."
            )
            raise PorttuiError(
                f"ncu profiled nothing of {name}: {nsight.last_words(done)}", hint, CHECK_FAILED
            )
        result = read_report(ncu, report)
        kept = port.project.shown(recording.keep_report(report, traces))
    remarks = [] if verdict["match"] else ["The port's outputs DIFFER from the reference."]
    result.ok, result.name = verdict["match"], name
    return OpReport(**asdict(result), **verdict, trace=kept, remarks=remarks)


def _run_marked(folder: Path, index: int) -> None:
    """A start/end range, which covers the whole process: MAX launches kernels from threads of its own."""
    nvtx = load_nvtx()
    nvtx.nvtxRangeStartA.restype, nvtx.nvtxRangeEnd.argtypes = ctypes.c_uint64, [ctypes.c_uint64]
    from porttui.profiling.port_side import synchroniser
    from porttui.running import Hybrid, open_port
    from porttui.running.steps import HybridStep, Segment

    hybrid = Hybrid(port := open_port(folder))
    hybrid(port.model.inputs)
    wait, opened = synchroniser(hybrid), list[int]()

    def mark(is_wanted: bool) -> None:
        if is_wanted == bool(opened):
            return
        wait()
        if is_wanted:
            opened.append(nvtx.nvtxRangeStartA(RANGE.encode()))
        else:
            nvtx.nvtxRangeEnd(opened.pop())

    def runner(step: HybridStep, values: list[Any]) -> Any:
        if isinstance(step, Segment):
            step.executable.before_call = lambda call: mark(index in call.labels)
        else:
            mark(port.model.nodes[index] in step.nodes)
        results = step(*values)
        mark(False)
        return results

    hybrid.run(list(port.model.inputs.values()), runner)


if __name__ == "__main__":
    _run_marked(Path(sys.argv[1]), int(sys.argv[2]))
