"""Write the finished port as a package that needs only MAX."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from porttui.errors import PorttuiError
from porttui.exporting.destination import check_destination, check_name
from porttui.exporting.packaging import export
from porttui.exporting.serving import serving_for
from porttui.graph.nodes import op_name
from porttui.planning.port import Port
from porttui.planning.report import publish
from porttui.records.export import Blocker, Export
from porttui.running.checked import open_tested_port
from porttui.running.dynamic import dynamic_port
from porttui.runtime.launches import cpu_only
from porttui.standalone.commands import GPU_ARCHITECTURE
from porttui.text import plural


def run(
    folder: Path,
    destination: str,
    name: str,
    quick: bool = False,
    targets: Sequence[str] = (),
    serve: bool = False,
    tokenizer: str | None = None,
    pooling: str = "mean",
) -> Export:
    path = Path(destination).resolve()
    check_name(name)
    for target in targets:
        if not GPU_ARCHITECTURE.fullmatch(target):
            raise PorttuiError(f"{target!r} is not a GPU architecture.", "Name one such as sm_90 or gfx942.")
    if tokenizer and not serve:
        raise PorttuiError("--tokenizer is for --serve.", "Pass both, or neither.")
    check_destination(path)
    port = open_tested_port(folder)
    publish(port)
    if left := _left(port) or _left(exported := dynamic_port(port)):
        ops, count = ", ".join(dict.fromkeys(op.op for op in left)), sum(op.count for op in left)
        summary = f"not exported, with {plural(count, 'node')} still on the fallback: {ops}"
        return Export(False, None, name, port.counts(), left, summary)
    for extension in dict.fromkeys(placement.extension for placement in port.plan.values() if targets):
        if extension and "gpu" not in extension.devices:
            raise cpu_only(port.project.shown(extension.file))
    serving = serving_for(port, Path(tokenizer) if tokenizer else None, pooling) if serve else None
    return export(port, exported, path, name, quick, targets, serving)


def _left(port: Port) -> list[Blocker]:
    left = Counter((op_name(node), p.reason) for node, p in port.plan.items() if not p.on_max)
    return [Blocker(op, count, reason) for (op, reason), count in left.items()]
