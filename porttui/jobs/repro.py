"""Write a standalone script that shows one node, or one failing run of nodes, on MAX."""

from pathlib import Path

from porttui.graph.selection import resolve
from porttui.planning.checks import current_checks
from porttui.planning.port import open_port
from porttui.planning.results import latest_results
from porttui.records.project import Repro
from porttui.verifying.repro import unused_folder, write_repro


def run(folder: Path, op: str, output: str | None = None) -> Repro:
    port = open_port(folder)
    checks, selected = current_checks(port), resolve(op, port.model.nodes)[1]
    nodes = sorted(selected, key=lambda node: (checks[node].check != "fail", not port.is_static(node)))[:1]
    verified = latest_results(port).get("verify", {"stale": True})
    if not verified["stale"] and verified["fused"] and nodes[0].name in verified["fused"]["nodes"]:
        nodes = [node for node in port.model.nodes if node.name in verified["fused"]["nodes"]]
    destination = Path(output) if output else unused_folder(folder / "repro", nodes[0])
    script = write_repro(port, nodes, port.model.inputs, destination)
    names = [node.name or "" for node in nodes]
    return Repro(True, str(script), names, f"wrote {port.project.shown(script)}")
