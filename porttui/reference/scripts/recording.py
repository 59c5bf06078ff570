"""Record a module's first calls. They are not stored: each process runs the script as far as the last."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from porttui import progress
from porttui.errors import PorttuiError
from porttui.files import read_sealed, write_sealed
from porttui.project import Project
from porttui.project.settings import Script
from porttui.project.sources import stamp
from porttui.reference.namespaces import users_code
from porttui.reference.scripts.intercepting import Call, Interceptor
from porttui.reference.scripts.running import Stop, run_script, silenced
from porttui.reference.scripts.snapshots import Traits, content, copied, traits
from porttui.reference.stand_ins import swapping_in
from porttui.reference.subject import Arguments
from porttui.reference.watching import watching_for_missing
from porttui.text import did_you_mean, plural

_TRAITS_FILE = "module.json"


@dataclass
class Recording:
    # As it was before its first call.
    net: torch.nn.Module
    method: str
    traits: Traits
    calls: list[Arguments] = field(default_factory=list)

    @classmethod
    def before(cls, call: Call) -> "Recording":
        return cls(copied(call.module), call.site.method, traits(call.module, content))

    def add(self, call: Call) -> None:
        self.calls.append(copied((call.args, call.kwargs)))


# Made in this process.
_recordings: dict[tuple[Path, str, Script | None], Recording] = {}


def _key(project: Project) -> tuple[Path, str, Script | None]:
    return project.model, stamp(project.model), project.script


def keep(project: Project, recording: Recording) -> None:
    _recordings[_key(project)] = recording
    layers = (x for x in recording.net.modules() if x.training and vars(x).get("p") != 0)
    active = (layer for layer in layers if re.search("Dropout|BatchNorm", type(layer).__name__))
    if (found := next(active, None)) is not None:
        state = f"calls {project.name} in training mode, with a {type(found).__name__}"
        progress.notice(f"{project.model.name} {state}, and it is ported so. Does it lack an eval()?")
    write_sealed(project.results / _TRAITS_FILE, recording.traits)


def subject_of(project: Project) -> tuple[torch.nn.Module, str, list[Arguments]]:
    """New copies of the module and of its calls, and the name of the method called."""
    recording = _recorded(project)
    return copied(recording.net), recording.method, copied(recording.calls)


def ported_traits(project: Project) -> Traits:
    """Those of the module that the port was made from."""
    return read_sealed(project.results / _TRAITS_FILE) or _recorded(project).traits


@contextmanager
def recorded_by(interceptor: Interceptor, project: Project) -> Iterator[None]:
    """Where the script runs for an import, which depends on all that it reads."""
    with users_code(project), watching_for_missing(project), swapping_in(project), interceptor.installed():
        yield


def _recorded(project: Project) -> Recording:
    if _key(project) not in _recordings:
        assert project.script is not None
        keep(project, _record(project, project.script))
    return _recordings[_key(project)]


def _record(project: Project, script: Script) -> Recording:
    recording: Recording | None = None
    names: dict[str, None] = {}

    def handle(call: Call) -> Any:
        nonlocal recording
        names[call.site.name] = None
        if call.site.name == script.module:
            interceptor.only = {id(call.module)}
            with interceptor.paused():
                recording = recording or Recording.before(call)
                if len(recording.calls) < script.calls:  # A bare `except` may have let the script go on.
                    recording.add(call)
            if len(recording.calls) == script.calls:
                raise Stop
        return call.proceed()

    progress.step(f"running {project.model.name} as far as its calls of {script.module}")
    interceptor = Interceptor(handle)
    with recorded_by(interceptor, project), silenced():
        run_script(project.model, script.args, script.folder)
    if recording is None:
        hint = f"{did_you_mean(script.module, names)}`porttui init SCRIPT.py --list` names its modules."
        raise PorttuiError(f"{project.model} never called {script.module}, which {project.file} names.", hint)
    if len(recording.calls) < script.calls:
        made = plural(len(recording.calls), "call")
        progress.notice(
            f"{project.model.name} made {made} of {script.module}; port.toml says {script.calls}."
        )
    return recording
