"""Notice edits made outside the screen. Polling works on every file system and with every editor."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from porttui.errors import PorttuiError
from porttui.project import FILE_NAME, Project, load_project
from porttui.project.sources import Stamps, changed, source_files, stamps
from porttui.tui.snapshot import report_path


@dataclass(frozen=True)
class Changes:
    # A job has published a new report.
    report: bool
    # Something that the plan depends on was added, removed or changed.
    project: bool
    # Files that were there before, and have been saved again.
    saved: list[Path]


class Watcher:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._project: Project | None = None
        self._stamps: Stamps = {}
        self.poll({})

    def poll(self, reported: Stamps) -> Changes:
        """`reported` are the sources of the last report, which include the model's weights and modules."""
        settings, report = self._folder / FILE_NAME, report_path(self._folder)
        now = stamps([settings, report])
        if now[str(settings)] != self._stamps.get(str(settings)):
            # If it is broken, keep watching what was there: the report job says what is wrong.
            with contextlib.suppress(PorttuiError):
                self._project = load_project(self._folder)
        now |= stamps(source_files(self._project) if self._project else [])
        before = {name: stamp for name, stamp in reported.items() if name not in now} | self._stamps
        now |= stamps(before.keys() - now.keys())
        paths, self._stamps = changed(before, now), now
        saved = [path for path in paths if before.get(str(path)) and now[str(path)]]
        return Changes(report in paths, any(path != report for path in paths), saved)
