"""One of `launch`'s two runs of a script: with the originals, or with the ports in their place."""

import os
import sys
import threading
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from porttui import api, progress
from porttui.compat.pytorch import forward_hooks
from porttui.errors import PorttuiError
from porttui.profiling.rounds import machine_seconds, usable_cores
from porttui.project import Project, load_project
from porttui.records.launch import ModuleRun, ScriptRun, Unanswered
from porttui.reference.scripts.intercepting import Call, Interceptor, clock
from porttui.reference.scripts.recording import ported_traits
from porttui.reference.scripts.running import outside_the_limit, run_script
from porttui.reference.scripts.snapshots import Traits, content, differences, identity, traits
from porttui.reference.stand_ins import swapping_in

# How many calls came before the script changed the module, and what it changed.
Change = tuple[int, str]


class _Original:
    """Times a module's calls, and notes when the script changes the module between two of them.

    A new setting is no change, as the port records another path for it.
    """

    def __init__(self, project: Project) -> None:
        self.project = project
        self.seconds: list[float] = []
        # Spent here on other things than the calls.
        self.overhead = 0.0
        self._left: Traits = {}
        self._changed: dict[str, int] = {}
        # What the calls themselves write. A port reads that anew on each call, so the script may reset it.
        self._state: set[str] = set()

    def answer(self, call: Call, interceptor: Interceptor) -> Any:
        entered, found = clock(), traits(call.module, identity, settings=False)
        for name in differences(self._left or found, found):
            self._changed.setdefault(name, len(self.seconds))
        started = clock()
        result = call.proceed()
        self.seconds.append(clock() - started)
        self._left = traits(call.module, identity, settings=False)
        self._state.update(differences(found, self._left))
        self.overhead += clock() - entered - self.seconds[-1]
        return result

    def result(self) -> ModuleRun:
        changes = [(index, name) for name, index in self._changed.items() if name not in self._state]
        return ModuleRun(self.project.name, [*self.seconds], 0, [], {}, min(changes, default=None))


class _Ported:
    """Answers a module's calls with its port, for as long as it is the module that was ported."""

    def __init__(self, project: Project, change: Change | None) -> None:
        self.project, self._change, self._traits = project, change, ported_traits(project)
        self.seconds: list[float | None] = []
        self._answered = 0
        # A port announces each step of recording or compiling, and is otherwise silent.
        self._steps = 0
        progress.listen(self._heard)
        self.overhead = 0.0
        self._port: api.PortedModule | None = None
        self._unanswered: Counter[tuple[str, str]] = Counter()
        # Why no further call can be answered.
        self._ended: tuple[str, str] | None = None
        self._lock = threading.Lock()

    def _heard(self, event: progress.Event) -> None:
        self._steps += event["event"] == "step"

    def answer(self, call: Call, interceptor: Interceptor) -> Any:
        with self._lock, interceptor.paused():
            if self._port is None and self._ended is None:
                self._load(call)
            if self._change and len(self.seconds) == self._change[0]:
                self._ended = self._ended or (
                    "changed",
                    f"the script changes its `{self._change[1]}` between calls",
                )
            reason = self._ended
            if self._port is not None and reason is None:
                try:
                    return self._timed(self._port, call)
                except PorttuiError as error:
                    reason = "refused", error.message.removesuffix(".")
            assert reason is not None
            self._unanswered[reason] += 1
            self.seconds.append(None)
        return call.proceed()

    def _timed(self, port: api.PortedModule, call: Call) -> Any:
        steps, started = self._steps, clock()
        result = port(*call.args, **call.kwargs)
        seconds, had_to_prepare = clock() - started, self._steps != steps
        self._answered += 1
        self.seconds.append(None if had_to_prepare else seconds)
        if had_to_prepare:
            self.overhead += seconds
            self._announce()
        return result

    def _announce(self) -> None:
        progress.step(f"running {self.project.model.name}, with the port of {self.project.name}")

    def _load(self, call: Call) -> None:
        started = clock()
        if names := differences(self._traits, traits(call.module, content)):
            self._ended = "differs", f"its `{names[0]}` is not as it was when it was ported"
        else:
            with outside_the_limit():
                self._port = api.load(self.project.folder, original=call.module)
            if any(map(forward_hooks, call.module.modules())):
                progress.notice(
                    f"{call.site.name} has forward hooks. A port keeps their results, but does not call them."
                )
            self._announce()
        self.overhead += clock() - started

    def result(self) -> ModuleRun:
        reasons = [Unanswered(count, *reason) for reason, count in self._unanswered.most_common()]
        nodes = self._port.nodes if self._port is not None else {}
        return ModuleRun(self.project.name, self.seconds, self._answered, reasons, nodes, self._change)


def run(
    folder: Path,
    parts: Sequence[str],
    args: Sequence[str],
    timeout: float | None,
    changes: Sequence[Change | None] | None = None,
) -> ScriptRun:
    """With the ports, if given the `changes` that the run without them saw."""
    projects = [load_project(Path(part)) for part in parts]
    sides = list(map(_Original, projects)) if changes is None else list(map(_Ported, projects, changes))
    by_name = {side.project.name: side for side in sides}
    found: dict[str, int] = {}

    def handle(call: Call) -> Any:
        if (side := by_name.get(call.site.name)) is None:
            return call.proceed()
        found[call.site.name] = id(call.module)
        if len(found) == len(by_name):
            interceptor.only = set(found.values())
        return side.answer(call, interceptor)

    first, interceptor = projects[0], Interceptor(handle)
    assert first.script is not None
    until = f"for at most {timeout:g} s" if timeout else "to its end"
    progress.step(
        f"running {first.model.name} {until}, {'as it is' if changes is None else 'with the ports'}"
    )
    sys.dont_write_bytecode = True
    started, others = clock(), _others_seconds()
    with swapping_in(first), interceptor.installed():
        stopped = run_script(first.model, args, first.script.folder, timeout)
    seconds, overhead = clock() - started, sum(side.overhead for side in sides)
    busy = (_others_seconds() - others) / seconds / usable_cores()
    if stopped:
        progress.notice(f"{first.model.name} {stopped}.")
    loading = 0.0 if changes is None else overhead
    return ScriptRun(
        seconds - overhead + loading, loading, [side.result() for side in sides], bool(stopped), busy
    )


def _others_seconds() -> float:
    return machine_seconds() - sum(os.times()[:4])
