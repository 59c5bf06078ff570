"""Whether each node is known to be right. A result counts only while all that it depends on is unchanged."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir
from filelock import FileLock

from porttui.files import read_sealed, write_sealed
from porttui.planning.port import Port
from porttui.planning.results import wrong_inputs

# Most urgent first. "inconclusive" is a near-tie, a random op, or a check that could not have failed.
CHECKS = ("fail", "stale", "inconclusive", "untested", "pass")


@dataclass(frozen=True)
class Check:
    check: str
    detail: str = ""
    # The job that found it: "run", "test" or "verify".
    by: str = ""
    # JSON for the Check tab.
    figures: dict[str, Any] = field(default_factory=dict)


UNTESTED = Check("untested")


def record(port: Port, checks: Mapping[ir.Node, Check]) -> None:
    """A whole-model `run` says less about a node than a check of its own, and never replaces one."""
    path = port.project.results / "checks.json"
    with FileLock(path.with_suffix(".lock")):
        stored = read_sealed(path)
        for node, check in checks.items():
            key, old = _entry(stored, node)
            if check.by != "run" or old.by in ("run", "") or key != port.key_of(node):
                stored[node.name or ""] = {"key": port.key_of(node), **vars(check)}
        write_sealed(path, {name: stored[name] for node in port.plan if (name := node.name or "") in stored})


def _entry(stored: dict[str, Any], node: ir.Node) -> tuple[str, Check]:
    try:
        fields = dict(stored[node.name or ""])
        key, check = fields.pop("key"), Check(**fields)
    except (KeyError, TypeError, ValueError):
        return "", UNTESTED
    return key, check if check.check in CHECKS else UNTESTED


def current_checks(port: Port) -> dict[ir.Node, Check]:
    stored = read_sealed(port.project.results / "checks.json")
    checks = {node: _current(port, stored, node) for node in port.plan}
    for wrong in (inputs for inputs in wrong_inputs(port) if not inputs.is_stale):
        where = f"on {port.project.shown(wrong.path)}"
        for node, check in checks.items():
            if (fault := wrong.faults.get(node.name or "")) and check.check != "fail":
                checks[node] = Check("fail", f"{fault}, {where}", "verify")
            elif (check.check, check.by) == ("pass", "run"):
                checks[node] = Check("untested", f"the whole model differs from the reference {where}", "run")
    return checks


def _current(port: Port, stored: dict[str, Any], node: ir.Node) -> Check:
    placement = port.plan[node]
    key, check = _entry(stored, node)
    if not placement.on_max:  # Nothing on the fallback is green.
        failing = [s for e, s in port.statuses.items() if s.check == "fail" and e.covers(node)]
        if failing:
            return Check("fail", failing[0].detail, "test")
        return check if key == port.key_of(node) and check.check != "pass" else UNTESTED
    if key != port.key_of(node) and check.check != "untested":
        check = Check("stale", "checked before the model, its inputs, its kernel or the toolchain changed")
    if placement.extension is None or check.check == "fail":
        return check
    status = port.statuses[placement.extension]
    if (
        status.check == "fail"
        or check.check in ("stale", "untested")
        or (check.check, check.by) == ("inconclusive", "run")
    ):
        return check if status.check == "untested" else Check(status.check, status.detail, "test")
    return check
