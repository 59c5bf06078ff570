from porttui.cli.printing import say, show_table
from porttui.cli.running import finish, project_command, run_job
from porttui.errors import MISSING_TOOL
from porttui.records.tools import Checkup


@project_command("doctor")
def command() -> None:
    """Find and try MAX, Mojo, the C compiler, nsys, ncu and the GPU."""
    finish(run_job("doctor"), Checkup, _show, MISSING_TOOL)


def _show(result: Checkup) -> None:
    rows = []
    for check in result.checks:
        missing = ("NEEDED", "bold red") if check.required else ("optional", "yellow")
        rows.append([check.name, "works" if check.ok else missing, f"{check.detail}\n{check.hint}".strip()])
    show_table(["tool", "state", ""], rows)
    say("Everything that a port needs is here." if result.ok else "A tool that a port needs does not work.")
