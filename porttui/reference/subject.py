"""The user's live module, and how it is called."""

import inspect
import re
from typing import Any, NamedTuple

import torch

from porttui.errors import PorttuiError
from porttui.reference.structure import PLAIN, tensors_in

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class Subject(NamedTuple):
    """A module as it was before its first call, the method that is ported, and calls of it in order."""

    net: torch.nn.Module
    method: str
    calls: list[Arguments]
    # The program of a .pt2 file.
    exported: torch.export.ExportedProgram | None = None
    # The arguments that are Python numbers, and inputs all the same.
    numbers: tuple[str, ...] = ()

    @property
    def is_script(self) -> bool:
        return isinstance(self.net, torch.jit.ScriptModule)

    @property
    def function(self) -> Any:
        return getattr(self.net, self.method)

    @property
    def example(self) -> Arguments:
        """The second call if it has more tensors: a recurrent model is first given None."""
        return max(self.calls[:2], key=lambda call: len(tensors_in(call)))

    def run(self, /, *args: Any, **kwargs: Any) -> Any:
        return (self.net if self.method == "forward" else self.function)(*args, **kwargs)


class Signature:
    """Gives every argument a name, so that calls are alike however they are written."""

    def __init__(self, subject: Subject) -> None:
        self.defaults: dict[str, Any] = {}
        if subject.exported is not None:
            signature = subject.exported.module_call_graph[0].signature
            self.names = list((signature and signature.forward_arg_names) or ())
        elif hasattr(subject.function, "schema"):
            formals = subject.function.schema.arguments[1:]
            names = [re.sub(r"\.\d+$", "", formal.name) for formal in formals]
            self.names = names if len(set(names)) == len(names) else []
            pairs = zip(self.names, formals, strict=False)
            self.defaults = {name: a.default_value for name, a in pairs if a.has_default_value()}
        else:
            formals = inspect.signature(subject.function).parameters.values()
            self.names = [p.name for p in formals if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
            self.defaults = {p.name: p.default for p in formals if p.default is not p.empty}

    def name(self, position: int) -> str:
        return self.names[position] if position < len(self.names) else f"input_{position}"

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Without those that are at their defaults."""
        named = {self.name(position): value for position, value in enumerate(args)}
        if twice := named.keys() & kwargs.keys():
            raise PorttuiError(f"The argument {min(twice)} was given twice.", "Pass it once.")

        def is_default(name: str, value: Any) -> bool:
            default = self.defaults.get(name, self)
            return isinstance(value, PLAIN) and type(value) is type(default) and bool(value == default)

        return {name: value for name, value in (named | kwargs).items() if not is_default(name, value)}

    def unbind(self, named: dict[str, Any], by_position: int) -> Arguments:
        kwargs = dict(named)
        args = [kwargs.pop(name, self.defaults.get(name)) for name in map(self.name, range(by_position))]
        return tuple(args), kwargs
