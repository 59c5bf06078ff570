"""Load a PyTorch model, in any of its formats."""

import inspect
import random
import re
import sys
from collections.abc import Collection, Mapping
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch.export.passes import move_to_device_pass

from porttui.compat.pytorch import pytree
from porttui.errors import PorttuiError, root_cause
from porttui.graph.model import Model
from porttui.project import Project
from porttui.reference import stand_ins
from porttui.reference.custom_ops import import_file, register, user_code_error
from porttui.reference.flat import Calling, FlatModule
from porttui.reference.namespaces import users_code
from porttui.reference.scripts import subject_of
from porttui.reference.structure import tensors_in
from porttui.reference.subject import Signature, Subject
from porttui.reference.tensors import to_torch
from porttui.reference.watching import watching_for_missing
from porttui.text import did_you_mean

_FACTORY_HINT = "It must return (module, example_inputs), with the inputs as a tensor, a tuple or a dict."
_NUMBER_TYPES = {"IntType": torch.int64, "FloatType": torch.float64, "BoolType": torch.bool}


def load_program(project: Project, model: Model) -> FlatModule:
    """The call that `model` stands for."""
    calling = Calling(load_subject(project, model.kind, model.inputs), model.path.places)
    program = FlatModule(calling, calling.subject.example)
    given = {name: to_torch(x) for name, x in model.arguments.items()}
    program = program.on(list((program.examples | given).values()))
    with torch.no_grad(), torch.random.fork_rng(devices=[]), users_code(project):
        for _ in range(model.path.warm_up):
            program = program.advanced()
    program.written = model.written
    return program


def load_subject(project: Project, kind: str, names: Collection[str] = ()) -> Subject:
    """On the CPU, and in inference mode. TorchScript has no example, so it is given its inputs' `names`."""
    register(project)
    if kind == "python":
        with users_code(project), watching_for_missing(project):
            stand_ins.supply_missing_packages(project)
            found = _from_script(project) if project.script else _from_factory(project)
            stand_ins.swap_in(project, found.net)
            return found
    try:
        return _from_torchscript(project, names) if kind == "torchscript" else _from_exported(project)
    except (PorttuiError, MemoryError):
        raise
    except Exception as error:
        raise _unloadable(project, str(error), root_cause(error)) from None


def _unloadable(project: Project, text: str, cause: str) -> PorttuiError:
    found = re.search(r"(?:Unknown builtin op: |resolve torch\.ops\.)(\w+)(?:::|\.)(\w+)", text)
    if found:
        return PorttuiError(
            f"{project.model} uses the custom op {found[1]}::{found[2]}, which is not registered.",
            "Name the module that registers it: `--import MODULE` for init, or `imports` in port.toml.",
        )
    hint = "If the file is damaged, copy it again; if another version of PyTorch wrote it, save it again."
    return PorttuiError(f"{project.model} cannot be loaded: {cause}", hint)


def _from_torchscript(project: Project, names: Collection[str]) -> Subject:
    script = torch.jit.load(project.model, map_location="cpu").eval()
    if not hasattr(script, "forward"):
        raise PorttuiError(f"{project.model} has no forward() method.", "Save a module that has one.")
    signature, numbers = Signature(Subject(script, "forward", [])), list[str]()

    def blank(name: str, kind: Any) -> Any:
        """Containers have the items that are named."""
        below = [given[len(name) + 1 :].partition(".")[0] for given in names if given.startswith(f"{name}.")]
        if (form := kind.kind()) == "OptionalType":
            is_given = below or name in names or (not names and name not in signature.defaults)
            return blank(name, kind.getElementType()) if is_given else None
        if form == "TupleType":
            return tuple(blank(f"{name}.{i}", item) for i, item in enumerate(kind.elements()))
        if form == "ListType" and below:
            return [blank(f"{name}.{i}", kind.getElementType()) for i in range(len(set(below)))]
        if form == "DictType" and below:
            key = int if kind.getKeyType().kind() == "IntType" else str
            return {key(item): blank(f"{name}.{item}", kind.getValueType()) for item in below}
        if form in _NUMBER_TYPES:
            numbers.append(name)
        elif form != "TensorType":
            hint = f"Give inputs in an .npz that names each tensor in it, such as {name}.0 or {name}.image."
            hint = (
                hint
                if form in ("ListType", "DictType")
                else "Port a function (file.py:function) that calls it."
            )
            raise PorttuiError(f"forward() in {project.model} takes `{name}: {kind}`.", hint)
        return torch.empty((), dtype=_NUMBER_TYPES.get(form), device="meta")

    args: list[Any] = []
    kwargs = {}
    for position, formal in enumerate(script.forward.schema.arguments[1:]):
        name = signature.name(position)
        if not formal.has_default_value():
            args.append(blank(name, formal.type))
        elif any(given.partition(".")[0] == name for given in names):
            kwargs[name] = blank(name, formal.type)
    return Subject(_frozen(script), "forward", [(tuple(args), kwargs)], numbers=tuple(numbers))


def _frozen(module: Any) -> Any:
    for parameter in module.parameters():
        parameter.requires_grad_(False)
    return module


def _from_exported(project: Project) -> Subject:
    # torch.export.load logs the real error, and raises one that points at the log.
    logged: list[BaseException | None] = []
    spy = mock.patch("torch.export.log.warning", lambda *_, **__: logged.append(sys.exception()))
    try:
        with spy, project.model.open("rb") as file:
            exported = torch.export.load(file)
    except Exception as error:
        first = next(filter(None, logged), error)
        raise _unloadable(project, f"{first} {root_cause(first, 10_000)}", root_cause(first)) from None
    exported = move_to_device_pass(exported, "cpu")
    args, kwargs = exported.example_inputs or pytree.tree_unflatten(
        [_blank(value) for value in _declared_inputs(exported)], exported.call_spec.in_spec
    )
    return Subject(_frozen(exported.module()), "forward", [(tuple(args), dict(kwargs))], exported)


def declared_tensors(exported: torch.export.ExportedProgram) -> list[Any]:
    """A fake tensor for each of the program's tensor arguments."""
    return [value for value in _declared_inputs(exported) if isinstance(value, torch.Tensor)]


def _declared_inputs(exported: torch.export.ExportedProgram) -> list[Any]:
    """A fake tensor or a constant for each of the program's flat arguments."""
    placeholders = exported.graph.find_nodes(op="placeholder")
    specs = exported.graph_signature.input_specs
    return [
        n.meta.get("val")
        for n, spec in zip(placeholders, specs, strict=True)
        if spec.kind.name == "USER_INPUT"
    ]


def _blank(value: Any) -> Any:
    return torch.empty((), device="meta") if isinstance(value, torch.Tensor) else value


def _from_script(project: Project) -> Subject:
    """In the mode that the script left it in, or a launch would not give the script's results."""
    net, method, calls = subject_of(project)
    return Subject(_frozen(net.cpu()), method, calls)


def _from_factory(project: Project) -> Subject:
    # Every process builds the model anew, and weights drawn at random must come out the same.
    random.seed(0)
    np.random.seed(0)
    module = import_file(project.model)
    factory = getattr(module, project.factory or "", None)
    if not callable(factory):
        functions = [name for name, value in vars(module).items() if inspect.isfunction(value)]
        hint = did_you_mean(project.factory or "", functions) + _FACTORY_HINT
        raise PorttuiError(f"{project.model} has no function {project.factory!r}.", hint)
    torch.manual_seed(0)
    try:
        result = factory()
    except (Exception, SystemExit) as error:
        raise user_code_error(f"{project.factory}()", error) from None
    line = getattr(getattr(factory, "__code__", None), "co_firstlineno", 1)
    where = f"{project.factory}() at {project.model}:{line}"
    first = result[0] if isinstance(result, tuple | list) and len(result) == 2 else None
    net = getattr(first, "__self__", None) if inspect.ismethod(first) else first
    if not isinstance(net, torch.nn.Module):
        types = [type(item).__name__ for item in result] if isinstance(result, tuple) else None
        returned = f"({', '.join(types[:5])})" if types is not None else type(result).__name__
        raise PorttuiError(f"{where} returned {returned}.", _FACTORY_HINT)
    args, kwargs = ((), dict(result[1])) if isinstance(result[1], Mapping) else (result[1], {})
    call = tuple(args) if isinstance(args, tuple | list) else (args,), kwargs
    if not tensors_in(call):
        raise PorttuiError(f"{where} returned no tensor among its example inputs.", _FACTORY_HINT)
    methods = (name for name in dir(type(net)) if first is not net and getattr(net, name, None) == first)
    return Subject(_frozen(net.eval().cpu()), next(methods, "forward").replace("__call__", "forward"), [call])
