"""One extension on its way through a build or a test."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

import onnx_ir as ir

from porttui import prims as px
from porttui.errors import PorttuiError
from porttui.extensions import Extension
from porttui.extensions.kernel import MojoKernel
from porttui.extensions.verdicts import Record, covered, tolerance_for
from porttui.graph.model import Model
from porttui.kernel_tests.cases import Case
from porttui.kernel_tests.judging import Finding, conclude
from porttui.kernel_tests.shim import Instance
from porttui.kernel_tests.signatures import distinct, one_per_family, other_floats, settings, varied
from porttui.kernel_tests.stored_cases import load_cases
from porttui.project import Project
from porttui.records.kernels import Verdict

_LIMIT = "PORTTUI_KERNEL_SECONDS"
_BASE_SECONDS = 10.0
# Its driver must start, and may compile the kernel again.
_GPU_SECONDS = 60.0
_MOST_SECONDS = 24 * 3600


@dataclass(eq=False)
class Trial:
    project: Project
    model: Model
    extension: Extension
    # The latest word on it. A pass before the graph stage is provisional.
    verdict: Verdict | None = None
    is_cached: bool = False
    notes: list[str] = field(default_factory=list)

    @cached_property
    def record(self) -> Record:
        return Record(self.project, self.model, self.extension)

    @cached_property
    def refusals(self) -> dict[ir.Node, str | None]:
        """For each signature that it covers, why it declines."""
        nodes = distinct(covered(self.model, self.extension), self.model.opset)
        return {node: self.extension.declines(node, self.model.opset, self.project.device) for node in nodes}

    @cached_property
    def nodes(self) -> dict[str | None, ir.Node]:
        """A node of each signature that it takes, by name."""
        return {node.name: node for node, refusal in self.refusals.items() if not refusal}

    @cached_property
    def cases(self) -> list[Case]:
        return load_cases(self.project, self.model, list(self.nodes.values()), self.record.folder / "cases")

    @cached_property
    def timed_case(self) -> Case:
        return max((case for case in self.cases if case.kind == "real"), key=lambda case: case.size)

    @property
    def seconds(self) -> float:
        """How long one case may take. A draft in scalar loops gets a second for each of PyTorch's ms."""
        if not (chosen := os.environ.get(_LIMIT)):
            base = _BASE_SECONDS if self.project.device == "cpu" else _GPU_SECONDS
            return base + max(case.torch_milliseconds or 0.0 for case in self.cases)
        with suppress(ValueError):
            if 0 < float(chosen) <= _MOST_SECONDS:
                return float(chosen)
        raise PorttuiError(
            f"{_LIMIT} is {chosen!r}.", f"Set it to a number of seconds, up to {_MOST_SECONDS}."
        )

    def tolerance(self, case: Case) -> float | None:
        return tolerance_for(self.project, self.nodes[case.node_name])

    def instances(self, vary: bool) -> list[Instance]:
        """What to compile: the model's uses, and with `vary` one of each family with other attributes."""
        kernel, opset = self.extension, self.model.opset
        if not isinstance(kernel, MojoKernel):
            return []
        nodes = list(self.nodes.values())
        nodes += [varied(node, other_floats(node, opset)) for node in one_per_family(nodes, opset) if vary]
        found = []
        for node in nodes:
            try:
                found += [Instance.of(kernel, call) for call in kernel.calls(kernel.example(node, opset))]
            except px.Declined:  # A variation that its manifest rules out.
                continue
        return list(dict.fromkeys(found))

    def conclude(self, findings: list[Finding], stage: str) -> Verdict:
        attributes = {name or "": settings(node, self.model.opset) for name, node in self.nodes.items()}
        return conclude(findings, stage, attributes, self.record.folder)
