"""Answer any call of a PyTorch model, by the recorded path whose guards hold or else by recording one."""

import copy
import operator
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from porttui import progress
from porttui.errors import PorttuiError
from porttui.graph.model import Guard, Model
from porttui.importing.dynamic import at_declared_sizes
from porttui.importing.limits import MAX_PATHS
from porttui.importing.paths import recorded_path, traced_path
from porttui.importing.recording.calls import Recording, record
from porttui.prims.seeds import CHECKING_SEED
from porttui.project import Project
from porttui.reference.custom_ops import user_code_error
from porttui.reference.flat import Calling, FlatModule, Outcome, Values
from porttui.reference.namespaces import users_code
from porttui.reference.state import Snapshot, places, random_state_kept
from porttui.reference.structure import PLAIN, Keys, Leaf, as_tensor, dotted, is_number, parts, rebuilt
from porttui.reference.subject import Arguments, Subject
from porttui.reference.tensors import to_numpy
from porttui.running.dynamic import port_of
from porttui.running.hybrid import Hybrid
from porttui.running.on_tensors import run_on_tensors

# Each shape of input holds its own laid-out weights.
SHAPES_KEPT = 4
# An argument that has had this many values becomes an input.
_VALUES_OF_A_NUMBER = 3


@dataclass
class _Slot(Leaf):
    """A leaf that a call fills: from its inputs and outputs, or with what it was given under that name."""

    source: int | str
    like: Callable[[torch.Tensor], Any]


class _Path:
    """A graph, and how its outputs become the original's results, arguments and state."""

    def __init__(self, hybrid: Hybrid, outcome: Outcome, sources: dict[str, int] | None) -> None:
        self.hybrid, self.model = hybrid, hybrid.port.model
        outputs = {name: i for i, name in enumerate(self.model.output_names, len(self.model.inputs))}
        names = outcome.result_names

        def slot(path: Keys, leaf: Any) -> Any:
            name = dotted(path[1:])
            source = (sources or {}).get(name) if path[0] else outputs.get(names.get(path[1:], ""))
            if isinstance(leaf, _Slot):
                return leaf
            if source is not None and not isinstance(leaf, torch.Tensor):
                return _Slot(source, torch.Tensor.item)
            if source is not None:
                return _Slot(source, torch.view_as_complex if leaf.is_complex() else lambda x: x)
            is_given = path[0] and not isinstance(leaf, PLAIN) and outcome.given.get(name) is leaf
            return _Slot(name, lambda x: x) if is_given else leaf

        self._containers = {id(container): keys for keys, container in outcome.containers.items()}
        self._kept = list(outcome.containers.values())  # So that no other object takes one of those ids.
        own = {id(container): container for container in self._kept}
        self._skeleton = rebuilt((outcome.result, {} if sources is None else outcome.after), slot, own)

    def finish(self, values: Values, inputs: list[torch.Tensor], outputs: list[torch.Tensor]) -> Any:
        """The result. It leaves `values` as the original would."""
        found = {keys: part for keys, part, _ in parts(values)}
        given = {dotted(keys): part for keys, part in found.items()}
        flat, named = [*inputs, *outputs], dict(zip(self.model.output_names, outputs, strict=True))
        with torch.no_grad():
            for name, x in zip(self.model.inputs, inputs, strict=True):
                if name in self.model.written:
                    after = named[f"{name}.after"]
                    if x.shape == after.shape:
                        x.copy_(after)
                    else:
                        x.data = after

        def filled(_: Keys, leaf: Any) -> Any:
            if not isinstance(leaf, _Slot):
                return leaf
            return given[leaf.source] if isinstance(leaf.source, str) else leaf.like(flat[leaf.source])

        return rebuilt(self._skeleton, filled, {at: found[keys] for at, keys in self._containers.items()})[0]


class Answer(NamedTuple):
    result: Any
    hybrid: Hybrid
    # By the names of its graph.
    outputs: dict[str, torch.Tensor]


class Paths:
    def __init__(self, example: Hybrid, subject: Subject) -> None:
        self._example, self._build = example, example.mode
        self._project, self._main = example.port.project, example.port.model
        self.calling = Calling(subject, self._main.path.places)
        # By the arguments' shapes, and then by the whole form. The latest in use come last, and first.
        self._paths: dict[object, dict[object, list[_Path]]] = {}
        self._values_met: dict[str, set[Any]] = defaultdict(set)
        # Such as a flag that the caller sets through one of the module's methods.
        changing = {*self.calling.state.places, *self._main.path.ignored}
        found = {n: p for n, p in places(subject).items() if n not in changing and not p.is_shared}
        self._settings = [
            (n, p.owner, p.key) for n, p in found.items() if isinstance(vars(p.owner).get(p.key, p), PLAIN)
        ]
        self._first = [vars(owner)[key] for _, owner, key in self._settings]

    def __deepcopy__(self, memo: dict[int, Any]) -> "Paths":
        twin = copy.copy(self)
        twin.calling, twin._settings = copy.deepcopy(
            (self.calling, self._settings), self.calling.state.shared(memo)
        )
        return twin

    def _altered(self) -> tuple[tuple[str, str], ...]:
        now = [vars(owner).get(key) for _, owner, key in self._settings]
        if all(map(operator.is_, now, self._first)):
            return ()
        found = zip(self._settings, map(repr, now), map(repr, self._first), strict=True)
        return tuple(
            (n, new) for (n, *_), new, old in found if new != old and n not in self.calling.state.places
        )

    def hybrids(self) -> list[Hybrid]:
        return [path.hybrid for group in self._paths.values() for found in group.values() for path in found]

    def answer(self, call: Arguments, seed: Callable[[], int] = lambda: CHECKING_SEED) -> Answer:
        values, failed = self.calling.values(call), None
        for path in list(candidates := self._candidates(values)):
            try:
                inputs, outputs = self._run(path, values, seed)
            except PorttuiError:  # Its ops may not take data for which it was not recorded.
                if not path.model.path.guards:
                    raise
                continue
            if not (guards := path.model.path.guards) or all(held := outputs[-1].tolist()):
                candidates.remove(path)
                break
            failed = failed or guards[held.index(False)]
        else:
            path = self._met(call, failed)
            candidates = self._candidates(values := self.calling.values(call))
            candidates[:] = [other for other in candidates if other.hybrid is not path.hybrid]
            # PyTorch has just taken this path, so a guard can fail only by rounding.
            inputs, outputs = self._run(path, values, seed)
        candidates.insert(0, path)
        result = path.finish(values, inputs, outputs)
        self.calling.state.write(values)
        named = dict(zip(path.model.output_names, outputs, strict=True))
        return Answer(result, path.hybrid, named)

    def _group(self, values: Values) -> dict[object, list[_Path]]:
        arguments = {name: x for name, x in values.items() if name not in self.calling.state.places}
        shapes = tuple(sorted(x.shape for _, x, _ in parts(arguments) if isinstance(x, torch.Tensor)))
        group = self._paths[shapes] = self._paths.pop(shapes, {})
        if len(self._paths) > SHAPES_KEPT + 1:
            del self._paths[next(iter(self._paths))]
        return group

    def _candidates(self, values: Values) -> list[_Path]:
        return self._group(values).setdefault((self.calling.forms_of(values), self._altered()), [])

    def _run(self, path: _Path, values: Values, seed: Callable[[], int]) -> tuple[list[Any], list[Any]]:
        given = {dotted(keys): part for keys, part, _ in parts(values)}
        inputs = [as_tensor(given[name]) for name in path.model.inputs]
        return inputs, run_on_tensors(path.hybrid, inputs, seed)

    def _met(self, call: Arguments, failed: Guard | None) -> _Path:
        self._check_limit(call, failed)
        for name, value in FlatModule(self.calling, call).fixed.items():
            if is_number(value) and self.calling.subject.exported is None:
                self._values_met[name].add(value)
                if len(self._values_met[name]) == _VALUES_OF_A_NUMBER:
                    self.calling.numbers.add(name)
        with random_state_kept(), torch.inference_mode(False), torch.no_grad():
            model, outcome, sources = self._imported(call)
        for note in model.notes:
            if note not in self._main.notes:
                progress.notice(note)
        known = (h for h in (self._example, *self.hybrids()) if h.port.model.fingerprint == model.fingerprint)
        if model is self._main or (hybrid := next(known, None)) is None:
            hybrid = (
                self._example
                if model is self._main
                else Hybrid(port_of(self._example.port, model), self._build)
            )
            if failed:
                progress.notice(f"Recorded another path, as this no longer holds: {failed}.")
        return _Path(hybrid, outcome, sources)

    def _imported(self, call: Arguments) -> tuple[Model, Outcome, dict[str, int] | None]:
        project, main, state = self._project, self._main, self.calling.state
        must_record = main.path.is_recorded or bool(state.places or self.calling.numbers)
        while True:
            program = FlatModule(self.calling, call)
            program.altered, known = self._altered(), len(state.places)
            tensors = [x.detach().to(_device_of(program.net), copy=True) for x in program.examples.values()]
            with users_code(project), self._finding_state():
                met = record(project, program, tensors) if must_record else program.outcome(tensors)
            must_record = True
            if len(state.places) > known:
                continue
            if isinstance(met, Recording):
                return recorded_path(project, main, program, met), met.outcome, met.sources
            if model := self._at_declared_sizes(program) or traced_path(project, main, program):
                return model, met, None

    def _at_declared_sizes(self, program: FlatModule) -> Model | None:
        main = self._main
        if not self._project.dynamic or program.fixed_texts() != main.path.fixed:
            return None
        inputs = {name: to_numpy(x) for name, x in program.examples.items()}
        if {n: x.dtype for n, x in inputs.items()} != {n: x.dtype for n, x in main.inputs.items()}:
            return None
        is_example = all(inputs[name].shape == x.shape for name, x in main.inputs.items())
        return (
            main
            if is_example
            else at_declared_sizes(self._project, main, {n: inputs[n] for n in main.inputs})
        )

    @contextmanager
    def _finding_state(self) -> Iterator[None]:
        """A path may write where no other has. That is undone, and is state from then on."""
        snapshot, state = Snapshot(self.calling.subject), self.calling.state
        try:
            yield
        except PorttuiError:
            raise
        except Exception as error:
            raise _as_both(self._project, error) from error
        changed = {
            name: place
            for name, place in snapshot.changed().items()
            if name not in self._main.path.ignored and not isinstance(place.get(), torch.nn.Parameter)
        }
        snapshot.restore(changed)
        state.add(changed)

    def _check_limit(self, call: Arguments, failed: Guard | None) -> None:
        group = self._group(self.calling.values(call))
        if sum(map(len, group.values())) < MAX_PATHS:
            return
        hint = "Keep that value in a tensor, or name the function round it under `opaque` in port.toml."
        if failed:
            cause = f"{failed.line}: what Python reads here"
        elif len({forms[1] for forms, _ in group}) > MAX_PATHS // 2:  # type: ignore[has-type, misc]
            name, line = next(iter(self._main.path.places.items()), ("its state", ""))
            cause = f"{line or self._project.model}: the form of {name}, or of other state,"
            hint = "Give the state a fixed size, or call reset() more often."
        else:
            cause, hint = f"{self._project.model}: an argument that is no tensor", "Pass it as a tensor."
        raise PorttuiError(f"{cause} has led to the limit of {MAX_PATHS} recorded paths.", hint)


def _as_both(project: Project, error: Exception) -> PorttuiError:
    """The caller may be ready for the original's error, or for ours."""
    ours = user_code_error(f"Running {project.model.name}", error, "Check the inputs.")
    builtin = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
    with suppress(TypeError):
        ours = type(builtin.__name__, (PorttuiError, builtin), {})(ours.message, ours.hint)
    return ours


def _device_of(net: torch.nn.Module) -> torch.device:
    return next((tensor.device for tensor in (*net.parameters(), *net.buffers())), torch.device("cpu"))
