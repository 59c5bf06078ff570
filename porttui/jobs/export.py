"""Write the finished port as a package that needs only MAX."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from porttui.errors import PorttuiError
from porttui.exporting.destination import check_destination, check_name
from porttui.exporting.packaging import export
from porttui.exporting.serving import serving_for
from porttui.graph.nodes import op_name
from porttui.planning.port import Port
from porttui.planning.report import publish
from porttui.running.checked import open_tested_port
from porttui.running.dynamic import dynamic_port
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
) -> dict[str, Any]:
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
    result: dict[str, Any] = {
        "ok": False,
        "path": None,
        "name": name,
        "nodes": port.counts(),
        "fallback": _left(port),
    }
    if not result["fallback"]:
        exported = dynamic_port(port)
        result["fallback"] = _left(exported)
    if left := result["fallback"]:
        ops = ", ".join(dict.fromkeys(op["op"] for op in left))
        count = plural(sum(op["count"] for op in left), "node")
        return {**result, "summary": f"not exported, with {count} still on the fallback: {ops}"}
    serving = serving_for(port, Path(tokenizer) if tokenizer else None, pooling) if serve else None
    result |= export(port, exported, path, name, quick, targets, serving)
    if not result["match"]:
        return {**result, "summary": f"not exported: the package differs from {result['reference']}"}
    summary = f"wrote {name} to {port.project.shown(path)}, and it matches {result['reference']}"
    return {
        **result,
        "ok": True,
        "path": str(path),
        "serves": serving.protocols if serving else [],
        "summary": summary,
    }


def _left(port: Port) -> list[dict[str, Any]]:
    left = Counter((op_name(node), p.reason) for node, p in port.plan.items() if not p.on_max)
    return [{"op": op, "count": count, "reason": reason} for (op, reason), count in left.items()]
