"""The support report, and the files that the screen draws from."""

import hashlib
import itertools
import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx_ir as ir
from filelock import FileLock

from porttui.files import write_atomically, write_sealed
from porttui.graph.nodes import attributes, describe, op_name, operands, origin
from porttui.graph.selection import EVERYTHING, Selectors
from porttui.planning.checks import CHECKS, Check, current_checks
from porttui.planning.port import Port, open_port
from porttui.planning.results import WrongInputs, latest_results, wrong_inputs
from porttui.project.snapshot import NODES_FILE, REPORT_FILE, SNAPSHOT_FORMAT
from porttui.text import did_you_mean, plural

Json = dict[str, Any]
_PLACES = ("fallback", "mojo", "max")
_MOST_NEIGHBOURS = 20
_MOST_UNMATCHED = 5


def refresh(folder: Path) -> Json:
    """Plan the project afresh and publish that."""
    return publish(open_port(folder))


def publish(port: Port, with_nodes: bool = False) -> Json:
    """The report. It is also written, with every node's details, for the screen."""
    checks, stages = current_checks(port), port.stages()
    rows = _rows(port)
    counts = port.counts()
    model, wrong = port.model, wrong_inputs(port)
    report = {
        "ok": True,
        "name": port.project.name,
        "model": port.project.shown(port.project.model),
        "kind": model.kind,
        "device": port.project.device,
        "inputs": [_tensor(value) for value in model.graph.inputs],
        "outputs": [
            {**_tensor(v), "name": n} for v, n in zip(model.graph.outputs, model.output_names, strict=True)
        ],
        "inputs_are_generated": model.inputs_are_generated,
        "nodes": counts,
        "segments": sum(port.is_static(stage[0]) for stage in stages),
        "torch_free": counts["fallback"] == 0,
        "ops": [_op_row(port, nodes, checks) for nodes in rows],
        "kernels": [status.as_json() for status in port.statuses.values()],
        "notes": [*model.notes, *_unmatched_selectors(port), *_about_the_outputs(port, wrong)],
        "tolerance": port.project.tolerance,
        "wrong_inputs": [{"path": str(path), "stale": is_stale} for path, is_stale, _ in wrong],
        "results": latest_results(port),
    }
    row_of = {node: index for index, nodes in enumerate(rows) for node in nodes}
    stage_of = {node: index for index, nodes in enumerate(stages) for node in nodes}
    lines = [
        json.dumps({**_node(port, node, checks[node]), "row": row_of[node], "stage": stage_of[node]}).encode()
        for node in port.plan
    ]
    content = b"\n".join(lines)
    runs = itertools.groupby(placement.runs_on for placement in port.plan.values())
    extras = {
        "format": SNAPSHOT_FORMAT,
        "edition": hashlib.sha256(content).hexdigest(),
        "folder": str(port.project.folder),
        "sources": port.sources,
        "places": [(p, len(list(run))) for p, run in runs],
    }
    with FileLock(port.project.results / "report.lock"):
        write_atomically(port.project.results / NODES_FILE, content)
        write_sealed(port.project.results / REPORT_FILE, report | extras)
    return {**report, "graph": [json.loads(line) for line in lines]} if with_nodes else report


def _rows(port: Port) -> list[list[ir.Node]]:
    """One row for each op and place it runs, and on the fallback for each reason. Blockers come first."""
    rows: dict[tuple[str, str, object], list[ir.Node]] = {}
    for node, placement in port.plan.items():
        variety = placement.extension if placement.on_max else placement.reason
        rows.setdefault((placement.runs_on, op_name(node), variety), []).append(node)
    return [
        rows[key] for key in sorted(rows, key=lambda key: (_PLACES.index(key[0]), -len(rows[key]), key[1]))
    ]


def _op_row(port: Port, nodes: list[ir.Node], checks: dict[ir.Node, Check]) -> Json:
    placement = port.plan[nodes[0]]
    worst = min((checks[node] for node in nodes), key=lambda check: CHECKS.index(check.check))
    kernel = placement.extension or next((e for e in port.statuses if any(map(e.covers, nodes))), None)
    return {
        "op": op_name(nodes[0]),
        "count": len(nodes),
        "runs_on": placement.runs_on,
        "check": worst.check,
        "reason": Counter(port.plan[node].reason for node in nodes).most_common(1)[0][0],
        "detail": worst.detail,
        "engine": placement.engine or None,
        "pinned_by": placement.pinned_by,
        "kernel": kernel and str(kernel.file),
    }


def _tensor(value: ir.Value) -> Json:
    return {"name": value.name, "type": describe(value)}


def _node(port: Port, node: ir.Node, check: Check) -> Json:
    placement = port.plan[node]
    inputs = [
        {
            **_tensor(value),
            "from": None if (source := value.producer()) is None else port.index.get(source),
            "constant": value.const_value is not None,
        }
        for value in operands(node)
        if value is not None
    ]
    outputs = [
        {
            **_tensor(value),
            "to": [port.index[n] for n in value.consumers() if n in port.index][:_MOST_NEIGHBOURS],
        }
        for value in node.outputs
        if value.name
    ]
    settings = {
        name: "a graph" if isinstance(v, ir.Graph) else str(v)[:80] for name, v in attributes(node).items()
    }
    return {
        "name": node.name,
        "op": op_name(node),
        **vars(origin(node)),
        "runs_on": placement.runs_on,
        "reason": placement.reason,
        "becomes": placement.becomes,
        **vars(check),
        "attributes": settings,
        "inputs": inputs,
        "outputs": outputs,
    }


def _about_the_outputs(port: Port, wrong: list[WrongInputs]) -> Iterator[str]:
    if tolerance := port.project.tolerance:
        yield f"port.toml sets the tolerance of the model's outputs to {tolerance:g}."
    for path, is_stale, _ in wrong:
        shown = port.project.shown(path)
        yield (
            f"The outputs differed on {shown} before the last change. `run --inputs` tries it again."
            if is_stale
            else f"The outputs DIFFER from the reference on {shown}. `verify --inputs` finds the op."
        )


def _unmatched_selectors(port: Port) -> list[str]:
    selectors = Selectors(port.project.ops)
    used = {EVERYTHING, *(selector for node in port.plan for selector in selectors.covering(node))}
    unused = [selector for selector in port.project.ops if selector not in used]
    names = {name for node in port.plan for name in (op_name(node), origin(node).module)} if unused else set()
    notes = [
        f"port.toml has a table for {s!r}, which this model lacks. {did_you_mean(s, names)}".strip()
        for s in unused[:_MOST_UNMATCHED]
    ]
    others = len(unused) - len(notes)
    return [*notes, f"It has {plural(others, 'more such table')}."] if others else notes
