"""Test kernels against PyTorch."""

from pathlib import Path

from porttui import progress
from porttui.kernel_tests.libraries import start_early
from porttui.records.kernels import KernelResults


def run(folder: Path, op: str | None = None, sanitize: bool = False) -> KernelResults:
    if not sanitize:
        start_early(folder, op)
    # Imports are late so that they overlap that build, and do not hold up the first verdict.
    from porttui.kernel_tests.choosing import choose, summary
    from porttui.kernel_tests.testing import test_extensions

    choice = choose(folder, op)
    kernels = test_extensions(choice.project, choice.model, choice.extensions, sanitize)

    from porttui.planning.port import open_port
    from porttui.planning.report import refresh

    if choice.others:
        from porttui.verifying.lowerings import test_lowerings

        port, names = open_port(folder), {node.name for node in choice.others}
        nodes = [node for node in port.model.nodes if node.name in names]
        if not kernels or any(port.plan[node].on_max for node in nodes):
            kernels += test_lowerings(port, nodes)
    elif not kernels:
        progress.notice("This project has no kernel to test. `porttui scaffold OP` makes one.")
    refresh(folder)
    return summary(kernels)
