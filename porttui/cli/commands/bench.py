import click

from porttui.cli.running import finish, project_command, run_job
from porttui.cli.timing import rounds_option, save_options, show_times


@project_command("bench")
@click.option("--compile", is_flag=True, help="Also time torch.compile.")
@click.option("--quick", is_flag=True, help="Time the quick build, and not the optimised one.")
@rounds_option(16)
@save_options
def command(**options: object) -> None:
    """Time the port beside PyTorch and onnxruntime, with no profiler."""
    finish(run_job("bench", **options), show_times)
