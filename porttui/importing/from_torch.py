"""Import TorchScript, a .pt2 file or a Python factory."""

import inspect
import io
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import redirect_stderr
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
from porttui.importing.examples import Examples, choose_examples
from porttui.importing.faithful import Build, difference, find_wrong_ops
from porttui.importing.generating import generate
from porttui.importing.proving import Call, declared_at, frozen_result, proven_calls
from porttui.importing.specialising import specialise
from porttui.importing.specs import InputSpec, Specs
from porttui.importing.torchscript import traced_specs
from porttui.importing.translating import capture, name_weights, translate, translate_script
from porttui.project import Project
from porttui.reference.custom_ops import dependencies, user_code_error
from porttui.reference.namespaces import users_code
from porttui.reference.programs import FlatModule, declared_tensors, load_program
from porttui.reference.tensors import to_numpy, to_torch, torch_dtype
from porttui.text import plural

_READS_A_VALUE = (
    "its Python reads a tensor's value there, which a graph cannot hold",
    "Keep the value in tensors: torch.where or torch.cond for a branch. A mere check can be taken out.",
)
_NO_SHAPE = "A custom op must state its output's shape: see torch.library.register_fake."
_LEAVES_TORCH = (
    "a tensor's memory is handed to code outside PyTorch there, which tracing cannot follow",
    "Make that function a custom op, with torch.library.custom_op and register_fake.",
)
# Words of PyTorch's errors, each with the cause, if it needs other words, and the next step.
_OBSTACLES = {
    "data-dependent": _READS_A_VALUE,
    "should have been constant": _READS_A_VALUE,
    "but got FakeTensor": _READS_A_VALUE,
    "found a fake tensor": (
        "it stores a tensor that it computes in its own parameters or attributes",
        "Compute that once, before the call, or keep it in a local variable.",
    ),
    "fake impl": ("", _NO_SHAPE),
    "data pointer": _LEAVES_TORCH,
    "data_ptr": _LEAVES_TORCH,
    ".numpy()": _LEAVES_TORCH,
    "Meta": ("", _NO_SHAPE),
}


def import_torch(project: Project, kind: str, given: Arrays | None) -> tuple[Model, list[Path]]:
    """The model, and the paths that loading and running it read."""
    with torch.no_grad(), warnings.catch_warnings(action="ignore"), users_code(project):
        program = load_program(project, kind)
        left_out = dict.fromkeys(_left_out(program), declared_at(project, program))
        own = _own_examples(project, program)
        examples = choose_examples(project, _declared(program), own, given, left_out)
        model = replace(_import(project, kind, program, examples), left_out=left_out)
    return model, dependencies(project)


def _left_out(program: FlatModule) -> list[str]:
    """The parameters of forward() that are given no tensor."""
    forward = program.net.forward
    if hasattr(forward, "schema"):
        names = [argument.name for argument in forward.schema.arguments[1:]]
    else:
        names = [p.name for p in inspect.signature(forward).parameters.values() if p.default is not p.empty]
    return [name for name in names if name not in {given.partition(".")[0] for given in program.examples}]


def _import(project: Project, kind: str, program: FlatModule, examples: Examples) -> Model:
    # Calls come first: they give PyTorch's own words for inputs that do not fit, and they name any state.
    calls = [] if examples.arrays is None else proven_calls(project, kind, program, examples.arrays)
    exported, build = _translation(project, program, examples)
    graph = build({}, None)
    if not calls:
        calls = proven_calls(project, kind, program, generate(graph.graph, examples.specs))
        if program.written:
            exported, build = _translation(project, program, examples)
            graph = build({}, None)
    first = calls[0]
    progress.step("checking the import against PyTorch")
    if program.numbers:
        raise frozen_result(project, program, first, min(program.numbers, key=str))
    if len(first.outputs) != len(graph.graph.outputs) or not first.outputs:
        message = f"{declared_at(project, program)}: the model does not return a fixed set of tensors."
        raise PorttuiError(message, "Wrap it in a module that does.")
    model = Model(graph, kind, "", first.inputs, examples.arrays is None, list(first.outputs))
    model.written = first.written
    model.notes += [
        f"The model writes to its input {x}; the output {x}.after is its new value." for x in model.written
    ]
    if first.is_random:
        model.notes.append(
            "The model draws random numbers that no port can match, so its import was not checked."
        )
    else:
        model = _made_faithful(model, calls, exported, build)
    reasons = Counter(
        (op_name(n), n.metadata_props[KEPT_KEY]) for n in model.graph if KEPT_KEY in n.metadata_props
    )
    model.notes += [
        f"{op} stays on PyTorch ({plural(count, 'node')}): {why}." for (op, why), count in reasons.items()
    ]
    return model


def _made_faithful(model: Model, calls: list[Call], exported: Any, build: Build) -> Model:
    kept: dict[str, str] = {}
    for each in calls:
        found = difference(model, each.inputs, each.outputs)
        if found and exported is not None:
            tensors = [to_torch(array).clone() for array in each.inputs.values()]
            if (
                more := find_wrong_ops(replace(model, inputs=each.inputs), exported, tensors, build, kept)
            ) != kept:
                model = replace(model, onnx=build(kept := more, None))
                found = difference(model, each.inputs, each.outputs)
        if found:
            cause = f"{found[0]}: {found[1]}"
            model.notes.append(f"The import differs from PyTorch, and no one op is the cause. {cause}.")
            break
    return model


def _translation(project: Project, program: FlatModule, examples: Examples) -> tuple[Any, Build]:
    """The exported program, if there is one, and a function that makes the graph from it."""
    specs = examples.specs
    # Tracing sees only shapes and types, so no value can be baked in.
    blanks = [torch.zeros(spec.sizes, dtype=torch_dtype(np.dtype(spec.dtype))) for spec in specs.values()]
    try:
        with redirect_stderr(io.StringIO()):  # On a failure, PyTorch prints all that it has traced.
            exported = capture(program, blanks)
    except Exception as error:
        if not isinstance(program.net, torch.jit.ScriptModule):
            raise _untraceable(project, program, error) from None
        try:
            # It runs the script once, and a loop that zeros never enter may leave nothing to return.
            given = [to_torch(array).clone() for array in (examples.arrays or {}).values()]
            source = translate_script(program, given or blanks)
        except Exception:
            raise _untraceable(project, program, error) from None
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


def _untraceable(project: Project, program: FlatModule, error: Exception) -> PorttuiError:
    other = (
        "",
        "PyTorch runs it, but torch.export cannot trace it. Rewrite that part, or make it a custom op.",
    )
    cause, hint = next((found for words, found in _OBSTACLES.items() if words in str(error)), other)
    return user_code_error(f"Tracing {project.model.name}", error, hint, cause, declared_at(project, program))


def _spec(tensor: torch.Tensor) -> InputSpec:
    dims = tuple(dim if isinstance(dim, int) else str(dim) for dim in tensor.shape)
    return InputSpec(np.dtype(str(tensor.dtype).removeprefix("torch.")), dims)


def _declared(program: FlatModule) -> Specs:
    """Only an exported program fixes its shapes. Others run on whatever their code accepts."""
    if program.exported is not None:
        return dict(zip(program.examples, map(_spec, declared_tensors(program.exported)), strict=True))
    return {name: InputSpec(None if t.is_meta else _spec(t).dtype) for name, t in program.examples.items()}


def _own_examples(project: Project, program: FlatModule) -> Examples | None:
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
