import click

from porttui.cli.printing import say, show_table
from porttui.cli.running import finish, project_command, run_job
from porttui.profiling.figures import milliseconds
from porttui.records.tools import TunedOp, Tuning


@project_command("tune")
@click.argument("op", required=False)
@click.option("--builtin", is_flag=True, help="Also try MAX's own kernels, which are slow to compile.")
def command(op: str | None, builtin: bool) -> None:
    """Time the ways to run OP, or every op, and record the fastest in port.toml."""
    finish(run_job("tune", op=op, builtin=builtin), Tuning, _show)


def _ways(entry: TunedOp) -> str:
    times = [f"{way} {milliseconds(ms)}" for way, ms in entry.times_ms.items()]
    return ", ".join([*times, *(f"{way} is ruled out: {why}" for way, why in entry.ruled_out.items())])


def _show(result: Tuning) -> None:
    if rows := [(e.op, e.count, e.inputs, _ways(e), e.winner or "") for e in result.ops]:
        show_table(["op", "count", "inputs", "time alone, the present way first", "faster"], rows, right=[1])
        say("")
    say(f"{result.summary}.")
