"""Call the original several times, and refuse it if one graph cannot stand for all of its calls."""

import inspect
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from itertools import takewhile
from types import FunctionType
from typing import Any

import numpy as np
import torch

from porttui.checking.compare import compare
from porttui.compat.pytorch import write_count
from porttui.errors import PorttuiError
from porttui.graph.model import Arrays
from porttui.importing import state
from porttui.importing.building import Names
from porttui.importing.generating import further_samples, is_telling
from porttui.importing.specs import InputSpec
from porttui.project import Project
from porttui.reference.custom_ops import is_models, user_code_error
from porttui.reference.programs import FlatModule, load_program
from porttui.reference.structure import Attribute, Keys, leaves, tensors_in
from porttui.reference.tensors import to_numpy, to_torch
from porttui.reference.torch_draws import SameDraws

_PASS_IT = "Have forward() take that as an argument and return its new value, in a wrapper if need be."


@dataclass
class Call:
    inputs: Arrays
    # The results by name, and then the arguments that were written to.
    outputs: Arrays
    written: list[str]
    # The results that are no tensors.
    constants: dict[Keys, Any]
    # Whether it drew numbers that a port cannot be given too.
    is_random: bool


def call(project: Project, program: FlatModule, inputs: Arrays) -> Call:
    found = _call(project, program, inputs, nullcontext())
    # Only then, as PyTorch leaves some of its fused paths under any such mode.
    return _call(project, program, inputs, SameDraws()) if found.is_random else found


def _call(project: Project, program: FlatModule, inputs: Arrays, draws: AbstractContextManager[Any]) -> Call:
    tensors = [to_torch(array).clone() for array in inputs.values()]
    args, kwargs = program.arguments(*tensors)
    try:
        with torch.random.fork_rng(devices=[]):
            seeded = torch.manual_seed(0).get_state()
            with draws:
                result = program.net(*args, **kwargs)
            is_random = not torch.equal(seeded, torch.get_rng_state())
    except (Exception, SystemExit) as error:
        shapes = ", ".join(f"{name}={InputSpec.of(array)}" for name, array in inputs.items())
        hint = "PyTorch itself fails there. If the inputs are the cause, check their order, shapes and types."
        raise user_code_error(f"Running {project.model.name} on {shapes}", error, hint) from None
    known = {id(x) for x in (*tensors, *(leaf for _, leaf in leaves(result)))}
    for path, leaf in leaves((args, kwargs)):
        is_held = any(isinstance(key, Attribute) for key in path)
        if isinstance(leaf, torch.Tensor) and id(leaf) not in known and not is_held:
            cause = f"puts a tensor into one of its arguments, at {_dotted(path[1:])}, and does not return it"
            raise _refusal(project, program, cause, "Return that tensor with the other results.")
    outputs = _named(result)
    written = [
        name
        for (name, array), x in zip(inputs.items(), tensors, strict=True)
        if write_count(x) or to_numpy(x).tobytes() != array.tobytes()
    ]
    outputs |= {
        f"{name}.after": to_numpy(x) for name, x in zip(inputs, tensors, strict=True) if name in written
    }
    constants = {path: leaf for path, leaf in leaves(result) if not isinstance(leaf, torch.Tensor)}
    return Call(inputs, outputs, written, constants, is_random)


def _dotted(path: Keys) -> str:
    return ".".join(map(str, path))


def _named(result: Any) -> Arrays:
    names, outputs, index = Names(), {}, 0
    for path, tensor in tensors_in(result):
        is_named = any(isinstance(key, str) for key in path)
        outputs[names.unique(_dotted(path) if is_named else f"output_{index}")] = to_numpy(tensor).copy()
        index += not any(isinstance(key, Attribute) for key in path)
    return outputs


def proven_calls(project: Project, kind: str, program: FlatModule, example: Arrays) -> list[Call]:
    """One on the example, and more on seeded inputs. Sets `program.written`."""
    first = call(project, program, example)
    program.written = first.written
    return [first, *_further_calls(project, kind, first)]


def _further_calls(project: Project, kind: str, first: Call) -> list[Call]:
    """On a module of their own, on which the first call must come out the same after them."""
    program = load_program(project, kind)
    calls, notes = list[Call](), list[dict[str, Any]]()

    def call_and_note(inputs: Arrays) -> None:
        calls.append(call(project, program, inputs))
        notes.append(state.summaries(state.places(program)))

    for sample in further_samples(first.inputs):
        with suppress(PorttuiError):  # The model may check its inputs' values.
            call_and_note(sample)
    usable = [found for found in calls if is_telling(found.outputs.values(), first.outputs.values())]
    call_and_note(first.inputs)
    is_repeatable = _same(calls[-1], first)
    call_and_note(calls[0].inputs)
    if not is_repeatable or not _same(calls[-1], calls[0]):
        raise _keeps_state(project, kind, [found.inputs for found in calls])

    # A counter or a growing list may tell only after many more calls.
    growing = {n: place for n, place in state.places(program).items() if notes[0].get(n) != notes[-1].get(n)}
    for name, line in state.saved_writes(program):
        if name in growing:
            raise _refusal(
                project, program, f"keeps state between calls: it changes `{name}`", _PASS_IT, line
            )
    for name, use in (
        state.uses(growing, lambda: call(project, program, first.inputs)).items() if growing else ()
    ):
        if use.writes and use.reads:
            cause = f"keeps state between calls: it changes `{name}` here, and reads it at {use.reads[0]}"
            raise _refusal(project, program, cause, _PASS_IT, use.writes[0])
    for path, value in first.constants.items():
        is_code = isinstance(value, Iterator) or (isinstance(value, FunctionType) and value.__closure__)
        is_data = isinstance(value, int | float | str | np.ndarray | np.generic)
        if is_code or (is_data and any(repr(c.constants.get(path)) != repr(value) for c in usable)):
            raise frozen_result(project, program, first, path)
    return usable


def _same(one: Call, other: Call) -> bool:
    return one.outputs.keys() == other.outputs.keys() and not any(
        compare(y, other.outputs[name]).differs for name, y in one.outputs.items()
    )


def _keeps_state(project: Project, kind: str, samples: list[Arrays]) -> PorttuiError:
    program = load_program(project, kind)
    if state.is_saved(program):
        writes = list(state.saved_writes(program))
    else:
        before = state.summaries(state.places(program))
        for sample in samples[:2]:
            call(project, program, sample)
        changed = {n for n, now in state.summaries(state.places(program)).items() if before.get(n) != now}
        # An attribute that a fresh module lacks is watched where it will be put.
        fresh = load_program(project, kind)
        owners = {
            id(vars(a)): vars(b) for a, b in zip(program.net.modules(), fresh.net.modules(), strict=False)
        }
        watched = {
            n: (owners.get(id(h), h), key) for n, (h, key) in state.places(program).items() if n in changed
        }
        watched |= {name: place for name, place in state.places(fresh).items() if name in changed}
        found = state.uses(watched, lambda: [call(project, fresh, sample) for sample in samples[:2]])
        ranked = sorted(found.items(), key=lambda item: not item[1].reads)
        writes = [(name, use.writes[0]) for name, use in ranked if use.writes]
    if not writes:
        cause = "gives another result when it is called with the same inputs again"
        hint = "Pass in as an argument what changes: state, or a random number that is not PyTorch's."
        return _refusal(project, program, cause, hint)
    cause = f"keeps state between calls: it writes `{writes[0][0]}`, and a later result depends on that"
    return _refusal(project, program, cause, _PASS_IT, writes[0][1])


class _ValueReads(torch.overrides.TorchFunctionMode):
    """Notes the model's last line that took a tensor's value into Python."""

    line = ""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__name__", "").strip("_") in (
            "item",
            "tolist",
            "numpy",
            "float",
            "int",
            "bool",
        ):
            inside = takewhile(lambda frame: frame.filename != __file__, inspect.stack(0)[1:])
            frames = [frame for frame in inside if is_models(frame.filename)]
            self.line = f"{frames[0].filename}:{frames[0].lineno}" if frames else self.line
        return function(*args, **(kwargs or {}))


def frozen_result(project: Project, program: FlatModule, first: Call, path: Keys) -> PorttuiError:
    with _ValueReads() as reads:
        call(project, program, first.inputs)
    what = f"returns a Python {type(first.constants.get(path, 0.0)).__name__}"
    cause = f"{what}{f' as its result {_dotted(path)}' * bool(path)}, which depends on the inputs"
    hint = "A graph gives only tensors: return the tensor, and take its value after the call."
    return _refusal(project, program, cause, hint, reads.line)


def _refusal(project: Project, program: FlatModule, cause: str, hint: str, line: str = "") -> PorttuiError:
    return PorttuiError(f"{line or declared_at(project, program)}: the model {cause}.", hint)


def declared_at(project: Project, program: FlatModule) -> str:
    """Where forward() starts, or else the model's file."""
    if isinstance(program.net, torch.jit.ScriptModule):
        lines = (state.script_line(node) for node in program.net.graph.nodes())
        return next(filter(None, lines), str(project.model))
    code = getattr(inspect.unwrap(program.net.forward), "__code__", None)
    is_known = code is not None and is_models(code.co_filename)
    return f"{code.co_filename}:{code.co_firstlineno}" if code and is_known else str(project.model)
