"""Every op: its count, where it runs and why."""

from pathlib import Path
from typing import Any

from porttui.planning.port import open_port
from porttui.planning.report import publish


def run(folder: Path, nodes: bool = False) -> dict[str, Any]:
    return publish(open_port(folder), with_nodes=nodes)
