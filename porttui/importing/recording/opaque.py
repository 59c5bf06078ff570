"""A call of a function that cannot be seen into, as one torch op whose implementation is that function."""

import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from types import CellType, CodeType, FrameType, FunctionType
from typing import Any
from unittest import mock

import numpy as np
import torch

from porttui.compat.pytorch import tensor_holders
from porttui.files import digest
from porttui.graph.nodes import OPAQUE_NAMESPACE
from porttui.importing.recording.numbers import plain
from porttui.reference.structure import dotted, form_of, leaves, rebuilt, summary

_ATTRIBUTE_TYPES = {bool: "bool", int: "int", float: "float", str: "str"}
_library = torch.library.Library(OPAQUE_NAMESPACE, "FRAGMENT")
# By op, such as "python::selective_scan".
SOURCES: dict[str, Any] = {}
_defined: set[str] = set()


def short_name(qualified: str) -> str:
    """A `forward` goes by its class."""
    parts = [part for part in qualified.split(".") if part not in ("forward", "__call__", "apply")]
    return re.sub(r"\W", "_", parts[-1] if parts else qualified, flags=re.ASCII).strip("_") or "function"


def names_of(frame: FrameType) -> Iterator[str]:
    """What port.toml may call the function, less any packages in front."""
    code = frame.f_code
    for module in (frame.f_globals.get("__name__"), Path(code.co_filename).stem):
        for name in (code.co_qualname, code.co_qualname.removesuffix(".forward")):
            yield f".{module}.{name}".replace(".<locals>", "")


def can_be_whole(code: CodeType) -> bool:
    return not code.co_name.startswith("<") and not code.co_flags & inspect.CO_GENERATOR


@dataclass
class Whole:
    """A call that is starting."""

    name: str
    source: Any
    arguments: dict[str, Any]
    run: Callable[[dict[str, Any]], Any]

    def __post_init__(self) -> None:
        self.arguments = rebuilt(self.arguments, lambda _, leaf: plain(leaf))
        found = list(leaves(self.arguments))
        self._paths = [path for path, leaf in found if isinstance(leaf, torch.Tensor)]
        self.tensors = {dotted(path): leaf for path, leaf in found if isinstance(leaf, torch.Tensor)}
        # A module's tensors are inputs too, so that a kernel is given its weights.
        self._held: list[tuple[dict[str, Any], str]] = []
        settings = []
        for path, module in ((path, leaf) for path, leaf in found if isinstance(leaf, torch.nn.Module)):
            for prefix, part in module.named_modules(prefix=dotted(path)):
                for holder in (*tensor_holders(part), vars(part)):
                    own = [key for key, x in holder.items() if isinstance(x, torch.Tensor)]
                    self._held += [(holder, key) for key in own]
                    self.tensors |= {f"{prefix}.{key}".removeprefix("self."): holder[key] for key in own}
                settings.append(
                    [(k, summary(x, 2)) for k, x in vars(part).items() if k[0] != "_" and k not in own]
                )
        rest = rebuilt(self.arguments, lambda _, x: type(x) if isinstance(x, torch.nn.Module) else x)
        self._form = form_of(rest), settings, form_of(self.tensors)
        self._before = [x.clone() for x in self.tensors.values()]

    @classmethod
    def of_frame(cls, frame: FrameType, name: str) -> "Whole":
        code, scope = frame.f_code, frame.f_globals
        names, rest, keywords = inspect.getargs(code)
        positional, keyword_only = names[: code.co_argcount], names[code.co_argcount :]

        def run(given: dict[str, Any]) -> Any:
            cells = tuple(CellType(given[n]) if n in given else CellType() for n in code.co_freevars)
            args = [*(given[n] for n in positional), *given.get(rest or "", ())]
            kwargs = {n: given[n] for n in keyword_only} | given.get(keywords or "", {})
            return FunctionType(code, scope, closure=cells)(*args, **kwargs)

        return cls(name, code, dict(frame.f_locals), run)

    def written(self) -> list[int]:
        def differ(a: torch.Tensor, b: torch.Tensor) -> bool:
            return not torch.equal(*(x.contiguous().reshape(-1).view(torch.uint8) for x in (a, b)))

        return [i for i, x in enumerate(self.tensors.values()) if differ(x, self._before[i])]

    def outputs(self, result: Any) -> list[torch.Tensor]:
        """Empty if the call hands its data on in some other form, so that its caller must be the op."""
        found = [leaf for _, leaf in leaves(result)]
        if any(isinstance(leaf, np.ndarray) for leaf in found):
            return []
        given = list(self.tensors.values())
        return [x for x in found if isinstance(x, torch.Tensor)] + [given[i] for i in self.written()]

    def define(self, result: Any) -> tuple[Any, list[Any]]:
        """The op, which gives the results and then the inputs that were written to; and its arguments."""
        written = self.changed = self.written()
        count = len(self.tensors)
        types = [(y.shape, y.dtype, y.device) for y in self.outputs(result)]
        settings = {n: x for n, x in self.arguments.items() if type(x) in _ATTRIBUTE_TYPES}
        shapes, form = [x.shape for x in self._before], form_of(result)
        place = getattr(self.source, "co_code", str(self.source))
        overload = f"{self.name}.call_{digest(place, self._form, form, written)[:10]}"
        self._before = []

        def implementation(*args: Any) -> Any:
            tensors = [x.clone() if i in written else x.contiguous() for i, x in enumerate(args[:count])]
            given = dict(zip(self._paths, tensors, strict=False))
            arguments = rebuilt(self.arguments, lambda path, leaf: given.get(path, leaf))
            with ExitStack() as swaps:
                for (holder, key), x in zip(self._held, tensors[len(given) :], strict=True):
                    swaps.enter_context(mock.patch.dict(holder, {key: x}))
                found = self.run(arguments | dict(zip(settings, args[count:], strict=True)))
            if [x.shape for x in tensors] == shapes and _sizes(form_of(found)) != _sizes(form):
                raise ValueError("its results have other sizes than when it was recorded")
            outputs = [x.clone() for _, x in leaves(found) if isinstance(x, torch.Tensor)]
            outputs += [tensors[i] for i in written]
            return outputs[0] if len(outputs) == 1 else tuple(outputs)

        def fake(*_: Any) -> Any:
            outputs = [torch.empty(shape, dtype=dtype, device=device) for shape, dtype, device in types]
            return outputs[0] if len(outputs) == 1 else tuple(outputs)

        if overload not in _defined:
            formals = [("Tensor", n) for n in self.tensors] + [
                (_ATTRIBUTE_TYPES[type(x)], n) for n, x in settings.items()
            ]
            names = _identifiers([name for _, name in formals])
            listed = ", ".join(f"{kind} {name}" for (kind, _), name in zip(formals, names, strict=True))
            _library.define(f"{overload}({listed}) -> ({', '.join(['Tensor'] * len(types))})")
            _library.impl(overload, implementation, "CompositeExplicitAutograd")
            torch.library.register_fake(f"{OPAQUE_NAMESPACE}::{overload}", fake, lib=_library)
            _defined.add(overload)
            SOURCES[f"{OPAQUE_NAMESPACE}::{self.name}"] = self.source
        op = getattr(getattr(getattr(torch.ops, OPAQUE_NAMESPACE), self.name), overload.partition(".")[2])
        inputs = [*self.tensors.values(), *settings.values()]
        self.arguments = rebuilt(self.arguments, lambda _, x: None if isinstance(x, torch.Tensor) else x)
        self.tensors = {}
        return op, inputs


def _sizes(form: list[tuple[str, Any]]) -> list[Any]:
    """Without the types, which a rerun in float64 changes."""
    return [(name, x[1] if isinstance(x, tuple) and isinstance(x[0], torch.dtype) else x) for name, x in form]


def _identifiers(names: list[str]) -> list[str]:
    found: list[str] = []
    for name in names:
        word = re.sub(r"^(?=\d)|\W", "_", name, flags=re.ASCII)
        found.append(f"{word}_{len(found)}" if word in found or word in ("self", "input") else word)
    return found
