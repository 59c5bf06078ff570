from typing import Any

import click

from porttui.cli.running import project_command, run_job, user_path
from porttui.cli.timing import finish_times, rounds_option, save_options, view_options


@project_command("profile")
@click.argument("op", required=False)
@click.option("--quick", is_flag=True, help="Profile the quick build, and not the optimised one.")
@click.option("--timer", is_flag=True, help="Use porttui's own timers, and not nsys.")
@click.option("--ncu", is_flag=True, help="Run Nsight Compute on OP's GPU kernels.")
@click.option(
    "--open", "trace", metavar="TRACE", help="Read a .nsys-rep, .sqlite or .ncu-rep made elsewhere."
)
@view_options
@rounds_option(10)
@save_options
def command(trace: str | None, by: str | None, everything: bool, **options: Any) -> None:
    """Show where the time goes, op by op, in the port and in PyTorch. OP limits the rows that are printed."""
    if trace is not None and any(options[name] for name in ("op", "quick", "timer", "ncu")):
        raise click.UsageError("--open reads a trace and runs nothing: drop OP, --quick, --timer and --ncu.")
    if options["ncu"] and not options["op"]:
        raise click.UsageError("--ncu profiles one op: porttui profile OP --ncu")
    if trace is None:
        result = run_job("profile", **options)
    else:
        result = run_job("trace", path=user_path(trace), save=options["save"], force=options["force"])
    finish_times(result, by, everything)
