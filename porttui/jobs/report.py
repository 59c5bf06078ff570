"""Every op: its count, where it runs and why."""

from pathlib import Path

from porttui.planning.port import open_port
from porttui.planning.report import publish
from porttui.records.report import PortReport


def run(folder: Path, nodes: bool = False) -> PortReport:
    return publish(open_port(folder), with_nodes=nodes)
