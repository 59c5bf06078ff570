"""Verify a port: every node, then the nodes together, then the whole against the original."""

import math
import time
from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from porttui import progress
from porttui.checking.compare import Comparison, compare, worst_of
from porttui.graph.model import Arrays
from porttui.graph.nodes import op_name, origin
from porttui.planning.checks import CHECKS, Check, record
from porttui.planning.port import Port
from porttui.planning.report import publish
from porttui.reference.original import load_original
from porttui.running import Hybrid
from porttui.running.steps import HybridStep, as_array
from porttui.text import plural
from porttui.verifying.bisecting import Bisection
from porttui.verifying.fallback_check import first_disagreement
from porttui.verifying.nodes import Sweep

Json = dict[str, Any]
_DEPTH_POINTS = 200


def located(node: ir.Node) -> Json:
    return {
        "node": node.name,
        "op": op_name(node),
        "module": origin(node).module,
        "source": origin(node).source,
    }


class Verification:
    def __init__(self, port: Port, mode: str) -> None:
        self.port, self.mode = port, mode
        self.checks: dict[ir.Node, Check] = {}
        # The worst error in place of each node, as a multiple of its limit.
        self._drift: dict[ir.Node, float] = {}
        self._fused: Json | None = None
        self._trouble = ""
        self._publish_at = time.monotonic()

    def add(self, inputs: Arrays) -> None:
        """Check one sample. Each node keeps its worst result."""
        sweep = Sweep(self.port, inputs)
        for done, finding in enumerate(sweep):
            progress.step("checking each node", done, len(self.port.plan))
            if finding.check:
                self._note(finding.node, finding.check)
            if (found := finding.in_place) and found.limit:
                ratio = math.inf if found.error is None else found.error / found.limit
                self._drift[finding.node] = max(ratio, self._drift.get(finding.node, 0))
            if time.monotonic() > self._publish_at:
                self._show()
        progress.if_killed(None)
        if not self._failed() and not self._trouble:
            self._check_whole(sweep)

    def _note(self, node: ir.Node, check: Check) -> None:
        if node not in self.checks or CHECKS.index(check.check) < CHECKS.index(self.checks[node].check):
            self.checks[node] = check

    def _failed(self) -> list[ir.Node]:
        return [node for node in self.port.plan if node in self.checks and self.checks[node].check == "fail"]

    def _show(self) -> None:
        """Fill the tree as the checks come in, spending at most a tenth of the time on that."""
        started = time.monotonic()
        record(self.port, self.checks)
        publish(self.port)
        self._publish_at = time.monotonic() + max(10 * (time.monotonic() - started), 0.5)

    def _compared(self, actual: Sequence[Any], expected: Sequence[Any]) -> Comparison:
        return worst_of([compare(as_array(a), as_array(b)) for a, b in zip(actual, expected, strict=True)])

    def _check_whole(self, sweep: Sweep) -> None:
        model = self.port.model
        weights = {v: v.const_value.numpy() for v in model.graph.outputs if v.const_value is not None}
        expected, stepwise = (
            [(weights | side)[v] for v in model.graph.outputs] for side in (sweep.expected, sweep.ours)
        )
        has_ties = any(
            c.check == "inconclusive" and node not in sweep.draws for node, c in self.checks.items()
        )

        progress.step("running the nodes together")
        hybrid = Hybrid(self.port, self.mode)

        def with_the_same_draws(step: HybridStep, values: list[Any]) -> Sequence[Any]:
            return sweep.draws.get(step.nodes[0]) or step(*values)

        whole = self._compared(hybrid.run(list(sweep.inputs.values()), with_the_same_draws), expected)
        compiles = hybrid.build == self.mode
        del hybrid
        if not (drift := self._compared(stepwise, expected)).match:
            start = next((node for node, ratio in self._drift.items() if ratio > 1), None)
            where = f", and pass the limit at {start.name}" if start else ""
            self._trouble = f"no op is wrong alone, but rounding errors add up{where}: {drift.note}"
        elif not whole.match and has_ties:
            self._trouble = f"the outputs differ after a tie or a NaN, and no op is at fault: {whole.note}"
        elif not whole.match or not compiles:
            self._bisect(sweep.inputs, whole)
        elif not sweep.draws:
            self._check_reference(sweep.inputs, expected)

    def _bisect(self, inputs: Arrays, whole: Comparison) -> None:
        if (failure := Bisection(self.port, inputs, self.mode).smallest_failure()) is None:
            self._trouble = f"each segment is right alone, but rounding errors add up: {whole.note}"
            return
        nodes, fault = failure
        names = [node.name for node in nodes]
        for node in nodes:
            detail = f"{', '.join(map(str, names[:6]))}: each is right alone, but {fault}"
            self._note(node, Check("fail", detail, "verify", self.checks[node].figures))
        self._fused = {"nodes": names, "build": self.mode, "detail": fault, "pin": names[-1]}

    def _check_reference(self, inputs: Arrays, expected: Sequence[Any]) -> None:
        progress.step("running the original")
        original = load_original(self.port.project, self.port.model)
        if (found := self._compared(expected, list(original(inputs).values()))).match:
            return
        if disagreement := first_disagreement(self.port, inputs):
            self._note(disagreement[0], Check("fail", disagreement[1], "verify"))
        else:
            self._trouble = f"the imported graph differs from {original.label}, in no single op: {found.note}"

    def result(self) -> Json:
        record(self.port, self.checks)
        failed = self._failed()
        listed = {
            kind: [
                {**located(n), "detail": c.detail}
                for n in self.port.plan
                if (c := self.checks.get(n)) and c.check == kind
            ]
            for kind in ("fail", "inconclusive")
        }
        passed = sum(check.check == "pass" for check in self.checks.values())
        summary = (
            self._trouble
            or f"{plural(passed, 'node')} right on MAX, {len(listed['inconclusive'])} unclear, none wrong"
        )
        if failed:
            summary = f"{op_name(failed[0])} ({failed[0].name}) is the first wrong node"
        return {
            "ok": not failed and not self._trouble,
            "summary": summary,
            "first_wrong": listed["fail"][0] if failed else None,
            "wrong": listed["fail"][:100],
            "inconclusive": listed["inconclusive"][:100],
            "passed": passed,
            "fused": self._fused,
            "depth": self._depth(),
            "nodes": self.port.counts(),
            "build": self.mode,
        }

    def _depth(self) -> list[float]:
        """The error in place along the model, in limits; each point is the worst of its stretch."""
        points = [0.0] * min(len(self.port.plan), _DEPTH_POINTS)
        for node, ratio in self._drift.items():
            at = self.port.index[node] * len(points) // len(self.port.plan)
            points[at] = max(points[at], min(ratio, 1e9))
        return points
