"""A result as a file for other people and other tools. A model's names stay text in each of them."""

import csv
import io
import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from porttui.errors import PorttuiError
from porttui.files import write_atomically
from porttui.profiling import tables
from porttui.profiling.page import as_html
from porttui.text import printable

Json = dict[str, Any]
_PERFETTO = ".perfetto.json"
_TIMES = ("runs_on", "calls", "port_ms", "port_share", "torch_calls", "torch_ms", "torch_share", "shapes")
_SIDE = ("median_ms", "low_ms", "high_ms", "runs", "peak_memory_mb", "startup_seconds", "compile_seconds")


def _cell(value: object) -> object:
    """A spreadsheet runs text that starts like a formula, unless a quote comes first."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if re.match(r"\s*[=+\-@]|[\t\n]", text) else text


def _records(result: Json) -> list[Json]:
    """The result's finest table, with numbers as numbers."""
    if "groups" in result:
        fields, records = ("op", "where", "module", "kind", *_TIMES), []
        for row in result["groups"]:
            records.append({**{field: row[field] for field in fields}, "nodes": " ".join(row["nodes"])})
            records += [
                {
                    "op": i["name"],
                    "where": row["where"],
                    "kind": "inner",
                    "calls": i["calls"],
                    "inner_ms": i["ms"],
                }
                for i in row["inner"]
            ]
        return [{**record, "outputs_match": result["match"]} for record in records]
    if not result.get("sides"):
        return list(result.get("kernels") or result["ops"])
    return [
        {
            "side": side["label"],
            **{field: side.get(field) for field in _SIDE},
            "outputs_match": result["match"],
        }
        for side in result["sides"].values()
    ]


def _as_csv(result: Json) -> str:
    records, text = _records(result), io.StringIO()
    columns = list(dict.fromkeys(field for record in records for field in record))
    # All text is quoted, as some spreadsheets also split at a semicolon.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([columns, *([_cell(record.get(field)) for field in columns] for record in records)])
    return text.getvalue()


def _plain(text: object) -> str:
    escaped = re.sub(r"[\\`*_\[\]<>|&#!~$@]|:(?=//)", r"\\\g<0>", printable(text).replace("\n", " "))
    return re.sub("^ +", lambda spaces: "&nbsp;" * len(spaces[0]), escaped)


def _as_markdown(result: Json) -> str:
    lines = [f"# {_plain(result['name'])}", "", _plain(result["summary"]), ""]
    lines += [f"- {_plain(remark)}" for remark in (*tables.remarks(result), *tables.conditions(result))]
    for title, headings, rows, right in tables.all_of(result):
        rule = ["---:" if column in right else "---" for column in range(len(headings))]
        lines += ["", f"## {title}", ""]
        lines += [f"| {' | '.join(map(_plain, cells))} |" for cells in (headings, rule, *rows)]
    return "\n".join(lines) + "\n"


def _as_perfetto(result: Json) -> str:
    """In Chrome's trace event format, which ui.perfetto.dev opens."""
    processes: dict[str, int] = {}
    threads: dict[tuple[int, str], int] = {}
    events = []
    for event in result["timeline"]:
        pid = processes.setdefault(event["side"], len(processes) + 1)
        tid = threads.setdefault((pid, event["lane"]), len(threads) + 1)
        times = {"ts": event["start_us"], "dur": event["us"], "args": {"module": event.get("module", "")}}
        events.append({"ph": "X", "name": event["name"], "pid": pid, "tid": tid, **times})
    names = [("process_name", pid, 0, side) for side, pid in processes.items()]
    names += [("thread_name", pid, tid, lane) for (pid, lane), tid in threads.items()]
    events += [{"ph": "M", "name": k, "pid": p, "tid": t, "args": {"name": name}} for k, p, t, name in names]
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ms"})


def _without_timeline(result: Json) -> Json:
    return {key: value for key, value in result.items() if key != "timeline"}


_FORMATS: dict[str, Callable[[Json], str]] = {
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


def saved(result: Json, paths: Sequence[str]) -> Json:
    """Write the reports, and return the result as it is printed."""
    for path in paths:
        write_atomically(Path(path), _FORMATS[_format(path)](result))
    return {**_without_timeline(result), "saved": list(paths)}
