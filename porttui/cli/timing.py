"""What `bench`, `profile` and `history` share: options, and how a result is printed."""

from typing import Any

import click

from porttui.cli.printing import say, show_table
from porttui.cli.running import Result
from porttui.profiling import tables
from porttui.profiling.figures import FEWEST_ROUNDS


def rounds_option(default: int) -> Any:
    text = "How many turns each side gets. More give a narrower interval."
    return click.option("--rounds", type=click.IntRange(min=FEWEST_ROUNDS), default=default, help=text)


def show_times(result: Result) -> None:
    table = tables.sides(result)
    show_table(table.headings, table.rows, table.right)
    for remark in tables.remarks(result):
        say(remark)
    say(result["summary"], "bold" if result["match"] else "bold red")
