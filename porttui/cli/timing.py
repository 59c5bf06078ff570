"""What `bench`, `profile` and `history` share: options, and how a result is printed."""

from collections.abc import Callable

import click

from porttui.cli.printing import say, show_table
from porttui.cli.running import Result, new_path
from porttui.profiling import tables
from porttui.profiling.figures import FEWEST_ROUNDS
from porttui.profiling.nsight import PRIVATE

Command = Callable[..., None]
_MOST_ROWS = 25


def rounds_option(default: int) -> Callable[[Command], Command]:
    text = "How many turns each side gets. More give a narrower interval."
    return click.option("--rounds", type=click.IntRange(min=FEWEST_ROUNDS), default=default, help=text)


def save_options(command: Command) -> Command:
    command = click.option("--force", is_flag=True, help="Let --save replace a file.")(command)
    return click.option(
        "--save",
        metavar="FILE",
        multiple=True,
        callback=lambda context, option, paths: [new_path(path) for path in paths],
        help="Write a report: .csv, .json, .md, .html or .perfetto.json. May be repeated.",
    )(command)


def view_options(command: Command) -> Command:
    command = click.option("--all", "everything", is_flag=True, help="Print every row.")(command)
    choices = click.Choice(list(tables.VIEWS))
    return click.option("--by", type=choices, help="A row for each op type (default), op or module.")(command)


def show_times(result: Result, by: str | None = None, everything: bool = False) -> None:
    view = by or ("op" if result.get("selected") else "type")
    for table in reversed(tables.all_of(result, [view], None if everything else _MOST_ROWS)):
        show_table(table.headings, table.rows, table.right)
        say("")
    for remark in tables.remarks(result):
        say(remark)
    say(result["summary"], "bold" if result["ok"] else "bold red")
    if result.get("trace"):
        say(f"NVIDIA's viewer opens {result['trace']}. {PRIVATE}")
    for path in result["saved"]:
        say(f"Saved {path}")
