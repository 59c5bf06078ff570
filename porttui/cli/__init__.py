"""The command line. Each module of `commands` defines one click command, named `command`."""

import contextlib
import importlib
import io
import itertools
import json
import pkgutil
import sys
from pathlib import Path

import click
from click.shell_completion import CompletionItem

from porttui import __version__
from porttui.cli import commands
from porttui.cli.completion import add_completion
from porttui.errors import BAD_INPUT, CANCELLED, PorttuiError, from_os_error

_EPILOG = """Exit codes: 0 done, 1 a check failed, 2 bad input, 3 a tool is missing, 130 cancelled.

\b
Shell completion, here for bash; zsh and fish work alike:
  eval "$(_PORTTUI_COMPLETE=bash_source porttui)"
"""


class _Commands(click.Group):
    """Loads commands on demand. A first argument that is no command is something to open on the screen."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in pkgutil.iter_modules(commands.__path__)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"{commands.__name__}.{cmd_name}").command
        return add_completion(command)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Each one's first sentence is wrapped, where click would cut it short."""
        found = {name: self.get_command(ctx, name) for name in self.list_commands(ctx)}
        with formatter.section("Commands"):
            formatter.write_dl([(name, c.get_short_help_str(limit=200)) for name, c in found.items() if c])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        return super().shell_complete(ctx, incomplete) or [CompletionItem(incomplete, type="file")]

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        from porttui.text import did_you_mean

        names = self.list_commands(ctx)
        if args[0] not in names and not ctx.resilient_parsing:
            if args[0].isalpha() and not Path(args[0]).exists():
                ctx.fail(f"{args[0]!r} is neither a command nor a path. {did_you_mean(args[0], names)}")
            args = ["open", *args]
        return super().resolve_command(ctx, args)


@add_completion
@click.group(
    cls=_Commands,
    invoke_without_command=True,
    subcommand_metavar="[DIR | MODEL | COMMAND [ARGS]...]",
    epilog=_EPILOG,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.option("-C", "folder", metavar="DIR", default=".", help="Act on the project in DIR.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object.")
@click.version_option(__version__, prog_name="porttui")
@click.pass_context
def cli(ctx: click.Context, folder: str, as_json: bool) -> None:
    """Port a PyTorch or ONNX model to MAX, one op at a time. With no command, opens the screen."""
    if ctx.invoked_subcommand is None:
        ctx.invoke(importlib.import_module(f"{commands.__name__}.open").command)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A model's names need not suit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        sys.exit(cli(prog_name="porttui", standalone_mode=False))
    except click.ClickException as usage:
        usage.show()
        error = PorttuiError(usage.format_message(), "See `porttui --help`.", BAD_INPUT)
    except (click.Abort, KeyboardInterrupt):
        error = PorttuiError("Cancelled.", exit_code=CANCELLED)
        click.echo(error.message, err=True)
    except (PorttuiError, OSError) as failure:
        from porttui.cli.printing import show_error

        error = from_os_error(failure) if isinstance(failure, OSError) else failure
        show_error(error)
    if "--json" in itertools.takewhile("--".__ne__, sys.argv):  # The rest are a script's.
        with contextlib.suppress(BrokenPipeError):  # The reader has gone.
            click.echo(json.dumps({"ok": False, "error": error.as_json()}))
    sys.exit(error.exit_code)
