"""Record one call. Where the inputs' values leave PyTorch, do it again with that function as one op."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

import torch
from torch.fx import traceback as fx_traceback

from porttui.compat.pytorch import real_tensors, schema_of, unoptimised_scripts, whole_ops
from porttui.errors import PorttuiError
from porttui.importing.recording.numbers import Number
from porttui.importing.recording.opaque import Whole, can_be_whole, names_of, short_name
from porttui.importing.recording.probing import Traceable
from porttui.importing.recording.reading import reads_noted
from porttui.importing.recording.recorder import Recorder
from porttui.importing.recording.tape import Ref, Tape
from porttui.importing.torchscript import Interpreter
from porttui.project import Project
from porttui.reference.flat import FlatModule, Invoke, Outcome
from porttui.reference.stand_ins import STANDING_IN
from porttui.reference.structure import as_tensor, dotted, leaves

# Each finds at least one more function to keep whole.
_MOST_ROUNDS = 32


@dataclass
class Recording:
    tape: Tape
    outcome: Outcome
    # The inputs that it wrote to.
    written: list[str]
    # For each leaf of the arguments and the state after the call, its place among the inputs and outputs.
    sources: dict[str, int]
    # The names under `opaque` that it called.
    matched: set[str]


def record(project: Project, program: FlatModule, tensors: Sequence[torch.Tensor]) -> Recording:
    """Raises what the model raises."""
    with suppress(Exception):  # Not all code can be given a stand-in for a number.
        return _settled(project, program, tensors, follows_numbers=True)
    return _settled(project, program, tensors, follows_numbers=False)


def _settled(
    project: Project, program: FlatModule, tensors: Sequence[torch.Tensor], follows_numbers: bool
) -> Recording:
    whole, unfit = set[CodeType](), set[CodeType]()
    casting: dict[str, dict[str, Any]] = {}
    for _ in range(_MOST_ROUNDS):
        attempt, known = _Attempt(project, program, whole), len(casting)
        recording = attempt.run(tensors, follows_numbers, casting)
        if not attempt.recorder.escapes and len(casting) == known:
            return recording
        unfit |= attempt.unfit
        whole -= unfit
        for functions in attempt.recorder.escapes:
            if (found := next((c for c in functions if can_be_whole(c) and c not in unfit), None)) is None:
                code = next(iter(functions), None)
                where = f"{code.co_filename}:{code.co_firstlineno}" if code else project.model
                message = f"{where}: the model's values leave PyTorch here, and do not come back as tensors."
                raise PorttuiError(message, "Return tensors, and convert them after the call.")
            whole.add(found)
    message = f"{project.model} leaves PyTorch in functions nested over the limit of {_MOST_ROUNDS} deep."
    raise PorttuiError(message, "Name the outer one under `opaque` in port.toml.")


class _Attempt:
    def __init__(self, project: Project, program: FlatModule, whole: set[CodeType]) -> None:
        self._program, self._whole, self._asked = program, whole, project.opaque
        self.recorder = Recorder(program.net, self._call_op_whole)
        self.unfit, self._matched = set[CodeType](), set[str]()
        self._names: dict[CodeType, str | None] = {}
        self._running: tuple[FrameType, Whole] | None = None

    def run(
        self, tensors: Sequence[torch.Tensor], follows_numbers: bool, casting: dict[str, dict[str, Any]]
    ) -> Recording:
        recorder, program = self.recorder, self._program
        with torch.inference_mode(False):
            inputs = [x.detach().clone(memory_format=torch.contiguous_format) for x in tensors]
        for x in inputs:
            recorder.take_input(x)
        invoke: Invoke | None = None
        if program.subject.is_script:
            invoke = Interpreter(program, recorder.is_fed).invoke
        with ExitStack() as stack:
            stack.callback(setattr, recorder, "pauses", 1)
            for context in (torch.no_grad(), torch.random.fork_rng(devices=[]), _as_written(), whole_ops()):
                stack.enter_context(context)
            stack.enter_context(recorder.frames.following(sys._getframe()))
            stack.enter_context(reads_noted(recorder, follows_numbers, casting))
            if self._whole or self._asked or STANDING_IN:
                stack.callback(sys.setprofile, sys.getprofile())
                sys.setprofile(self._follow)
            with recorder:
                outcome = program.outcome(inputs, invoke)
        return self._finished(outcome, dict(zip(program.examples, inputs, strict=True)))

    def _finished(self, outcome: Outcome, tensors: dict[str, torch.Tensor]) -> Recording:
        recorder, tape = self.recorder, self.recorder.tape
        inputs = dict(zip(tensors, tape.inputs, strict=True))

        def ref_of(leaf: Any) -> Ref:
            if type(leaf) is Number:
                return leaf.ref
            recorder.use(tensor := leaf if isinstance(leaf, torch.Tensor) else as_tensor(leaf))
            return recorder.ref_of(tensor)

        def varies(leaf: Any) -> bool:
            return isinstance(leaf, torch.Tensor) or type(leaf) is Number

        results = {name: leaf for name, leaf in outcome.results().items() if varies(leaf)}
        given = {name: outcome.given[name] for name in inputs}
        # `x.data = y` gives a tensor other memory.
        replaced = {n for n, x in tensors.items() if x is given[n] and recorder.ref_of(x) is not inputs[n]}
        written = [name for name, ref in inputs.items() if ref in tape.written or name in replaced]
        found = results | {f"{name}.after": outcome.given[name] for name in written}
        known = {id(leaf): i for i, leaf in enumerate(found.values(), len(given)) if varies(leaf)}
        known |= {id(leaf): i for i, leaf in enumerate(given.values()) if varies(leaf)}
        sources = {}
        for path, leaf in leaves(outcome.after):
            if varies(leaf) or self._program.calling.is_input(path, leaf):
                sources[dotted(path)] = known.get(id(leaf), len(given) + len(found))
                if id(leaf) not in known:
                    found[f"{dotted(path)}.next"] = leaf
        tape.outputs = {name: ref_of(leaf) for name, leaf in found.items()}
        return Recording(tape, outcome, written, sources, self._matched)

    def _name_if_whole(self, frame: FrameType) -> str | None:
        if (code := frame.f_code) not in self._names:
            asked = {name for name in self._asked if any(n.endswith(f".{name}") for n in names_of(frame))}
            self._matched |= asked
            is_whole = (code in self._whole or asked) and can_be_whole(code)
            name = STANDING_IN.get(code) or (code.co_qualname if is_whole else None)
            self._names[code] = name and short_name(name)
        return self._names[code]

    def _follow(self, frame: FrameType, event: str, result: Any) -> None:
        if event == "call" and self.recorder.is_recording and (name := self._name_if_whole(frame)):
            self._running = frame, self._started(lambda: Whole.of_frame(frame, name), frame.f_locals)
        elif event == "return" and self._running and self._running[0] is frame:
            call, self._running = self._running[1], None
            self._ended(call, result)

    def _call_op_whole(self, op: Any, args: Any, kwargs: Any) -> Any:
        given = dict(zip((formal.name for formal in schema_of(op).arguments), args, strict=False)) | kwargs
        call = self._started(
            lambda: Whole(short_name(op.overloadpacket.__name__), op, given, lambda a: op(**a)), given
        )
        result = None
        try:
            result = op(*args, **kwargs)
        finally:
            self._ended(call, result)
        return result

    def _started(self, make: Any, arguments: dict[str, Any]) -> Whole:
        for _, leaf in leaves(dict(arguments)):
            if type(leaf) is Number:
                leaf.read()
        self.recorder.pauses += 1
        with real_tensors():
            call: Whole = make()
        for tensor in call.tensors.values():
            self.recorder.source_of(tensor)
            self.recorder.ref_of(tensor)
        return call

    def _ended(self, call: Whole, result: Any) -> None:
        recorder = self.recorder
        with real_tensors():
            given, outputs = list(call.tensors.values()), call.outputs(result)
            is_fed = any(map(recorder.is_fed, given))
            if is_fed and not outputs:
                self.unfit.add(call.source)
                recorder.escapes.append(recorder.frames.functions())
            elif not is_fed:
                recorder.note_constant(given)
            else:
                op, args = call.define(result)
                # The results that are inputs too were written to, or are handed through.
                copies = [y.clone() if any(y is x for x in given) else y for y in outputs]
                recorder.record(op, args, {}, Traceable(), copies[0] if len(copies) == 1 else tuple(copies))
                for y, copy in zip(outputs, copies, strict=True):
                    if y is not copy and any(y is given[i] for i in call.changed):
                        recorder.record(torch.ops.aten.copy_.default, (y, copy), {}, Traceable(), y)
        recorder.pauses -= 1


@contextmanager
def _as_written() -> Iterator[None]:
    """Without the fused ops that PyTorch swaps in at run time."""
    was_enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with unoptimised_scripts(), fx_traceback.preserve_node_meta():
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_enabled)
