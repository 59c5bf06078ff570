"""Notice edits made outside the screen. Polling a few files works with every file system and editor."""

from dataclasses import dataclass
from pathlib import Path

from porttui.errors import PorttuiError
from porttui.project import FILE_NAME, load_project
from porttui.tui.snapshot import report_path

Stamps = dict[Path, tuple[int, int] | None]


@dataclass(frozen=True)
class Changes:
    # A job has published a new report.
    report: bool
    # Something that the plan depends on was added, removed or changed.
    project: bool
    # Source files of kernels that were there before, and have been saved again.
    saved: list[Path]


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


class Watcher:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files: list[Path] = []
        self._folders: list[Path] = []
        self._stamps: Stamps = {}
        self.poll()

    def _locate(self) -> None:
        try:
            project = load_project(self._folder)
        except PorttuiError:
            return  # Keep watching what was there: the report job says what is wrong.
        samples = [p for s in project.samples for p in (s.values() if isinstance(s, dict) else [s])]
        imports = [
            project.folder / (name if name.endswith(".py") else f"{name}.py") for name in project.imports
        ]
        named = [path for choice in project.ops.values() for path in (choice.kernel, choice.lowering) if path]
        self._files = [project.model, *samples, *imports, *(path for path in named if path.suffix)]
        self._folders = [project.kernel_folder, *(path for path in named if not path.suffix)]

    def poll(self) -> Changes:
        settings, report = self._folder / FILE_NAME, report_path(self._folder)
        stamps = {path: _stamp(path) for path in (settings, report)}
        if stamps[settings] != self._stamps.get(settings):
            self._locate()
        patterns = [f"{depth}[!.]*.{suffix}" for depth in ("", "[!.]*/") for suffix in ("mojo", "py", "toml")]
        sources = [file for folder in self._folders for pattern in patterns for file in folder.glob(pattern)]
        stamps |= {path: _stamp(path) for path in (*self._files, *sources)}
        changed = {
            path for path in stamps.keys() | self._stamps.keys() if stamps.get(path) != self._stamps.get(path)
        }
        saved = [path for path in changed if stamps.get(path) and self._stamps.get(path)]
        self._stamps = stamps
        return Changes(report in changed, bool(changed - {report}), saved)
