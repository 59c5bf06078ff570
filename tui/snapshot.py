"""What the screen knows about a project: the files that its jobs last published."""

import hashlib
import json
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from porttui.files import read_sealed
from porttui.project.snapshot import NODES_FILE, REPORT_FILE, SNAPSHOT_FORMAT
from porttui.project.sources import changed, is_part_of, stamps
from porttui.tui.pacing import give_way

Json = dict[str, Any]
_COLUMNS = ("op", "name", "module", "module_class", "runs_on", "check", "row")
# What a kernel's last version showed does not belong beside the lines of the new one.
_FORGOTTEN: Json = {
    "diagnostics": [],
    "worst": None,
    "smallest": None,
    "notes": [],
    "next_step": "",
    "output": "",
    "unwritten": False,
}


class Nodes:
    """Each node's details stay as text until asked for. As objects, the garbage collector would stall the
    keys for as long as it takes to scan them."""

    def __init__(self, lines: Iterable[bytes] = (), outdated_rows: Mapping[int, bool] | None = None) -> None:
        self._lines: list[bytes] = []
        self._outdated = outdated_rows or {}
        # What the tree needs of every node, by field.
        self.columns: dict[str, list[Any]] = {name: [] for name in _COLUMNS}
        checksum = hashlib.sha256()
        for index, line in enumerate(lines):
            give_way()
            checksum.update(line)
            self._lines.append(line)
            node = self[index]
            for name, column in self.columns.items():
                column.append(node[name] if name in ("name", "row") else sys.intern(node[name]))
        self.edition = checksum.hexdigest()

    def __len__(self) -> int:
        return len(self._lines)

    def __getitem__(self, index: int) -> Json:
        node: Json = json.loads(self._lines[index])
        return _outdated(node, self._outdated[node["row"]]) if node["row"] in self._outdated else node

    def __iter__(self) -> Iterator[Json]:
        return (self[index] for index in range(len(self)))


@dataclass(frozen=True, eq=False)
class Snapshot:
    report: Json = field(default_factory=dict)
    # Empty until read: the tree by type is painted from the report alone.
    nodes: Nodes = field(default_factory=Nodes)
    # A file that the report was made from has changed since. Its passes then read as stale.
    is_outdated: bool = False

    @property
    def ops(self) -> list[Json]:
        return list(self.report.get("ops", []))

    @property
    def runs_on_max(self) -> bool:
        """Whether any node does."""
        return bool(self.report["nodes"]["fallback"] < self.report["nodes"]["total"])

    @property
    def has_evidence(self) -> bool:
        """Whether any node runs on MAX in which a fault would have reached the outputs."""
        nodes, unproven = self.report["nodes"], self.result("run").get("unproven") or 0
        return bool(nodes["fallback"] + unproven < nodes["total"])

    def wrong_inputs(self) -> str | None:
        """A file on which the port, as it is now, was found to differ."""
        current = (wrong["path"] for wrong in self.report.get("wrong_inputs", []) if not wrong["stale"])
        return None if self.is_outdated else next(current, None)

    def result(self, job: str) -> Json:
        """The latest result of a whole-model job; empty if it has not run."""
        return dict(self.report.get("results", {}).get(job, {}))

    def timing(self) -> Json:
        """The newer of `profile` and `bench`."""
        return max(self.result("profile"), self.result("bench"), key=lambda result: result.get("finished", 0))

    def comparisons(self) -> list[Json]:
        """The results that hold a verdict on the model's outputs."""
        return [result for result in map(self.result, ("run", "bench", "profile")) if result.get("outputs")]

    def kernel(self, file: str | None) -> Json:
        return next((kernel for kernel in self.report.get("kernels", []) if kernel["file"] == file), {})


def report_path(folder: Path) -> Path:
    return folder / ".porttui" / REPORT_FILE


def kernels_holding(report: Json, paths: list[Path]) -> list[Json]:
    return [k for k in report.get("kernels", []) if any(is_part_of(Path(k["file"]), path) for path in paths)]


def _outdated(entry: Json, is_rewritten: bool) -> Json:
    """A failure is forgotten only when its own kernel has been edited."""
    if entry["check"] == "pass":
        entry.update(check="stale", detail="it passed, and the project has changed since")
    elif entry["check"] == "fail" and is_rewritten:
        entry.update(check="untested", detail="not tested since it was last changed")
    return entry


def read_report(folder: Path) -> Snapshot:
    report = read_sealed(report_path(folder))
    # A copied project's report still names the original's files.
    if report.get("format") != SNAPSHOT_FORMAT or report["folder"] != str(folder.resolve()):
        return Snapshot()
    edited = changed(report["sources"], stamps(report["sources"]))
    # An edit to a kernel outdates only its own ops, and any other edit all of them.
    only_kernels = all(kernels_holding(report, [path]) for path in edited)
    rewritten = {kernel["file"] for kernel in kernels_holding(report, edited)}
    report["outdated_rows"] = {}
    for row, op in enumerate(report["ops"]):
        is_rewritten = op["kernel"] in rewritten
        if is_rewritten or not only_kernels:
            report["outdated_rows"][row] = is_rewritten
            _outdated(op, is_rewritten)
    for kernel in report["kernels"]:
        if kernel["file"] in rewritten:
            _outdated(kernel, True).update(_FORGOTTEN)
        elif not only_kernels:
            _outdated(kernel, False)
    for result in report["results"].values():
        result["stale"] |= bool(edited)
    return Snapshot(report, is_outdated=bool(edited))


def read_whole(folder: Path, last: Snapshot) -> Snapshot:
    """Slow on a large model, so it runs in a thread; a node to a line lets the screen run between them."""
    snapshot = read_report(folder)
    if not (report := snapshot.report):
        return snapshot
    nodes = last.nodes
    if (nodes.edition, last.report.get("outdated_rows")) != (report["edition"], report["outdated_rows"]):
        try:
            # Each small read would let go of the interpreter and take it straight back, ahead of the keys.
            with (folder / ".porttui" / NODES_FILE).open("rb", buffering=2**22) as file:
                nodes = Nodes(file, report["outdated_rows"])
        except (OSError, ValueError, KeyError, TypeError):
            return snapshot
    return Snapshot(report, nodes, snapshot.is_outdated) if nodes.edition == report["edition"] else snapshot
