"""Every `bench` and `profile`, a file each, with its plan, versions and machine. Imports nothing heavy."""

import os
import platform
import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import FileLock

from porttui import progress
from porttui.errors import PorttuiError
from porttui.files import read_json, write_json
from porttui.profiling.figures import in_words, speed_up_apart
from porttui.project.settings import results_folder
from porttui.toolchain import versions

Json = dict[str, Any]
FORMAT = 1
_FIELDS = {"run", "job", "time", "nodes", "sides", "match", "build", "plan", "machine", "versions"}


def run_file(folder: Path, number: int) -> Path:
    return folder / ".porttui" / "history" / f"{number:05}.json"


def _numbers(folder: Path) -> list[int]:
    return sorted(
        int(path.stem) for path in run_file(folder, 0).parent.glob("*.json") if path.stem.isdecimal()
    )


def machine() -> Json:
    """Without the host's name, as reports are shared."""
    info = Path("/proc/cpuinfo")
    found = re.search(r"^model name\s*: (.*)", info.read_text(), re.MULTILINE) if info.exists() else None
    return {
        "cpu": found[1] if found else platform.machine(),
        "cores": os.cpu_count(),
        "system": f"{platform.system()} {platform.machine()}",
    }


def add(folder: Path, job: str, result: Json) -> Json:
    with FileLock(results_folder(folder) / "history.lock"):
        number = max(_numbers(folder), default=0) + 1
        record = {
            **result,
            "format": FORMAT,
            "run": number,
            "job": job,
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            "versions": {**versions(), "python": platform.python_version()},
            "machine": machine(),
        }
        write_json(run_file(folder, number), record)
    return record


def load(folder: Path, number: int) -> Json:
    path = run_file(folder, number)
    if not path.exists():
        raise PorttuiError(f"There is no run {number}.", "`porttui history` lists the runs.")
    record = read_json(path)
    if isinstance(record.get("format"), int) and record["format"] > FORMAT:
        raise PorttuiError(f"{path} was written by a newer porttui.", "Upgrade porttui to read it.")
    try:
        is_whole = record["format"] == FORMAT and record.keys() >= _FIELDS and _in_brief(record)
    except (KeyError, TypeError):
        is_whole = False
    if not is_whole:
        raise PorttuiError(f"{path} is damaged.", "Delete it; the other runs do not need it.")
    return record


def _in_brief(record: Json) -> Json:
    return {
        **{key: record[key] for key in ("run", "job", "time", "build", "match", "is_busy")},
        "coverage": 1 - record["nodes"]["fallback"] / max(record["nodes"]["total"], 1),
        **{f"{side}_ms": record["sides"][side]["median_ms"] for side in ("port", "torch")},
    }


def trend(folder: Path) -> list[Json]:
    """Each run in brief, oldest first."""
    points = []
    for number in _numbers(folder):
        try:
            points.append(_in_brief(load(folder, number)))
        except PorttuiError as error:
            progress.notice(f"Run {number} is left out: {error}")
    return points


def compare(before: Json, after: Json) -> Json:
    """What changed from one run to another: the port's time, each op's, the plan, and the conditions."""
    medians = [run["sides"]["port"]["round_medians_ms"] for run in (after, before)]
    change = speed_up_apart(*medians) if before["match"] and after["match"] else None
    conditions = [_conditions(run) for run in (before, after)]
    times = [{row["op"]: row["port_ms"] for row in run.get("ops", [])} for run in (before, after)]
    ops = _differences(*times) if all(times) else []
    ops.sort(key=lambda row: -abs((row["after"] or 0) - (row["before"] or 0)))
    return {
        "runs": [before["run"], after["run"]],
        "port_ms": [run["sides"]["port"]["median_ms"] for run in (before, after)],
        "speed_up": change,
        "summary": f"Run {after['run']} against run {before['run']}: "
        + (f"{in_words(change)}." if change else "a run's outputs differ, so no speed-up is claimed."),
        "ops": ops,
        "plan": _differences(before["plan"], after["plan"]),
        "conditions": _differences(*conditions),
    }


def _conditions(run: Json) -> Json:
    named = ("job", "profiler", "build", "device", "threads", "model", "is_busy")
    return {**{key: run.get(key) for key in named}, **run["versions"], **run["machine"]}


def _differences(before: Json, after: Json) -> list[Json]:
    names = [name for name in {**before, **after} if before.get(name) != after.get(name)]
    return [{"name": name, "before": before.get(name), "after": after.get(name)} for name in names]
