"""Every op: its count, where it runs and why."""

from pathlib import Path
from typing import Any

from porttui.files import read_json
from porttui.planning.report import refresh
from porttui.project.settings import results_folder
from porttui.project.snapshot import NODES_FILE


def run(folder: Path, nodes: bool = False) -> dict[str, Any]:
    report = refresh(folder)
    return {**report, "graph": read_json(results_folder(folder) / NODES_FILE)["nodes"]} if nodes else report
