"""Find and try the toolchain. Needs no project."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from porttui import progress
from porttui.errors import PorttuiError
from porttui.profiling import checkup
from porttui.profiling.history import machine
from porttui.project import Project, load_project
from porttui.project.settings import FILE_NAME
from porttui.records.tools import Checkup, ToolCheck
from porttui.toolchain import versions


def _project(folder: Path) -> Project | None:
    try:
        return load_project(folder) if (folder / FILE_NAME).exists() else None
    except PorttuiError as error:
        progress.notice(f"The project's settings are left out: {error}")
        return None


def _checked(name: str, required: bool, attempt: Callable[[], str]) -> ToolCheck:
    progress.step(f"trying {name}")
    try:
        return ToolCheck(name, required, True, attempt(), "")
    except PorttuiError as error:
        return ToolCheck(name, required, False, error.message, error.hint)


def run(folder: Path) -> Checkup:
    project = _project(folder)
    with tempfile.TemporaryDirectory(prefix="porttui-") as name:
        scratch = Path(name)
        checks = [
            _checked("MAX", True, checkup.try_max),
            _checked("PyTorch", True, checkup.try_torch),
            _checked("C compiler", True, lambda: checkup.try_c_compiler(scratch)),
            _checked("Mojo", True, lambda: checkup.try_mojo(scratch)),
            _checked("nsys", False, lambda: checkup.try_nsys(scratch, project)),
            _checked("ncu", False, checkup.try_ncu),
            _checked("GPU", bool(project and project.device != "cpu"), lambda: checkup.try_gpu(project)),
        ]
    return Checkup(all(check.ok for check in checks if check.required), checks, versions(), machine())
