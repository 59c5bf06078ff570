import click

from porttui.cli.printing import say
from porttui.cli.running import finish, new_path, project_command, run_job
from porttui.records.project import Repro


@project_command("repro")
@click.argument("op")
@click.option("--output", metavar="DIR", help="The folder to write; by default a new one under repro/.")
def command(op: str, output: str | None) -> None:
    """Write a script with its data that shows OP on MAX and needs only max and numpy."""
    finish(run_job("repro", op=op, output=new_path(output)), Repro, _show)


def _show(result: Repro) -> None:
    say(f"Wrote {result.path}, for {', '.join(result.nodes)}.")
    say("Its data.npz holds these nodes' real inputs and weights: mind that before you share it.")
