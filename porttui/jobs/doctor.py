"""Find and try the toolchain. Needs no project."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from porttui import progress
from porttui.errors import PorttuiError
from porttui.profiling import checkup
from porttui.profiling.history import machine
from porttui.project import Project, load_project
from porttui.project.settings import FILE_NAME
from porttui.toolchain import versions


def _project(folder: Path) -> Project | None:
    try:
        return load_project(folder) if (folder / FILE_NAME).exists() else None
    except PorttuiError as error:
        progress.notice(f"The project's settings are left out: {error}")
        return None


def _checked(name: str, required: bool, attempt: Callable[[], str]) -> dict[str, Any]:
    progress.step(f"trying {name}")
    try:
        return {"name": name, "required": required, "ok": True, "detail": attempt(), "hint": ""}
    except PorttuiError as error:
        return {"name": name, "required": required, "ok": False, "detail": error.message, "hint": error.hint}


def run(folder: Path) -> dict[str, Any]:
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
    ok = all(check["ok"] for check in checks if check["required"])
    return {"ok": ok, "checks": checks, "versions": versions(), "machine": machine()}
