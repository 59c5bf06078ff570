"""A result as a file for other people and other tools. A model's names stay text in each of them."""

import csv
import io
import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from porttui.errors import PorttuiError
from porttui.files import write_atomically
from porttui.profiling import tables
from porttui.profiling.page import as_html, timeline_of
from porttui.records import Json, as_json
from porttui.records.timing import Profile, Timing
from porttui.records.traces import KernelReport, Report, TraceReport
from porttui.text import printable

_PERFETTO = ".perfetto.json"
_TIMES = ("runs_on", "calls", "port_ms", "port_share", "torch_calls", "torch_ms", "torch_share", "shapes")
_ROW = ("op", "where", "module", "kind", *_TIMES)
_SIDE = ("median_ms", "low_ms", "high_ms", "runs", "peak_memory_mb", "startup_seconds", "compile_seconds")


def _cell(value: object) -> object:
    """A spreadsheet runs text that starts like a formula, unless a quote comes first."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if re.match(r"\s*[=+\-@]|[\t\n]", text) else text


def _finest(result: Report) -> list[Json]:
    """The result's finest table, with numbers as numbers."""
    if isinstance(result, TraceReport | KernelReport):
        return [as_json(row) for row in (result.ops if isinstance(result, TraceReport) else result.kernels)]
    assert isinstance(result, Timing)
    rows: list[Json] = []
    for row in result.groups if isinstance(result, Profile) else ():
        rows.append({**{field: getattr(row, field) for field in _ROW}, "nodes": " ".join(row.nodes)})
        inside = {"where": row.where, "kind": "inner"}
        rows += [{"op": i.name, **inside, "calls": i.calls, "inner_ms": i.ms} for i in row.inner]
    rows = rows or [{"side": s.label, **{f: getattr(s, f) for f in _SIDE}} for s in result.sides.values()]
    return [{**row, "outputs_match": result.match} for row in rows]


def _as_csv(result: Report) -> str:
    records, text = _finest(result), io.StringIO()
    columns = list(dict.fromkeys(field for record in records for field in record))
    # All text is quoted, as some spreadsheets also split at a semicolon.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([columns, *([_cell(record.get(field)) for field in columns] for record in records)])
    return text.getvalue()


def _plain(text: object) -> str:
    escaped = re.sub(r"[\\`*_\[\]<>|&#!~$@]|:(?=//)", r"\\\g<0>", printable(text).replace("\n", " "))
    return re.sub("^ +", lambda spaces: "&nbsp;" * len(spaces[0]), escaped)


def _as_markdown(result: Report) -> str:
    lines = [f"# {_plain(result.name)}", "", _plain(result.summary), ""]
    lines += [f"- {_plain(remark)}" for remark in (*tables.remarks(result), *tables.conditions(result))]
    for title, headings, rows, right in tables.all_of(result):
        rule = ["---:" if column in right else "---" for column in range(len(headings))]
        lines += ["", f"## {title}", ""]
        lines += [f"| {' | '.join(map(_plain, cells))} |" for cells in (headings, rule, *rows)]
    return "\n".join(lines) + "\n"


def _as_perfetto(result: Report) -> str:
    """In Chrome's trace event format, which ui.perfetto.dev opens."""
    processes: dict[str, int] = {}
    threads: dict[tuple[int, str], int] = {}
    events = []
    for event in timeline_of(result):
        pid = processes.setdefault(event.side, len(processes) + 1)
        tid = threads.setdefault((pid, event.lane), len(threads) + 1)
        times = {"ts": event.start_us, "dur": event.us, "args": {"module": event.module}}
        events.append({"ph": "X", "name": event.name, "pid": pid, "tid": tid, **times})
    names = [("process_name", pid, 0, side) for side, pid in processes.items()]
    names += [("thread_name", pid, tid, lane) for (pid, lane), tid in threads.items()]
    events += [{"ph": "M", "name": k, "pid": p, "tid": t, "args": {"name": name}} for k, p, t, name in names]
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ms"})


def _without_timeline(result: Report) -> Json:
    return {key: value for key, value in as_json(result).items() if key != "timeline"}


_FORMATS: dict[str, Callable[[Report], str]] = {
    _PERFETTO: _as_perfetto,
    ".json": lambda result: json.dumps(_without_timeline(result), indent=1),
    ".csv": _as_csv,
    ".md": _as_markdown,
    ".html": as_html,
}


def _format(path: str) -> str:
    if ending := next((ending for ending in _FORMATS if path.lower().endswith(ending)), None):
        return ending
    raise PorttuiError(f"{path} names no kind of report.", f"End its name in {', '.join(_FORMATS)}.")


def check_destinations(paths: Sequence[str], force: bool, has_timeline: bool) -> None:
    """Before the work, so that none is wasted."""
    for path in paths:
        if _format(path) == _PERFETTO and not has_timeline:
            raise PorttuiError(f"There is no timeline to write to {path}.", "`porttui profile` records one.")
        if Path(path).is_dir() or (Path(path).exists() and not force):
            raise PorttuiError(f"{path} exists.", "Name another file; --force replaces a file.")


def saved(result: Report, paths: Sequence[str]) -> Report:
    """Write the reports, and return the result as it is printed."""
    for path in paths:
        write_atomically(Path(path), _FORMATS[_format(path)](result))
    if isinstance(result, Profile | TraceReport):
        result.timeline = ()
    result.saved = list(paths)
    return result
