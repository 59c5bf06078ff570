"""What the OP of `build` and `test` refers to."""

from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from porttui import progress
from porttui.extensions import Extension, apply_fusions, load_extensions
from porttui.graph.model import Model
from porttui.graph.selection import resolve
from porttui.importing import load_model
from porttui.project import Project, load_project
from porttui.records.kernels import Kernel, KernelResults


@dataclass
class Choice:
    project: Project
    # With its fusions applied.
    model: Model
    extensions: list[Extension]
    # The nodes of OP that no extension covers.
    others: list[ir.Node]


def choose(folder: Path, op: str | None) -> Choice:
    """OP may also be the name of a kernel's folder. With none, every extension that the model uses."""
    project = load_project(folder)
    extensions = load_extensions(project)
    model = apply_fusions(load_model(project), extensions)
    named = [extension for extension in extensions if op in (extension.folder.name, extension.op)]
    nodes = resolve(op, model.nodes)[1] if op and not named else model.nodes
    chosen = []
    for extension in named or extensions:
        if any(map(extension.covers, nodes)) or (extension.problem and (named or not op)):
            chosen.append(extension)
        elif named or not op:
            progress.notice(
                f"{project.shown(extension.folder)} is left out: the model has no {extension.op} for it."
            )
    if named and not chosen:
        resolve(named[0].op, model.nodes)
    others = [node for node in nodes if op and not named and not any(e.covers(node) for e in chosen)]
    return Choice(project, model, chosen, others)


def summary(kernels: list[Kernel], target: str = "") -> KernelResults:
    failed = [kernel for kernel in kernels if not kernel.ok]
    diagnostics = [found for kernel in failed for found in kernel.diagnostics]
    return KernelResults(not failed, kernels, diagnostics, failed[0].next_step if failed else "", target)
