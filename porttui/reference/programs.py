"""Load a PyTorch model, in any of its formats, as a function of a flat list of tensors."""

import inspect
import random
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
from torch.export.passes import move_to_device_pass

from porttui.compat.pytorch import pytree
from porttui.errors import PorttuiError, root_cause
from porttui.project import Project
from porttui.reference.custom_ops import import_file, register, user_code_error
from porttui.reference.namespaces import users_code
from porttui.reference.scripts import subject_of
from porttui.reference.structure import Keys, leaves, tensors_in
from porttui.reference.watching import watching_for_missing
from porttui.text import did_you_mean

_FACTORY_HINT = "It must return (module, example_inputs), with the inputs as a tensor, a tuple or a dict."


class Subject(NamedTuple):
    """A module as it was before its first call, the method that is ported, and calls of it in order."""

    net: torch.nn.Module
    method: str
    calls: list[tuple[tuple[Any, ...], dict[str, Any]]]


class FlatModule(torch.nn.Module):
    """`net`, taking its tensor arguments in a row and returning its tensor results in a row."""

    def __init__(self, net: Any, args: Any, kwargs: Any, positional_names: list[str]) -> None:
        super().__init__()
        self.net = net
        found, self._structure = pytree.tree_flatten_with_path((tuple(args), dict(kwargs)))
        self._leaves = [leaf for _, leaf in found]
        self._slots = [index for index, leaf in enumerate(self._leaves) if isinstance(leaf, torch.Tensor)]
        # The example of each input. One on the meta device has no values; a scalar there has no shape either.
        self.examples = {_input_name(found[i][0], positional_names): self._leaves[i] for i in self._slots}
        for slot in self._slots:
            self._leaves[slot] = None
        self.exported: torch.export.ExportedProgram | None = None
        # The inputs that it writes to.
        self.written: Sequence[str] = ()
        # Where tracing has met a Python number among the results that depends on the inputs' values.
        self.numbers: set[Keys] = set()

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self.in_a_row(self.call, tensors)

    def in_a_row(self, call: Callable[..., Any], tensors: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        """The results, and then the arguments that it writes to, which it is given as copies."""
        given = {
            n: x.clone() if n in self.written else x for n, x in zip(self.examples, tensors, strict=True)
        }
        result = call(*given.values())
        self.numbers |= {path for path, leaf in leaves(result) if _comes_from_data(leaf)}
        return (*(tensor for _, tensor in tensors_in(result)), *(given[name] for name in self.written))

    def call(self, *tensors: torch.Tensor) -> Any:
        """The result as the model structures it."""
        args, kwargs = self.arguments(*tensors)
        return self.net(*args, **kwargs)

    def move_to(self, device: torch.device) -> None:
        if self.exported is not None and device.type != "cpu":
            self.net = move_to_device_pass(self.exported, device).module()
        self.to(device)

    def arguments(self, *tensors: torch.Tensor) -> Any:
        flat = list(self._leaves)
        for slot, tensor in zip(self._slots, tensors, strict=True):
            flat[slot] = tensor
        return pytree.tree_unflatten(flat, self._structure)


def _comes_from_data(leaf: Any) -> bool:
    if not isinstance(leaf, torch.SymInt | torch.SymFloat | torch.SymBool):
        return False
    from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols  # Slow, and loaded by now.

    return bool(free_unbacked_symbols(leaf))


def _input_name(path: Any, positional_names: list[str]) -> str:
    first, *rest = (getattr(key, "key", getattr(key, "idx", getattr(key, "name", ""))) for key in path[1:])
    if isinstance(first, int):
        first = positional_names[first] if first < len(positional_names) else f"input_{first}"
    return ".".join(map(str, [first, *rest]))


def load_program(project: Project, kind: str, written: Sequence[str] = ()) -> FlatModule:
    """On the CPU, and in inference mode. `written` is the model's."""
    program = _load(project, kind)
    program.written = written
    return program


def _load(project: Project, kind: str) -> FlatModule:
    register(project)
    if project.script:
        net, _, calls = subject_of(project)
        return FlatModule(
            _frozen(net.eval().cpu()), *calls[0], list(inspect.signature(net.forward).parameters)
        )
    if kind == "python":
        with users_code(project), watching_for_missing(project):
            return _from_factory(project)
    try:
        return _from_torchscript(project) if kind == "torchscript" else _from_exported(project)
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


def _from_torchscript(project: Project) -> FlatModule:
    script = torch.jit.load(project.model, map_location="cpu").eval()
    if not hasattr(script, "forward"):
        raise PorttuiError(f"{project.model} has no forward() method.", "Save a module that has one.")
    names = []
    for argument in script.forward.schema.arguments[1:]:
        if argument.has_default_value():
            break
        if str(argument.type) not in ("Tensor", "Optional[Tensor]"):
            raise PorttuiError(
                f"forward() in {project.model} takes `{argument.name}: {argument.type}`, not a tensor.",
                "Wrap it in a module whose forward() takes only tensors, and save that.",
            )
        names.append(re.sub(r"\.\d+$", "", argument.name))
    names = names if len(set(names)) == len(names) else []
    count = sum(not argument.has_default_value() for argument in script.forward.schema.arguments[1:])
    return FlatModule(_frozen(script), [torch.empty((), device="meta")] * count, {}, names)


def _frozen(module: Any) -> Any:
    for parameter in module.parameters():
        parameter.requires_grad_(False)
    return module


def _from_exported(project: Project) -> FlatModule:
    from torch.export.passes import move_to_device_pass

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
    signature = exported.module_call_graph[0].signature
    names = list(signature.forward_arg_names or []) if signature else []
    program = FlatModule(_frozen(exported.module()), args, kwargs, names)
    program.exported = exported
    return program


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


def _from_factory(project: Project) -> FlatModule:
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
    if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[0], torch.nn.Module)):
        types = [type(item).__name__ for item in result] if isinstance(result, tuple) else None
        returned = f"({', '.join(types[:5])})" if types is not None else type(result).__name__
        raise PorttuiError(f"{where} returned {returned}.", _FACTORY_HINT)
    net, example = result
    args, kwargs = ((), example) if isinstance(example, Mapping) else (example, {})
    if hasattr(net.forward, "schema"):
        names = [argument.name for argument in net.forward.schema.arguments[1:]]
    else:
        parameters = inspect.signature(net.forward).parameters.values()
        names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    program = FlatModule(
        _frozen(net.eval().cpu()), args if isinstance(args, tuple | list) else [args], kwargs, names
    )
    if not program.examples:
        raise PorttuiError(f"{where} returned no tensor among its example inputs.", _FACTORY_HINT)
    return program
