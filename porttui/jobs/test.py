"""Test kernels against PyTorch."""

from pathlib import Path
from typing import Any

from porttui import progress
from porttui.workbench.choosing import choose, summary
from porttui.workbench.testing import test_extensions


def run(folder: Path, op: str | None = None, sanitize: bool = False) -> dict[str, Any]:
    choice = choose(folder, op)
    kernels = test_extensions(choice.project, choice.model, choice.extensions, sanitize)
    # The planner is imported late, as the first verdict does not need it.
    from porttui.planning.port import open_port
    from porttui.planning.report import refresh

    if choice.others:
        from porttui.workbench.builtin import test_builtin

        port, names = open_port(folder), {node.name for node in choice.others}
        nodes = [node for node in port.model.nodes if node.name in names]
        if not kernels or any(port.plan[node].on_max for node in nodes):
            kernels += test_builtin(port, nodes)
    elif not kernels:
        progress.notice("This project has no kernel to test. `porttui scaffold OP` makes one.")
    refresh(folder)
    return summary(kernels)
