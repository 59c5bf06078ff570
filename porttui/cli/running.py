"""What every command shares: -C, --json, and running its job."""

import json
import signal
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from porttui.errors import CHECK_FAILED
from porttui.project.reading import from_home
from porttui.project.trust import trust
from porttui.records import Json, R, read

if TYPE_CHECKING:
    from porttui.worker.client import Job

_RUN_NO_PROJECT_CODE = ("doctor", "clean", "history", "trace")


def _remember(ctx: click.Context, option: click.Parameter, value: object) -> None:
    if value:
        ctx.find_root().params[str(option.name)] = value


def project_command(name: str) -> Callable[[Callable[..., None]], click.Command]:
    """Like `click.command`, and accepts -C and --json after the command as well as before it."""

    def decorate(function: Callable[..., None]) -> click.Command:
        command = click.command(name)(function)
        shared: dict[str, Any] = {"expose_value": False, "callback": _remember}
        command.params += [
            click.Option(["-C", "folder"], metavar="DIR", help="Act on the project in DIR.", **shared),
            click.Option(["--json", "as_json"], is_flag=True, help="Print one JSON object.", **shared),
        ]
        return command

    return decorate


def project_folder() -> Path:
    return from_home(click.get_current_context().find_root().params["folder"]).resolve()


def wants_json() -> bool:
    return bool(click.get_current_context().find_root().params["as_json"])


def user_path(path: str | None) -> str | None:
    """A path from the command line: relative to the current folder, or to the project's if only there."""
    if path is None:
        return None
    here, there = from_home(path).absolute(), project_folder() / path
    return str(there if there.exists() and not here.exists() else here)


def new_path(path: str | None) -> str | None:
    """A path from the command line to write to: relative to the current folder."""
    return None if path is None else str(from_home(path).absolute())


def run_job(name: str, /, **arguments: object) -> Json:
    from porttui.worker.client import Job

    return follow(Job(name, project_folder(), arguments))


def follow(job: "Job") -> Json:
    """Run the job, and print its progress."""
    from porttui.cli.printing import progress_printer

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with progress_printer() as listener:
        result = job.run(listener)
    if job.name not in _RUN_NO_PROJECT_CODE:  # Naming a command is consent to run the project's code.
        trust(project_folder())
    return result


def finish(result: Json, kind: type[R], show: Callable[[R], None], exit_code: int = CHECK_FAILED) -> None:
    """Print the result, which is a record of that kind, and exit with `exit_code` unless it is ok."""
    if wants_json():
        click.echo(json.dumps(result))
    else:
        show(read(kind, result))
    if not result["ok"]:
        click.get_current_context().exit(exit_code)
