import asyncio
import gc
import os
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from porttui.cli.running import project_command, project_folder, wants_json
from porttui.errors import CANCELLED, PorttuiError
from porttui.project import FILE_NAME, load_project
from porttui.project.pipelines import parts_in
from porttui.project.reading import from_home, split_factory

if TYPE_CHECKING:
    from textual.pilot import Pilot


@project_command("open")
@click.argument("target", metavar="[DIR | MODEL]", required=False)
def command(target: str | None) -> None:
    """Open the screen on a project, or offer to start one. `porttui` alone does the same."""
    folder, model = _destination(project_folder(), target)
    if wants_json() or not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise PorttuiError(
            "The screen needs a terminal.", "Name a command, such as `porttui report`; see --help."
        )
    os.environ.setdefault("TEXTUAL_FPS", "240")  # A key's answer waits for the next frame.
    gc.disable()  # Until the first paint: nothing made before it is garbage.
    from porttui.tui.app import PortApp

    app = PortApp(folder, model)
    # A thread that reads a large report must hand the interpreter back as soon as a key needs it.
    sys.setswitchinterval(0.0005)
    app.run(auto_pilot=_settle)
    click.get_current_context().exit(app.return_code or 0)


async def _settle(pilot: "Pilot[Any]") -> None:
    """Settings of the whole process, once the screen is up."""
    from porttui.tui import pacing

    pacing.defer_full_collections()
    pilot.app.set_interval(1, pacing.collect_if_quiet)
    gc.freeze()
    gc.enable()
    # Give the terminal back in order.
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, pilot.app.exit, None, CANCELLED)


def _destination(folder: Path, target: str | None) -> tuple[Path, str | None]:
    """The project's folder, and the model to start a project on if there is none."""
    path = from_home(split_factory(target)[0]).resolve() if target else folder
    if not path.exists():
        raise PorttuiError(f"{path} does not exist.", "Name a project's folder or a model file.")
    if path.is_dir() or path.name == FILE_NAME:
        return path if path.is_dir() else path.parent, None
    if not (folder / FILE_NAME).exists():
        return folder, None if any(part.model.resolve() == path for part in parts_in(folder)) else target
    if load_project(folder).model.resolve() != path:
        hint = f"Start another in an empty folder: porttui -C DIR {target}"
        raise PorttuiError(f"{folder} already holds a project for a different model.", hint)
    return folder, None
