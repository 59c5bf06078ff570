"""Make a trace ready to run: schedule it, compile what the store lacks, and load it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache

import numpy as np
from filelock import FileLock

from porttui import prims as px
from porttui import progress
from porttui.compiling import store
from porttui.compiling.compiler import compile_into_store
from porttui.compiling.failures import CompileError
from porttui.prims.buffers import to_array, to_buffer, type_of
from porttui.prims.builds import inputs_of, scheduled
from porttui.prims.executable import Executable
from porttui.prims.program import Program
from porttui.prims.tensor import Array, Tensor
from porttui.toolchain import cache_folder


def build(
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    device: str = "cpu",
    mode: str = "quick",
    variants: Mapping[int, str] | None = None,
) -> Executable:
    """Nothing is compiled until `prepare`. `variants` is as for `simplify`."""
    return Executable(scheduled(inputs, outputs, device != "cpu", mode, variants), device)


@cache
def _everyday_programs(device: str) -> list[Program]:
    """Cheap graphs that the next model is likely to want. They join the first compile, to save a second."""
    x = px.placeholder(np.float32, (2, 3))
    unary = [px.apply(name, x) for name in ("relu", "gelu", "silu", "sigmoid", "tanh", "exp", "sqrt", "neg")]
    binary = [
        px.apply(name, x, x) for name in ("add", "sub", "mul", "div", "maximum", "minimum", "leaky_relu")
    ]
    moved = [px.transpose(x, (1, 0)), px.concat([x, x], 0), px.where(x > x, x, x)]
    return build([x], [*unary, *binary, *moved], device).schedule.programs()


def _missing(programs: Iterable[Program], device: str) -> dict[str, Program]:
    keyed = {store.key_of(program, device): program for program in programs}
    return {
        key: p for key, p in keyed.items() if not store.is_compiled(key) and store.failure_of(key) is None
    }


def _compile(programs: Collection[Program], device: str) -> None:
    if not (missing := _missing(programs, device)):
        return
    is_quick = any(isinstance(size, str) for p in missing.values() for t in p.inputs for size in t.shape)
    if is_quick and _missing(_everyday_programs(device), device):
        progress.step("waiting for another porttui to compile")
        with FileLock(cache_folder() / "first-compile.lock"):
            compile_into_store(_missing([*programs, *_everyday_programs(device)], device), device)
    else:
        compile_into_store(missing, device)


def compile_ahead(executables: Iterable[Executable]) -> None:
    """Compile what they lack in one go, loading no weights. `prepare` reports any failure."""
    programs: dict[str, dict[Program, None]] = {}
    for executable in executables:
        programs.setdefault(executable.device, {}).update(dict.fromkeys(executable.schedule.programs()))
    for device, wanted in programs.items():
        _compile(wanted, device)


def prepare(executables: Iterable[Executable]) -> None:
    """Compile what they lack in one go, and load them. Those that compile are loaded even if others fail."""
    waiting = [executable for executable in executables if not executable.is_loaded]
    compile_ahead(waiting)
    pairs = {(program, e.device) for e in waiting for program in e.schedule.programs()}
    keys = {pair: store.key_of(*pair) for pair in pairs}
    errors = {pair: error for pair, key in keys.items() if (error := store.failure_of(key))}
    causes: dict[int, str] = {}
    for executable in waiting:
        device = executable.device
        failed = [call for call in executable.schedule.calls if (call.program, device) in errors]
        causes |= {label: errors[call.program, device] for call in failed for label in call.labels}
        if not failed:
            executable.load(lambda program, device=device: store.load(keys[program, device], device))  # type: ignore[misc]
    if errors:
        raise CompileError(next(iter(errors.values())), causes)


class MaxEvaluator:
    """Computes values while a node is being traced, on the quick build."""

    def __init__(self, device: str = "cpu") -> None:
        self.device = device

    def compute(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        inputs = inputs_of(tensors)
        executable = build(inputs, tensors, self.device)
        prepare([executable])
        results = executable(*(to_buffer(t.data, self.device) for t in inputs))
        return [px.placeholder(*type_of(result), result) for result in results]

    def to_numpy(self, computed: Tensor) -> Array:
        return to_array(computed.data)
