"""Run the rounds under nsys or our own timers, and get each side's ranges back."""

import os
import secrets
import sys
import tempfile
import time
from pathlib import Path

from porttui import progress
from porttui.errors import CHECK_FAILED, PorttuiError
from porttui.files import read_json, write_json
from porttui.profiling import nsight
from porttui.profiling.marks import Range
from porttui.profiling.names import PREFIX
from porttui.profiling.recorder import build_recorder
from porttui.profiling.rounds import run_rounds
from porttui.profiling.trace import Trace, read_trace
from porttui.records import Json

KEPT_REPORTS = 10


def under_nsys(nsys: Path, scratch: Path, request: Json) -> Json:
    """As `run_rounds`, with a `trace` for each side that has units. The report stays in `scratch`."""
    progress.step("timing under nsys")
    # Only nsys's own temporary files go to `scratch`; MAX's caches depend on TMPDIR.
    restored = {"TMPDIR": os.environ.get("TMPDIR")}
    write_json(scratch / "request.json", {**request, "environment": restored, "nsys": nsight.version(nsys)})
    command = [sys.executable, "-P", "-m", "porttui.profiling.rounds", scratch]
    report = nsight.record(nsys, command, scratch, gpu=request["device"] != "cpu")
    raw = read_json(scratch / "rounds.json")
    if "error" in raw:
        raise PorttuiError(**raw["error"])
    if not raw:
        raise PorttuiError("nsys ended before the model had been timed.", nsight.WITHOUT_NSYS, CHECK_FAILED)
    progress.step("reading the trace")
    try:
        trace = read_trace(nsight.export(nsys, report, scratch), f"The trace from {nsys}")
    except PorttuiError as error:
        raise PorttuiError(error.message, nsight.WITHOUT_NSYS, CHECK_FAILED) from None
    for name, side in raw["sides"].items():
        if side.get("units"):
            side["trace"] = _of_side(trace, name, side["marked"], nsys)
    return raw


def _of_side(trace: Trace, side: str, expected: int, nsys: Path) -> Trace:
    processes = {found.process for found in trace.ranges if found.name.startswith(f"{PREFIX}{side} ")}
    ranges = [found for found in trace.ranges if found.process in processes]
    if (count := sum(found.name.startswith(PREFIX) for found in ranges)) != expected:
        message = f"{nsys} dropped ranges: its trace has {count:,} of the {side} side's {expected:,}."
        raise PorttuiError(message, nsight.WITHOUT_NSYS, CHECK_FAILED)
    return Trace(ranges, [work for work in trace.work if work.process in processes])


def with_timers(request: Json) -> Json:
    """As `under_nsys`, but blind to a GPU."""
    with tempfile.TemporaryDirectory(prefix="porttui-") as scratch:
        recorder = build_recorder(Path(scratch))
        raw = run_rounds({**request, "recorder": recorder and str(recorder)})
    for side in raw["sides"].values():
        side["trace"] = Trace([Range(*found) for found in side.pop("ranges", [])], [])
    return raw


def private_folder(results: Path) -> Path:
    folder = results / "traces"
    folder.mkdir(exist_ok=True)
    folder.chmod(0o700)
    return folder


def keep_report(report: Path, folder: Path) -> Path:
    """Only the newest are kept, as they are large and can hold secrets."""
    report.chmod(0o600)
    kept = report.replace(folder / f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}{report.suffix}")
    for old in sorted(folder.glob(f"*{report.suffix}"), key=lambda path: path.stat().st_mtime)[
        :-KEPT_REPORTS
    ]:
        old.unlink(missing_ok=True)
    return kept
