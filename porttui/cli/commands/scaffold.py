import click

from porttui.cli.printing import say
from porttui.cli.running import finish, project_command, run_job
from porttui.records.kernels import Scaffold
from porttui.text import plural


@project_command("scaffold")
@click.argument("op")
@click.option("--compose", is_flag=True, help="Write a Python function of MAX ops, in place of Mojo.")
@click.option("--fuse", is_flag=True, help="Make one kernel of a module, or of the nodes FIRST..LAST.")
@click.option("--scatter", is_flag=True, help="Start from a body that adds to its output with atomics.")
@click.option("--tiles", is_flag=True, help="Start from a body whose blocks share a tile of memory.")
def command(op: str, compose: bool, fuse: bool, scatter: bool, tiles: bool) -> None:
    """Create a Mojo kernel for OP. One that exists is never overwritten."""
    if compose + scatter + tiles > 1:
        raise click.UsageError("Give only one of --compose, --scatter and --tiles.")
    pattern = "scatter" if scatter else "tiles" if tiles else None
    finish(run_job("scaffold", op=op, compose=compose, fuse=fuse, pattern=pattern), Scaffold, _show)


def _show(result: Scaffold) -> None:
    verb = "Created" if result.created else "There is already"
    say(f"{verb} {result.path}, for {plural(result.nodes, 'node')} of {result.op}.")
    say(result.next_step)
