"""Profile the port beside the original, or one op's GPU kernels."""

from collections.abc import Sequence
from pathlib import Path

from porttui.profiling import ncu as compute
from porttui.profiling import reports
from porttui.profiling.profile import profile
from porttui.records.traces import Report
from porttui.running.checked import open_tested_port


def run(
    folder: Path,
    op: str | None = None,
    quick: bool = False,
    timer: bool = False,
    ncu: bool = False,
    rounds: int = 10,
    save: Sequence[str] = (),
    force: bool = False,
) -> Report:
    reports.check_destinations(save, force, has_timeline=not ncu)
    if ncu and op:
        return reports.saved(compute.profile_op(folder, op), save)
    return reports.saved(profile(open_tested_port(folder), op, rounds, quick, timer), save)
