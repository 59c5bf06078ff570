"""Profile the port and the original: the times of `bench`, and where each side's go."""

import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import onnx_ir as ir

from porttui import progress
from porttui.graph.nodes import describe, op_name, origin, subgraphs
from porttui.graph.selection import resolve
from porttui.profiling import advice, nsight, recording
from porttui.profiling.attribution import UNATTRIBUTED, Breakdown, attribute, traced_runs
from porttui.profiling.figures import headline
from porttui.profiling.grouping import OVERHEADS, SIDES, Node, Rows, make_groups
from porttui.profiling.measuring import keep, measure
from porttui.profiling.trace import Trace, summarise
from porttui.running import Port

Json = dict[str, Any]
_WELL_COVERED = 0.95
# Beyond this, the ranges themselves distort the picture.
_DISTORTED = 1.25


def profile(port: Port, op: str | None, rounds: int, quick: bool, timer: bool) -> Json:
    chosen = [node.name for node in resolve(op, port.model.nodes)[1]] if op else None
    nsys = None if timer else nsight.find("nsys", port.project)
    if not nsys and not timer:
        progress.notice(f"nsys was not found, so porttui's own timers are used. {nsight.HOW_TO_GET['nsys']}")
    profiler, traces = "nsys" if nsys else "timer", recording.private_folder(port.project.results)
    # Not under /tmp: whatever a killed run leaves is then private, and `clean` finds it.
    with tempfile.TemporaryDirectory(dir=traces) as scratch:
        runner = partial(recording.under_nsys, nsys, Path(scratch)) if nsys else recording.with_timers
        result, raw = measure(port, ["port", "torch", "onnxruntime"], rounds, quick, profiler, runner)
        result |= {"profiler": profiler, "trace": None}
        result |= _explained(port, result, raw)
        if nsys:
            report = recording.keep_report(Path(scratch) / "trace.nsys-rep", traces)
            result |= {"trace": port.project.shown(report), "nsys": nsight.version(nsys)}
    return {**keep(port, "profile", result), "selected": chosen}


def _node(port: Port, node: ir.Node) -> Node:
    inputs = ", ".join(describe(value) for value in node.inputs[:2] if value is not None)
    outputs = ", ".join(describe(value) for value in node.outputs[:2] if value.name)
    shapes = f"{inputs} -> {outputs}"
    return Node(node.name or "", op_name(node), origin(node).module, shapes, port.plan[node].runs_on)


def _indices(port: Port) -> dict[str | None, int]:
    """By name. The PyTorch side names the parts of a user's fusion, and not the node that stands for them."""
    parts = {p.name: i for node, i in port.index.items() for graph in subgraphs(node) for p in graph}
    return parts | {node.name: index for node, index in port.index.items()}


def _explained(port: Port, result: Json, raw: Json) -> Json:
    """The profile's own fields, from the sides' traces."""
    nodes = [_node(port, node) for node in port.model.nodes]
    traces = {side: raw[side]["trace"] for side in SIDES}
    by_gpu_time = port.project.device != "cpu" and result["profiler"] == "nsys"
    index = _indices(port)
    units = {
        side: [
            {**u, "nodes": sorted({index[n] for n in u["nodes"] if n in index})} for u in raw[side]["units"]
        ]
        for side in SIDES
    }
    sides = {side: attribute(traces[side], side, units[side], by_gpu_time) for side in SIDES}
    groups = make_groups(nodes, sides)
    rows = Rows(nodes, groups, sides)
    timed = {**result["sides"], **{s: {**result["sides"][s], **_totals(sides[s])} for s in SIDES}}
    verdict = result["speed_up"].get("torch", {}).get("verdict", "")
    segments = [[index[name] for name in names] for names in raw["port"]["segments"]]
    is_opaque = any(piece.title == "MAX segment" and piece.nodes[1:] for piece in sides["port"].costs)
    if is_opaque:
        progress.notice(
            "Nothing shows the kernels inside a compiled segment, so each is one row. "
            "`--quick` times the quick build op by op."
        )
    _warn(timed, host_times=port.project.device != "cpu" and not by_gpu_time)
    return {
        "sides": timed,
        "ops": rows.by_type(),
        "groups": rows.by_group(),
        "modules": rows.by_module(),
        "next": advice.next_ops(nodes, groups, sides["port"]),
        "islands": advice.islands(nodes, segments, sides),
        "gpu": _gpu(traces["port"]) if by_gpu_time else None,
        "timeline": [event for side in SIDES for event in _events(side, sides[side], nodes)],
        "summary": headline(result, advice.reason(nodes, groups, sides["port"], verdict)),
    }


def _totals(side: Breakdown) -> Json:
    lost = side.costs[UNATTRIBUTED].ms if UNATTRIBUTED in side.costs else 0.0
    return {"traced_ms": side.total_ms, "attributed": 1 - lost / side.total_ms}


def _warn(sides: Json, host_times: bool) -> None:
    if host_times:
        progress.notice("Without nsys, the rows hold the time to launch each op, not its time on the GPU.")
    for side in (sides[name] for name in SIDES):
        if side["attributed"] < _WELL_COVERED:
            progress.notice(f"Only {side['attributed']:.0%} of the time of {side['label']} is attributed.")
        if (ratio := side["traced_ms"] / side["median_ms"]) > _DISTORTED:
            progress.notice(f"With a range round each op, {side['label']} takes {ratio:.1f} times as long.")


def _gpu(trace: Trace) -> Json | None:
    """The totals of the port's traced runs, without its warm-up."""
    runs = set(traced_runs(trace, "port"))
    work = [item for item in trace.work if any(run.start <= item.start <= run.end for run in runs)]
    return summarise(Trace([found for found in trace.ranges if found not in runs], work))[1]


def _events(side: str, breakdown: Breakdown, nodes: Sequence[Node]) -> list[Json]:
    lanes: dict[object, str] = {"GPU": "GPU"}
    events = []
    for start, end, piece, lane in sorted(breakdown.timeline, key=lambda span: (span.start, -span.end)):
        members = [nodes[index] for index in piece.nodes] if piece.kind == "op" else []
        ops = " + ".join(dict.fromkeys(node.op for node in members))
        is_fallback = side == "port" and bool(members) and members[0].runs_on == "fallback"
        events.append(
            {
                "side": side,
                "lane": lanes.setdefault(lane, f"thread {len(lanes)}"),
                "name": ops or OVERHEADS.get(piece.kind, piece.title),
                "kind": "fallback" if is_fallback else piece.kind,
                "module": members[0].module if members else "",
                "start_us": start / 1e3,
                "us": (end - start) / 1e3,
            }
        )
    return events
