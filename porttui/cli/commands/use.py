import click

from porttui.cli.printing import say
from porttui.cli.running import finish, project_command, run_job
from porttui.cli.wording import counts
from porttui.project.settings import USES
from porttui.records.project import Pinned


@project_command("use")
@click.argument("op")
@click.argument("where", type=click.Choice(USES, case_sensitive=False))
def command(op: str, where: str) -> None:
    """Pin where OP runs. OP is an op type, a node name or a module glob; '*' is everything."""
    finish(run_job("use", op=op, use=where), Pinned, _show)


def _show(result: Pinned) -> None:
    places = ", ".join(f"{count} on {place}" for place, count in result.runs_on.items())
    say(f"{result.op} uses {result.use}: {places}.")
    say(counts(result.nodes))
