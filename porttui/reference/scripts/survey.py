"""Run a script once: time its modules, and record the first calls of those that may be chosen."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from porttui import progress
from porttui.errors import PorttuiError
from porttui.project import Project
from porttui.project.settings import CALLS
from porttui.records.project import CalledModule
from porttui.reference.scripts.intercepting import Call, Interceptor, Site, clock, has_tensor
from porttui.reference.scripts.recording import Recording, recorded_by
from porttui.reference.scripts.running import outside_the_limit, run_script
from porttui.text import did_you_mean

# Each holds a copy of a module. One that is chosen and has none is recorded by running the script again.
_MOST_RECORDINGS = 8
_MOST_LISTED, _MOST_LISTED_INNER, _LEAST_INNER_SHARE = 8, 6, 0.1
_MOST_TIMED = 100_000


@dataclass
class Timed:
    site: Site
    # The outermost of the other modules that its first call came through; None if the script made it.
    within: Site | None
    calls: int = 0
    seconds: float = 0.0
    # It takes and returns tensors.
    is_portable: bool = False
    # A method such as `generate`, which calls the module itself.
    is_driver: bool = False
    recording: Recording | None = None


def _matches(site: Site, wanted: str) -> bool:
    """By class or by the end of a path, with or without the method."""
    names = (site.class_name, *site.paths)
    return any(f".{n}{end}".endswith(f".{wanted}") for n in names for end in ("", f".{site.method}"))


class Survey:
    def __init__(self, project: Project, wanted: Sequence[str] | None, seconds: float) -> None:
        """Records the `wanted` modules: if there are none, the outermost ones; if None, nothing."""
        assert project.script is not None
        self._file, self._wanted = project.model, wanted
        self._timed: dict[Site, Timed] = {}
        self._room = _MOST_RECORDINGS
        # Seconds inside modules, and seconds of our own work inside them.
        self._total = self._copying = 0.0
        self._interceptor = Interceptor(self._handle)
        progress.step(f"running {self._file.name}, for at most {seconds:g} s")
        with recorded_by(self._interceptor, project):
            stopped = run_script(project.model, project.script.args, project.script.folder, seconds)
        self._ranked = sorted(
            (t for t in self._timed.values() if t.is_portable), key=lambda t: (t.is_driver, -t.seconds)
        )
        self._judge(stopped)

    def _judge(self, stopped: str | None) -> None:
        if self._ranked and stopped:
            progress.notice(f"{self._file.name} {stopped}. The shares are of that part; --timeout sets it.")
        elif stopped:
            message = f"{self._file} {stopped}, before any call of a module had finished."
            raise PorttuiError(message, "If it needs longer, give --timeout SECONDS.")
        elif not self._ranked:
            what = "that takes and returns tensors " * bool(self._timed)
            raise PorttuiError(
                f"{self._file} ended without calling a torch.nn.Module {what}in its own process.",
                f"Its own arguments go after `--`. If it only defines the model, write "
                f"{self._file.name}:FUNCTION, where the function returns (module, example_inputs).",
            )

    def _handle(self, call: Call) -> Any:
        if (timed := self._timed.get(call.site)) is None:
            if len(self._timed) >= _MOST_TIMED:
                return call.proceed()
            timed = self._timed[call.site] = self._first(call)
        if timed.recording and len(timed.recording.calls) < CALLS:
            with self._untimed():
                timed.recording.add(call)
        started = clock() - self._copying
        try:
            result = call.proceed()
        finally:
            seconds = clock() - self._copying - started
            self._total += 0 if call.outer else seconds
            timed.seconds += seconds
        if not timed.calls:
            with self._untimed():
                timed.is_portable = has_tensor((call.args, call.kwargs)) and has_tensor(result)
        timed.calls += 1
        return result

    def _first(self, call: Call) -> Timed:
        own = [outer.site for outer in call.outer if outer.module is call.module]
        outermost = [outer.site for outer in call.outer if outer.module is call.outer[0].module]
        within = outermost[-1] if len(own) < len(call.outer) else None
        timed = Timed(call.site, within)
        for site in own:
            self._timed[site].is_driver = True
        is_wanted = any(_matches(call.site, name) for name in self._wanted or ())
        if self._wanted is not None and self._room and (is_wanted if self._wanted else not within):
            self._room -= 1
            with self._untimed():
                timed.recording = Recording.before(call)
        return timed

    @contextmanager
    def _untimed(self) -> Iterator[None]:
        started = clock()
        with self._interceptor.paused(), outside_the_limit():
            yield
        self._copying += clock() - started

    def chosen(self) -> list[Timed]:
        """For each wanted name, the costliest module of that name. With none, the costliest of all."""
        ranked, chosen = self._ranked, {}
        for name in self._wanted or ():
            found = [timed for timed in ranked if timed.site.name == name]
            found = found or [timed for timed in ranked if _matches(timed.site, name)]
            if not found:
                names = [timed.site.name for timed in self._listed()]
                known = [word for timed in ranked for word in (timed.site.name, timed.site.class_name)]
                message = f"{self._file} called no module {name!r} that takes and returns tensors."
                raise PorttuiError(message, f"{did_you_mean(name, known)}It called {', '.join(names)}.")
            if len(found) > 1:
                progress.notice(f"Of {len(found)} that fit {name!r}, {found[0].site.name} is the costliest.")
            chosen[found[0].site] = found[0]
        return list(chosen.values()) or ranked[:1]

    def _listed(self) -> list[Timed]:
        outer = [timed for timed in self._ranked if not timed.within][:_MOST_LISTED]
        inner = [t for t in self._ranked if t.within and t.seconds >= _LEAST_INNER_SHARE * self._total]
        return outer + inner[:_MOST_LISTED_INNER]

    def modules(self, chosen: Sequence[Timed] = ()) -> list[CalledModule]:
        """The outermost ones, each followed by the costliest of those that it calls."""
        listed = {timed.site: timed for timed in (*self._listed(), *chosen)}
        order = {site: index for index, site in enumerate(listed)}
        return [
            CalledModule(
                site.name, site.class_name, t.calls, t.seconds, t.seconds / self._total, not t.within
            )
            for site, t in sorted(
                listed.items(), key=lambda row: order.get(row[1].within or row[0], len(order))
            )
        ]
