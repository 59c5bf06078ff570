"""Import TorchScript, a .pt2 file or a Python factory."""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import torch

from porttui import progress
from porttui.errors import PorttuiError, root_cause
from porttui.graph.model import Arrays, Model
from porttui.graph.nodes import KEPT_KEY, op_name
from porttui.importing.building import Names
from porttui.importing.examples import Examples, choose_examples
from porttui.importing.faithful import Build, difference, find_wrong_ops
from porttui.importing.generating import generate
from porttui.importing.specialising import specialise
from porttui.importing.specs import InputSpec, Specs
from porttui.importing.torchscript import traced_specs
from porttui.importing.translating import capture, name_weights, translate, translate_script
from porttui.project import Project
from porttui.reference.custom_ops import files_read, user_code_error
from porttui.reference.programs import Program, declared_tensors, load_program, tensors_in
from porttui.reference.tensors import to_numpy, to_torch, torch_dtype
from porttui.text import plural


def import_torch(project: Project, kind: str, given: Arrays | None) -> tuple[Model, list[Path]]:
    """The model, and the user's files that loading it read."""
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        program = load_program(project, kind)
        examples = choose_examples(project, _declared(program), _own_examples(project, program), given)
        return _import(project, kind, program, examples), files_read(project)


def _import(project: Project, kind: str, program: Program, examples: Examples) -> Model:
    arrays = examples.arrays
    # Running it first gives PyTorch's own words for inputs that do not fit.
    result = None if arrays is None else _run(project, program, arrays)
    exported, build = _translation(project, program, examples.specs)
    graph = build({}, None)
    if arrays is None or result is None:
        arrays = generate(graph.graph, examples.specs)
        result = _run(project, program, arrays)
    expected, is_random = result
    if len(expected) != len(graph.graph.outputs) or not expected:
        raise PorttuiError(
            f"{project.model} does not return a fixed set of tensors.", "Wrap it in a module that does."
        )
    model = Model(graph, kind, "", arrays, examples.arrays is None, list(expected))
    progress.step("checking the import against PyTorch")
    found = None if is_random else difference(model, expected)
    if found and exported is not None and (kept := find_wrong_ops(model, exported, _tensors(arrays), build)):
        model = replace(model, onnx=build(kept, None))
        found = difference(model, expected)
    reasons = Counter(
        (op_name(n), n.metadata_props[KEPT_KEY]) for n in model.graph if KEPT_KEY in n.metadata_props
    )
    model.notes += [
        f"{op} stays on PyTorch ({plural(count, 'node')}): {why}." for (op, why), count in reasons.items()
    ]
    if is_random:
        model.notes.append("The model draws random numbers, so its import was not checked against PyTorch.")
    if found:
        model.notes.append(
            f"The import differs from PyTorch, and no one op is the cause. {found[0]}: {found[1]}."
        )
    return model


def _translation(project: Project, program: Program, specs: Specs) -> tuple[Any, Build]:
    """The exported program, if there is one, and a function that makes the graph from it."""
    # Tracing sees only shapes and types, so no value can be baked in.
    blanks = [torch.zeros(spec.sizes, dtype=torch_dtype(np.dtype(spec.dtype))) for spec in specs.values()]
    try:
        exported = capture(program, blanks)
    except Exception as error:
        if not isinstance(program.net, torch.jit.ScriptModule):
            raise _untraceable(project, error) from None
        try:
            source = translate_script(program, blanks)
        except Exception:
            raise _untraceable(project, error) from None
        return None, lambda kept, probes: specialise(source, specs, project.model)

    def build(kept: Mapping[str, str], probes: Sequence[str] | None) -> ir.Model:
        try:
            source = translate(exported, kept, probes)
        except Exception as error:
            hint = "Custom ops must return new tensors and not write to their arguments."
            raise PorttuiError(f"{project.model} has no ONNX form: {root_cause(error)}", hint) from None
        name_weights(source, program.net)
        return specialise(source, specs, project.model, from_torch=True)

    return exported, build


def _untraceable(project: Project, error: Exception) -> PorttuiError:
    hint = "Check the shapes and types of the inputs, and that torch.export.export() takes the model."
    if "data-dependent" in str(error):
        hint = "It branches on a tensor's value. Use torch.cond there, or torch.jit.script."
    elif "fake impl" in str(error) or "Meta" in str(error):
        hint = "A custom op must state its output's shape: see torch.library.register_fake."
    return user_code_error(f"Tracing {project.model.name}", error, hint)


def _tensors(arrays: Arrays) -> list[torch.Tensor]:
    return [to_torch(array).clone() for array in arrays.values()]


def _run(project: Project, program: Program, arrays: Arrays) -> tuple[Arrays, bool]:
    """The outputs by name, and whether the program drew random numbers."""
    state = torch.get_rng_state()
    try:
        found = list(tensors_in(program.call(*_tensors(arrays))))
    except Exception as error:
        shapes = ", ".join(f"{name}={InputSpec.of(array)}" for name, array in arrays.items())
        hint = "Check the names, order, shapes, types and layout of the inputs."
        raise user_code_error(f"Running {project.model.name} on {shapes}", error, hint) from None
    names, outputs = Names(), {}
    for index, (path, tensor) in enumerate(found):
        is_named = any(isinstance(key, str) for key in path)
        outputs[names.unique(".".join(map(str, path)) if is_named else f"output_{index}")] = to_numpy(tensor)
    return outputs, not torch.equal(state, torch.get_rng_state())


def _spec(tensor: torch.Tensor) -> InputSpec:
    dims = tuple(dim if isinstance(dim, int) else str(dim) for dim in tensor.shape)
    return InputSpec(np.dtype(str(tensor.dtype).removeprefix("torch.")), dims)


def _declared(program: Program) -> Specs:
    """Only an exported program fixes its shapes. Others run on whatever their code accepts."""
    if program.exported is not None:
        return dict(zip(program.examples, map(_spec, declared_tensors(program.exported)), strict=True))
    return {name: InputSpec(None if t.is_meta else _spec(t).dtype) for name, t in program.examples.items()}


def _own_examples(project: Project, program: Program) -> Examples | None:
    if not any(tensor.is_meta for tensor in program.examples.values()):
        arrays = {name: to_numpy(tensor) for name, tensor in program.examples.items()}
        for name, array in arrays.items():
            if array.dtype.kind == "c":
                hint = "Take its real and imaginary parts, and join them with torch.complex."
                raise PorttuiError(f"{project.model}: input {name!r} is complex.", hint)
        return Examples({name: InputSpec.of(array) for name, array in arrays.items()}, arrays)
    traced = traced_specs(project.model)
    return (
        Examples(dict(zip(program.examples, traced, strict=True)), None)
        if len(traced) == len(program.examples)
        else None
    )
