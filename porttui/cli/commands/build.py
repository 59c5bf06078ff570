import click

from porttui.cli.commands.test import show
from porttui.cli.running import finish, project_command, run_job
from porttui.records.kernels import KernelResults


@project_command("build")
@click.argument("op", required=False)
@click.option("--target", metavar="GPU", help="Compile for a GPU such as sm_90 or gfx942. None is needed.")
def command(op: str | None, target: str | None) -> None:
    """Compile OP's kernel, or all kernels, for the signatures that the model uses."""
    finish(run_job("build", op=op, target=target), KernelResults, show)
