"""Time the port, the original and onnxruntime, with no profiler."""

from collections.abc import Sequence
from pathlib import Path

from porttui.profiling import reports
from porttui.profiling.figures import headline
from porttui.profiling.measuring import keep, measure
from porttui.records.traces import Report
from porttui.running.checked import open_tested_port
from porttui.text import plural


def run(
    folder: Path,
    compile: bool = False,
    quick: bool = False,
    rounds: int = 16,
    save: Sequence[str] = (),
    force: bool = False,
) -> Report:
    reports.check_destinations(save, force, has_timeline=False)
    port = open_tested_port(folder)
    result, _ = measure(port, ["port", "torch", "onnxruntime", *["compile"] * compile], rounds, quick)
    left = result.nodes["fallback"]
    why = f"PyTorch still runs {plural(left, 'node')} of it, and " if left else ""
    result.summary = headline(result, f"{why}`porttui profile` shows where the time goes")
    keep(port, result)
    return reports.saved(result, save)
