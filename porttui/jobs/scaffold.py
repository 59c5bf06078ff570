"""Make a kernel, a composition or a fusion for an op; or find the one that is there."""

import dataclasses
import json
from pathlib import Path

import onnx_ir as ir

from porttui.errors import PorttuiError
from porttui.extensions import Extension, apply_fusions, load_extensions
from porttui.extensions.fusion import PatternNode
from porttui.extensions.verdicts import covered
from porttui.graph.model import Model
from porttui.graph.nodes import FUSED_DOMAIN, op_name, origin
from porttui.graph.selection import resolve
from porttui.importing import load_model
from porttui.planning.report import refresh
from porttui.project import Project, load_project
from porttui.project.editing import edit_choices
from porttui.records.kernels import Scaffold
from porttui.scaffolding.drafts import (
    draft_composition,
    draft_kernel,
    folder_name,
    free_name,
    registered_names,
    write_folder,
)
from porttui.scaffolding.fusing import pattern_for, with_fusion


def run(
    folder: Path, op: str, compose: bool = False, fuse: bool = False, pattern: str | None = None
) -> Scaffold:
    result = scaffold(load_project(folder), op, compose, fuse, pattern)
    refresh(folder)
    return result


def scaffold(
    project: Project, op: str, compose: bool = False, fuse: bool = False, pattern: str | None = None
) -> Scaffold:
    extensions, plain = load_extensions(project), load_model(project)
    model, kind, steps = apply_fusions(plain, extensions), "max" if compose else "mojo", list[PatternNode]()
    if fuse:
        steps, members = pattern_for(plain, op)
        existing = next((e for e in extensions if e.manifest.steps == steps), None)
        module = "" if ".." in op else origin(members[-1]).module_class or op
        wanted = folder_name(
            module.rpartition(".")[2] or "_".join(node.op_type for node in members[:4]), compose
        )
        name = free_name(project, wanted, extensions)
        if not existing:
            model = with_fusion(model, name, steps)
            selector = f"{FUSED_DOMAIN}::{name}"
            if not (nodes := [node for node in model.nodes if op_name(node) == selector]):
                raise PorttuiError(
                    f"{op!r} overlaps a fusion that is there.", "Delete that fusion's folder first."
                )
    else:
        selector, nodes = _one_op(model, op)
        existing = next((e for e in extensions if e.kind == kind and all(map(e.covers, nodes))), None)
        name = free_name(project, folder_name(op_name(nodes[0]), compose), extensions)
    if existing and existing.file.exists():
        return _result(project, model, existing, "existing")
    if existing and fuse:
        raise PorttuiError(f"{existing.file} is missing.", f"Restore it, or delete {existing.folder}.")
    if compose:
        draft = draft_composition(project, model, nodes, name)
    else:
        draft = draft_kernel(project, model, nodes, name, registered_names(extensions), pattern)
    draft.manifest = dataclasses.replace(draft.manifest, pattern=[json.dumps(step) for step in steps])
    write_folder(place := project.kernel_folder / name, draft)
    key, path = ("lowering", place / draft.manifest.file) if compose else ("kernel", place)
    edit_choices(project.folder, {selector: {key: project.shown(path)}})
    project = load_project(project.folder)
    made = next(e for e in load_extensions(project) if e.folder == place.resolve())
    return _result(project, model, made, draft.start)


def _one_op(model: Model, op: str) -> tuple[str, list[ir.Node]]:
    selector, nodes = resolve(op, model.nodes)
    if len(ops := list(dict.fromkeys(map(op_name, nodes)))) != 1:
        hint = "Name one of them, or make one kernel of them all with --fuse."
        raise PorttuiError(f"{op!r} holds {len(ops)} kinds of op: {', '.join(ops[:8])}.", hint)
    return selector, nodes


def _result(project: Project, model: Model, extension: Extension, start: str) -> Scaffold:
    test = f"`porttui test {extension.folder.name}`"
    place = f"{project.shown(extension.file)}:{extension.line}"
    steps = {
        "generated": f"It should be right as it is: run {test}, then make it faster.",
        "copy": f"It is a copy of the library's kernel: edit it, then run {test}.",
    }
    next_step = steps.get(start, f"Write the body at {place}, then run {test}.")
    about = extension.op, extension.kind, str(extension.file), extension.line
    return Scaffold(True, *about, start != "existing", start, len(covered(model, extension)), next_step)
