"""Run a script as it is, and again with the ports in place. Each run has a process of its own."""

import statistics
from collections.abc import Sequence
from pathlib import Path

from porttui import progress
from porttui.errors import PorttuiError
from porttui.profiling.figures import figure
from porttui.project import FILE_NAME, Project, load_project
from porttui.project.pipelines import parts_in
from porttui.project.reading import from_home
from porttui.records import Json, read
from porttui.records.launch import Calls, Launched, LaunchedPort, ModuleRun, ScriptRun
from porttui.text import plural
from porttui.worker.client import Job

# The share of the cores that other work may take.
_BUSY = 0.25


def run(
    folder: Path, args: Sequence[str] | None = None, timeout: float | None = None, parts: Sequence[str] = ()
) -> Launched:
    """With the project in `folder`, or those in its subfolders, or those in the folders `parts`."""
    projects = _projects(from_home(folder).resolve(), parts)
    first = projects[0]
    assert first.script is not None
    words = list(first.script.args if args is None else args)
    for project in projects:  # An import runs the script, so it cannot wait until the script is running.
        _child("report", project.folder, {})
    request = {"parts": [str(project.folder) for project in projects], "args": words, "timeout": timeout}
    # The ports come last, so that the files that the script leaves are theirs.
    before = read(ScriptRun, _child("script_run", folder, request, is_quiet=True))
    changes = [module.change for module in before.modules]
    after = read(ScriptRun, _child("script_run", folder, {**request, "changes": changes}))
    ports = list(map(_compared, projects, before.modules, after.modules))
    answered = sum(port.answered for port in ports)
    left = sum(reason.count for port in ports for reason in port.unanswered)
    who, total = "The ports" if ports[1:] else "The port", plural(answered + left, "call")
    summary = f"{who} answered {answered:,} of {total}."
    if not before.was_stopped and not after.was_stopped:
        ours, theirs = figure(after.seconds - after.loading_seconds), figure(before.seconds)
        summary += f" The script took {ours} s, against {theirs} s as it is;"
        summary += f" loading and compiling added {figure(after.loading_seconds)} s."
    if is_busy := max(before.busy, after.busy) > _BUSY:
        progress.notice("The machine was busy with other work, so the times say little. Launch it again.")
    return Launched(
        ok=all(port.answered for port in ports),
        script=str(first.model),
        args=words,
        calls=answered,
        unanswered=left,
        ports=ports,
        seconds=after.seconds,
        loading_seconds=after.loading_seconds,
        original_seconds=before.seconds,
        is_busy=is_busy,
        summary=summary,
    )


def _projects(folder: Path, parts: Sequence[str]) -> list[Project]:
    folders = list(map(Path, parts))
    if not folders and not (folder / FILE_NAME).exists():
        folders = [project.folder for project in parts_in(folder)]
    projects = [load_project(place) for place in folders or [folder]]
    if not projects[0].script:
        hint = (
            "Start a project from one with `porttui init SCRIPT.py`, or call porttui.load() in your own code."
        )
        raise PorttuiError(f"{projects[0].file} names no script to launch.", hint)
    for index, project in enumerate(projects):
        for other in projects[:index]:
            if other.model != project.model or other.name == project.name:
                clash = "the same module" if other.model == project.model else "different scripts"
                hint = "Move one of them away, or launch one alone with -C DIR."
                raise PorttuiError(f"{other.file} and {project.file} name {clash}.", hint)
    return projects


def _child(job: str, folder: Path, arguments: Json, is_quiet: bool = False) -> Json:
    def relay(event: progress.Event) -> None:
        if is_quiet and event["event"] == "output":
            held.append(event)
        else:
            progress.emit(event.pop("event"), **event)

    held: list[progress.Event] = []
    try:
        return Job(job, folder, arguments).run(relay)
    except PorttuiError:
        for event in held:  # A script says why it failed.
            progress.emit(event.pop("event"), **event)
        raise


def _compared(project: Project, before: ModuleRun, after: ModuleRun) -> LaunchedPort:
    """Call by call, as they may differ in size."""
    ours = [seconds for seconds in after.seconds if seconds is not None]
    pairs = zip(before.seconds, after.seconds, strict=False)
    port, original = _calls(ours), _calls([theirs for theirs, own in pairs if theirs and own is not None])
    is_paired = port.count == original.count
    speed_up = (
        original.median_ms / port.median_ms if is_paired and port.median_ms and original.median_ms else None
    )
    return LaunchedPort(
        after.module,
        str(project.file),
        after.nodes,
        after.answered,
        port,
        original,
        speed_up,
        after.unanswered,
    )


def _calls(seconds: list[float]) -> Calls:
    return Calls(len(seconds), sum(seconds), 1000 * statistics.median(seconds) if seconds else None)
