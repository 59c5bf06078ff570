"""What `bench` and `profile` share: check the port, time the sides, and keep the result."""

import pickle
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import onnx_ir as ir

from porttui import progress
from porttui.errors import root_cause
from porttui.graph.nodes import TORCH_DOMAIN, op_name
from porttui.importing import load_model
from porttui.importing.inputs import samples
from porttui.planning.report import publish
from porttui.planning.results import save_result
from porttui.profiling import history
from porttui.profiling.figures import speed_up, spread
from porttui.profiling.port_side import identity
from porttui.profiling.rounds import run_rounds
from porttui.running import Hybrid, Port
from porttui.running.checked import checked_run
from porttui.sessions import session_for

Json = dict[str, Any]
_TURN_SECONDS = 0.15
# The share of the cores that other work may take before the times are in doubt.
_BUSY = 0.1
_LABELS = {"compile": "torch.compile"}
# The screen reads these from their own file, or not at all, so that it paints at once.
_BULKY = ("groups", "modules", "timeline")
_MOST_SAVED_ROWS = 60


def measure(
    port: Port,
    sides: Sequence[str],
    rounds: int,
    quick: bool = False,
    profiler: str | None = None,
    runner: Callable[[Json], Json] = run_rounds,
) -> tuple[Json, Json]:
    """The result, with the first side compared against each of the others; and the sides' raw replies."""
    hybrid = Hybrid(port, "quick" if quick else "optimised")
    verdict = checked_run(hybrid, samples(port.project, port.model)).verdict
    segments = len(hybrid.segments)
    del hybrid  # With its copy of the weights.
    with tempfile.TemporaryDirectory(prefix="porttui-") as scratch:
        onnx, reason = _onnx_file(port, Path(scratch)) if "onnxruntime" in sides else (None, "")
        model, inputs = port.model, Path(scratch) / "inputs.pickle"
        inputs.write_bytes(pickle.dumps(list(model.inputs.values())))
        # A file's inputs have the model's names; the imported graph's are only in the same order.
        names = list(model.inputs) if model.kind == "onnx" else [value.name for value in model.graph.inputs]
        request = {
            "model_kind": model.kind,
            "device": port.project.device,
            "inputs": str(inputs),
            "onnx_inputs": names,
            "folder": str(port.project.folder),
            "identity": identity(port),
            "sides": [name for name in sides if name != "onnxruntime" or onnx],
            "build": "quick" if quick else "optimised",
            "is_hybrid": port.counts()["fallback"] > 0,
            "onnx": onnx and str(onnx),
            "profiler": profiler,
            "rounds": rounds,
            "turn_seconds": _TURN_SECONDS,
        }
        raw = runner(request)
    timed = {name: _side(name, raw["sides"].get(name, {"reason": reason})) for name in sides}
    if "port" in timed:
        timed["port"]["compile_seconds"] = round(session_for(port.project.device).compile_seconds, 1)
    if raw["busy"] > _BUSY:
        progress.notice(
            f"The machine was busy: other work took {raw['busy']:.0%} of its cores. Time it again."
        )
    first, *others = sides
    ratios = {
        name: speed_up(timed[first]["round_medians_ms"], timed[name]["round_medians_ms"])
        for name in others
        if verdict["match"] and timed[name]["median_ms"] is not None
    }
    result = {
        "ok": verdict["match"],
        "name": port.project.name,
        **verdict,
        "device": port.project.device,
        "nodes": port.counts(),
        "segments": segments,
        "sides": timed,
        "speed_up": ratios,
        "threads": raw["threads"],
        "rounds": rounds,
        "busy": raw["busy"],
        "is_busy": raw["busy"] > _BUSY,
    }
    return result, raw["sides"]


def _side(name: str, raw: Json) -> Json:
    if "reason" in raw:
        blank = dict.fromkeys(("median_ms", "low_ms", "high_ms", "peak_memory_mb"))
        return {"label": _LABELS.get(name, name), **blank, "reason": raw["reason"]}
    kept = ("label", "startup_seconds", "compile_seconds", "peak_memory_mb", "startup_memory_mb", "rows_from")
    return {**{key: raw[key] for key in kept if key in raw}, **spread(raw["rounds"])}


def _onnx_file(port: Port, scratch: Path) -> tuple[Path | None, str]:
    """The file for onnxruntime, or why there is none."""
    if port.model.kind == "onnx":
        return port.project.model, ""
    model = load_model(port.project)  # Without the user's fusions.
    if opaque := next((node for node in model.graph.all_nodes() if node.domain == TORCH_DOMAIN), None):
        return None, f"{op_name(opaque)} has no ONNX form"
    try:
        ir.save(model.onnx, scratch / "model.onnx", external_data="weights.bin")
    except ValueError as error:
        return None, root_cause(error)
    return scratch / "model.onnx", ""


def keep(port: Port, job: str, result: Json) -> Json:
    """Add the run to the history, and tell the screen. Returns it as it was recorded."""
    plan: dict[str, dict[str, int]] = {}
    for node, placement in port.plan.items():
        places = plan.setdefault(op_name(node), {})
        places[placement.runs_on] = places.get(placement.runs_on, 0) + 1
    record = history.add(port.project.folder, job, {**result, "plan": plan, "model": port.model.fingerprint})
    small = {key: value for key, value in record.items() if key not in _BULKY}
    small |= {key: small[key][:_MOST_SAVED_ROWS] for key in ("ops", "next") if key in small}
    save_result(port, job, {**small, "trend": history.trend(port.project.folder)[-_MOST_SAVED_ROWS:]})
    publish(port)
    return record
