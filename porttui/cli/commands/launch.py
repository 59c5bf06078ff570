import click

from porttui.cli.printing import say, show_table
from porttui.cli.running import finish, project_command, run_job
from porttui.profiling.figures import figure, milliseconds
from porttui.records.launch import Calls, Launched, LaunchedPort


@project_command("launch")
@click.argument("args", metavar="[-- ARGS]", nargs=-1)
@click.option(
    "--timeout",
    metavar="SECONDS",
    type=click.IntRange(1, 10**7),
    help="Stop each run after this long, for a script that never ends.",
)
def command(args: tuple[str, ...], timeout: int | None) -> None:
    """Run the project's script with the ports in place of its modules, and time it.

    It runs twice: as it is, and then with the ports. ARGS replace the arguments that init was given.
    """
    finish(run_job("launch", args=args or None, timeout=timeout), Launched, _show)


def _median(calls: Calls) -> str:
    return milliseconds(calls.median_ms) if calls.median_ms else "-"


def _row(port: LaunchedPort) -> list[object]:
    total = port.answered + sum(reason.count for reason in port.unanswered)
    on_max = (
        f"{port.nodes['total'] - port.nodes['fallback']:,} of {port.nodes['total']:,}" if port.nodes else "-"
    )
    times = [
        _median(port.original),
        _median(port.port),
        f"{figure(port.speed_up)}x" if port.speed_up else "-",
    ]
    totals = (
        milliseconds(1000 * calls.seconds) if calls.count else "-" for calls in (port.original, port.port)
    )
    return [port.module, f"{port.answered:,} of {total:,}", on_max, *times, *totals]


def _show(result: Launched) -> None:
    headings = [
        "module",
        "answered",
        "nodes on MAX",
        "PyTorch call",
        "port call",
        "speed-up",
        "PyTorch total",
        "port total",
    ]
    show_table(headings, map(_row, result.ports), right=range(1, len(headings)))
    for port in result.ports:
        for words in port.remarks():
            say(words, "yellow")
    say(result.summary, "bold" if result.ok else "bold red")
    say("A call's time is the median. `porttui run` checks a port's results.")
