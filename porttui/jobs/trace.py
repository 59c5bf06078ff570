"""Read a trace that was made elsewhere. Needs no project."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from porttui.errors import PorttuiError
from porttui.profiling import ncu, nsight, reports
from porttui.profiling.figures import milliseconds
from porttui.profiling.trace import Trace, read_trace, summarise
from porttui.project import load_project
from porttui.project.settings import FILE_NAME
from porttui.records.traces import Event, GpuTotals, Report, TraceReport
from porttui.text import plural


def run(folder: Path, path: str, save: Sequence[str] = (), force: bool = False) -> Report:
    file = Path(path)
    if not file.is_file():
        raise PorttuiError(f"There is no file {file}.", "Give a .nsys-rep, a .sqlite or a .ncu-rep.")
    is_ncu = file.suffix in (".ncu-rep", ".ncu-repz")
    reports.check_destinations(save, force, has_timeline=not is_ncu)
    if is_ncu:
        return reports.saved(ncu.read_report(nsight.need("ncu", f"Reading {file.name}"), file), save)
    trace = _read(file, folder)
    rows, gpu = summarise(trace)
    result = TraceReport(
        ok=True,
        name=file.name,
        profiler="nsys",
        sides={},
        ops=rows,
        gpu=gpu,
        unfinished=trace.unfinished,
        remarks=list(_remarks(trace, gpu)),
        summary=_summary(len(rows), gpu),
        timeline=_timeline(trace) if save else (),
    )
    return reports.saved(result, save)


def _read(file: Path, folder: Path) -> Trace:
    if file.suffix not in (".nsys-rep", ".qdrep") or not file.stat().st_size:
        return read_trace(file)
    project = load_project(folder) if (folder / FILE_NAME).exists() else None  # It may name an nsys.
    nsys = nsight.need("nsys", f"Reading {file.name}", project)
    with tempfile.TemporaryDirectory(prefix="porttui-") as scratch:
        return read_trace(nsight.export(nsys, file, Path(scratch)), file)


def _remarks(trace: Trace, gpu: GpuTotals | None) -> Iterator[str]:
    if trace.unfinished:
        yield f"The trace is partial: {plural(trace.unfinished, 'range')} never ended and went uncounted."
    if gpu and (lost := gpu.kernels - gpu.launched_kernels):
        yield f"The trace has no launch record for {plural(lost, 'kernel')}, so no range owns them."
    if not trace.ranges:
        yield "The trace has no NVTX ranges. Record with `nsys profile -t cuda,nvtx`."


def _summary(names: int, gpu: GpuTotals | None) -> str:
    if not gpu:
        return f"The trace has {plural(names, 'range name')}, and no GPU work."
    total, owned, rest = (
        milliseconds(t / 1e6) for t in (gpu.total_ns, gpu.attributed_ns, gpu.unattributed_ns)
    )
    return (
        f"The GPU spent {total} in {plural(gpu.kernels, 'kernel')}: {owned} belong to "
        f"{plural(gpu.owning_ranges, 'range name')}, and {rest} are unattributed. "
        f"Copies and fills took {milliseconds(gpu.copy_ns / 1e6)}."
    )


def _timeline(trace: Trace) -> tuple[Event, ...]:
    spans = [
        (r.process, f"thread {r.thread % 2**24}", r.name, r.start, r.end - r.start) for r in trace.ranges
    ]
    spans += [
        (w.process, "GPU", "kernel" if w.is_kernel else "copy", w.start, w.nanoseconds) for w in trace.work
    ]
    return tuple(
        Event(f"process {p % 2**24}", lane, name, "", "", start / 1e3, length / 1e3)
        for p, lane, name, start, length in spans
    )
