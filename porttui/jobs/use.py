"""Pin where an op, a node or a module runs."""

from collections import Counter
from pathlib import Path

from porttui import progress
from porttui.errors import PorttuiError
from porttui.graph.selection import EVERYTHING, Selectors, resolve
from porttui.planning.port import open_port
from porttui.planning.report import publish
from porttui.project.editing import edit_choices
from porttui.records.project import Pinned
from porttui.text import plural


def run(folder: Path, op: str, use: str) -> Pinned:
    port = open_port(folder)
    selector, nodes = resolve(op, port.model.nodes)
    pins = {s: choice.use for s, choice in port.project.ops.items() if choice.use and s != selector}
    others = Selectors(pins)
    if use == "mojo" and not any(e.kind == "mojo" and any(map(e.covers, nodes)) for e in port.statuses):
        from porttui.tracing import lowering_for

        if not any(lowering_for(node, port.model.opset, "mojo") for node in nodes):
            raise PorttuiError(
                f"{selector} has no Mojo kernel.", f"Start one with `porttui scaffold {selector}`."
            )

    # A narrower pin would outrank this one, and so goes; a wider one stays, and `auto` must be spelt out.
    chosen = set(nodes)
    wider = {s for node in port.model.nodes if node not in chosen for s in others.covering(node)}
    wider |= pins.keys() & {EVERYTHING}
    touched = {s for node in nodes for s in others.covering(node)}
    replaced = list(pins) if selector == EVERYTHING else sorted(touched - wider)
    changes: dict[str, dict[str, str | None]] = {s: {"use": None} for s in replaced}
    changes[selector] = {"use": None if use == "auto" and not touched & wider else use}
    edit_choices(folder, changes)
    for other in replaced:
        if pins[other] not in (use, "auto"):
            progress.notice(f"This replaces the pin of {other} to {pins[other]}.")

    port = open_port(folder)
    placements = [port.plan[node] for node in resolve(selector, port.model.nodes)[1]]
    reasons = Counter(
        f"{p.pinned_by} is pinned too" if p.pinned_by not in (None, selector) else p.reason
        for p in placements
        if use != "auto" and p.runs_on != {"torch": "fallback"}.get(use, use)
    )
    for reason, count in reasons.most_common(5):
        progress.notice(f"{plural(count, 'node')} cannot follow: {reason}.")
    runs_on = dict(Counter(placement.runs_on for placement in placements))
    return Pinned(True, selector, use, runs_on, publish(port).nodes)
