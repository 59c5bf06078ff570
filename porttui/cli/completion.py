"""What the shell offers for an argument: paths, or the ops of the project's last report."""

import re

import click
from click.shell_completion import CompletionItem

from porttui.files import read_sealed
from porttui.project.reading import from_home
from porttui.project.snapshot import REPORT_FILE

_FILE_WORDS = re.compile(r"FILE|MODEL|MODULE|TRACE|F\.\w+")


def add_completion(command: click.Command) -> click.Command:
    """By what the help calls each value, so a new command needs nothing of its own."""
    for parameter in command.params:
        is_argument = isinstance(parameter, click.Argument)
        shown = parameter.metavar or (str(parameter.name).upper() if is_argument else "")
        if shown == "OP":
            parameter.type = _Op()
        elif _FILE_WORDS.search(shown) or "DIR" in shown:
            parameter.type = _AnyPath("file" if _FILE_WORDS.search(shown) else "dir")
    return command


class _AnyPath(click.types.StringParamType):
    """Unlike `click.Path` it checks nothing: the job says what is wrong, and what to do."""

    def __init__(self, kind: str) -> None:
        self._kind = kind

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        return [CompletionItem(incomplete, type=self._kind)]


class _Op(click.types.StringParamType):
    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        folder = from_home(ctx.find_root().params.get("folder") or ".")
        ops = read_sealed(folder / ".porttui" / REPORT_FILE).get("ops", [])
        # Without its namespace, as bash splits words at a colon; and only what needs no quoting.
        names = sorted({op["op"].rpartition("::")[2] for op in ops})
        plain = (name for name in names if re.fullmatch(r"\w+", name))
        return [CompletionItem(name) for name in plain if name.lower().startswith(incomplete.lower())]
