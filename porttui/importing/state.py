"""Find what a model keeps from one call to the next, and the line that writes it."""

import dis
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import numpy as np
import torch

from porttui.compat.pytorch import OpOverload, schema_of, tensor_holders
from porttui.importing.origins import source_line
from porttui.reference.custom_ops import is_models
from porttui.reference.programs import FlatModule
from porttui.reference.structure import children
from porttui.reference.watching import is_users

_DEPTH = 5
_TORCHS_OWN = frozenset(vars(torch.nn.Module()))
# A place that can hold state: a dict, and a key that it may not have yet.
Places = dict[str, tuple[Mapping[str, Any], str]]


def is_saved(program: FlatModule) -> bool:
    """Whether it is TorchScript or a .pt2 file, which run no Python that could be followed."""
    return program.exported is not None or isinstance(program.net, torch.jit.ScriptModule)


def places(program: FlatModule) -> Places:
    """By the name that a message gives it."""
    found: Places = {}
    if is_saved(program):  # Its modules have no dicts to watch, so these are the values of the moment.
        modules = list(program.net.modules())
        keys = {name: name.rpartition(".")[2] for name, _ in saved_writes(program)}
        return {name: ({key: [getattr(m, key, None) for m in modules]}, key) for name, key in keys.items()}
    for path, module in program.net.named_modules():
        if isinstance(module, torch.jit.ScriptModule):
            continue
        holders = [(f"self.{path}." if path else "self.", h) for h in (vars(module), *tensor_holders(module))]
        names = getattr(type(module).forward, "__globals__", {})
        if is_users(Path(names.get("__file__") or "")):
            holders += [("", names), (f"{type(module).__name__}.", vars(type(module)))]
        for prefix, holder in holders:
            own = (key for key in holder if key not in _TORCHS_OWN and not key.startswith("__"))
            found |= {prefix + key: (holder, key) for key in own}
    return found


def summary(value: Any, depth: int = _DEPTH) -> Any:
    """Differs when the value does. It holds no tensor, and is quick to take of large ones."""
    if isinstance(value, torch.Tensor):
        is_plain = type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout == torch.strided
        if (
            not is_plain
            or value.is_meta
            or value.is_quantized
            or (value.itemsize == 1 and value.is_floating_point())
        ):
            return None
        flat = value.detach().reshape(-1)
        return value.shape, repr(flat.sum().item()), repr(flat[1::3].sum().item())
    if isinstance(value, np.ndarray):
        return hash(value.tobytes())
    if isinstance(value, int | float | str):
        return repr(value)
    if isinstance(value, set):
        return len(value)
    return [summary(item, depth - 1) for _, item in children(value) or ()] if depth else None


def summaries(watched: Places) -> dict[str, Any]:
    return {name: summary(holder.get(key)) for name, (holder, key) in watched.items()}


@dataclass
class Use:
    """The lines of one call that changed a value, and the others that read it."""

    writes: list[str] = field(default_factory=list)
    reads: list[str] = field(default_factory=list)


def uses(watched: Places, call: Callable[[], object]) -> dict[str, Use]:
    """Follows the model's code line by line, so it is only for values that are known to change."""
    found = {name: Use() for name in watched}
    last, lines = summaries(watched), list[str]()

    def note_writes() -> None:
        nonlocal last
        now = summaries(watched)
        for name in watched:
            found[name].writes += lines[-1:] if now[name] != last[name] else []
        last = now

    def follow(frame: FrameType, event: str, _: Any) -> Any:
        if event == "call" and not _is_followed(frame.f_code.co_filename):
            return None
        note_writes()
        if event == "call":
            lines.append("")
        elif event == "return":
            lines.pop()
        elif event == "line":
            lines[-1] = f"{frame.f_code.co_filename}:{frame.f_lineno}"
            loaded = _loaded_names(frame.f_code).get(frame.f_lineno, ())
            for name, (_, key) in watched.items():
                found[name].reads += lines[-1:] if key in loaded else []
        return follow

    before = sys.gettrace()
    sys.settrace(follow)
    try:
        call()
    finally:
        sys.settrace(before)
    # One line may serve several modules, each with a value of that name.
    writes = {line for use in found.values() for line in use.writes}
    return {name: Use(use.writes, [x for x in use.reads if x not in writes]) for name, use in found.items()}


_is_followed = cache(is_models)


@cache
def _loaded_names(code: CodeType) -> Mapping[int | None, Collection[str]]:
    names: dict[int | None, set[str]] = {}
    for step in dis.get_instructions(code):
        if step.opname in ("LOAD_ATTR", "LOAD_GLOBAL") and step.positions:
            names.setdefault(step.positions.lineno, set()).add(step.argval)
    return names


def saved_writes(program: FlatModule) -> Iterator[tuple[str, str]]:
    """What each of a saved program's writes to its module changes, and its line."""
    if program.exported is not None:
        buffers = program.exported.graph_signature.inputs_to_buffers
        for node in program.exported.graph.nodes:
            is_write = isinstance(node.target, OpOverload) and schema_of(node.target).is_mutable
            if is_write and (name := buffers.get(getattr(node.args[0], "name", ""))):
                yield f"self.{name}", ":".join(source_line(node.meta.get("stack_trace") or "")).strip(":")
    elif isinstance(program.net, torch.jit.ScriptModule):
        yield from _script_writes(program.net.inlined_graph)


def _script_writes(block: Any) -> Iterator[tuple[str, str]]:
    for node in block.nodes():
        for inner in node.blocks():
            yield from _script_writes(inner)
        changes_first = re.fullmatch(r"aten::(\w*[a-z]_|append|_set_item)", node.kind())
        named = node.inputsAt(0).node() if changes_first else node
        if named.kind() == ("prim::GetAttr" if changes_first else "prim::SetAttr"):
            yield f"self.{named.s('name')}", script_line(node) or script_line(node.inputsAt(1).node())


def script_line(node: Any) -> str:
    return ":".join(source_line(node.sourceRange())).strip(":")
