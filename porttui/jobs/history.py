"""List the kept runs, show one, or compare two."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from porttui.profiling import history, reports
from porttui.project import load_project


def run(
    folder: Path, runs: Sequence[int] = (), save: Sequence[str] = (), force: bool = False
) -> dict[str, Any]:
    load_project(folder)
    records = [history.load(folder, number) for number in runs]
    if len(records) == 2:
        return {"ok": True, **history.compare(*records)}
    if not records:
        return {"ok": True, "runs": history.trend(folder)}
    [record] = records
    reports.check_destinations(save, force, has_timeline="timeline" in record)
    if record.get("trace") and not (folder / record["trace"]).exists():
        record["trace"] = None
    return reports.saved(record, save)
