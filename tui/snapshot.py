"""What the screen knows about a project: the files that its jobs last published."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from porttui.files import read_json
from porttui.project.snapshot import NODES_FILE, REPORT_FILE, SNAPSHOT_FORMAT

Json = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Snapshot:
    report: Json = field(default_factory=dict)
    # Empty until read: the tree by type is painted from the report alone.
    nodes: list[Json] = field(default_factory=list)

    @property
    def ops(self) -> list[Json]:
        return list(self.report.get("ops", []))

    def result(self, job: str) -> Json:
        """The latest result of a whole-model job; empty if it has not run."""
        return dict(self.report.get("results", {}).get(job, {}))

    def timing(self) -> Json:
        """The newer of `profile` and `bench`."""
        return max(self.result("profile"), self.result("bench"), key=lambda result: result.get("finished", 0))

    def kernel(self, file: str | None) -> Json:
        return next((kernel for kernel in self.report.get("kernels", []) if kernel["file"] == file), {})


def report_path(folder: Path) -> Path:
    return folder / ".porttui" / REPORT_FILE


def read_report(folder: Path) -> Snapshot:
    report = read_json(report_path(folder))
    return Snapshot(report if report.get("format") == SNAPSHOT_FORMAT else {})


def read_whole(folder: Path) -> Snapshot:
    """Slow on a large model, so it runs in a thread; a node to a line lets the screen run between them."""
    report = read_report(folder).report
    try:
        with (folder / ".porttui" / NODES_FILE).open("rb") as file:
            if report and json.loads(next(file)) == report["edition"]:
                nodes = [json.loads(entry) for entry in file]
                return Snapshot(report, nodes if len(nodes) == report["nodes"]["total"] else [])
    except (OSError, ValueError, StopIteration):
        pass
    return Snapshot(report)
