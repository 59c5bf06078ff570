from functools import partial

import click

from porttui.cli.printing import say, show_table
from porttui.cli.running import finish, project_command, run_job
from porttui.cli.timing import finish_times, save_options, view_options
from porttui.profiling.figures import milliseconds
from porttui.records.timing import Changes, History

_MOST_CHANGES = 15


@project_command("history")
@click.argument("runs", nargs=-1, type=click.IntRange(1, 10**9))
@view_options
@save_options
def command(runs: tuple[int, ...], by: str | None, everything: bool, save: list[str], force: bool) -> None:
    """List the runs of bench and profile. With one number, show that run; with two, compare them."""
    if len(runs) > 2 or (save and len(runs) != 1):
        raise click.UsageError("Give one run to show or --save it, or two to compare them.")
    result = run_job("history", runs=runs, save=save, force=force)
    if len(runs) == 1:
        finish_times(result, by, everything)
    elif runs:
        finish(result, Changes, partial(_show_comparison, everything=everything))
    else:
        finish(result, History, _show_runs)


def _show_runs(result: History) -> None:
    if not result.runs:
        say("Nothing has been timed yet. `porttui bench` and `porttui profile` keep their runs here.")
        return
    rows = [
        [
            *(run.run, run.time[:16].replace("T", " "), run.job, run.build, f"{run.coverage:.0%}"),
            *(milliseconds(run.port_ms), milliseconds(run.torch_ms)),
            "match" if run.match else ("DIFFER", "bold red"),
            "busy machine" if run.is_busy else "",
        ]
        for run in result.runs
    ]
    show_table(
        ["run", "time (UTC)", "job", "build", "on MAX", "port", "PyTorch", "outputs", ""], rows, [0, 4, 5, 6]
    )


def _places(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{count} on {place}" for place, count in value.items())
    return "-" if value is None else str(value)


def _show_comparison(result: Changes, everything: bool) -> None:
    runs = [f"run {number}" for number in result.runs]
    times = [["port", *map(milliseconds, result.port_ms)]]
    ops = result.ops[: None if everything else _MOST_CHANGES]
    times += [[f"  {op.name}", milliseconds(op.before), milliseconds(op.after)] for op in ops]
    show_table(["time", *runs], times, [1, 2])
    for title, changes in (("plan", result.plan), ("conditions", result.conditions)):
        if changes:
            say("")
            show_table([title, *runs], ([c.name, _places(c.before), _places(c.after)] for c in changes))
    say(f"\n{result.summary}", "bold")
