"""Keep the winners only if the whole model gains: a way that is faster alone may cost a fusion."""

from collections import Counter
from collections.abc import Mapping
from functools import partial

import onnx_ir as ir

from porttui import progress
from porttui.graph.nodes import origin
from porttui.planning.port import Port
from porttui.profiling.figures import speed_up
from porttui.project.editing import edit_choices
from porttui.records.tools import SpeedUp
from porttui.running import Hybrid
from porttui.running.checked import checked_run
from porttui.timer import round_medians
from porttui.tuning.ways import finished, set_variant


def whole_model_gain(port: Port, winners: Mapping[ir.Node, str]) -> SpeedUp | None:
    """The speed-up over the present choices, or None if the outputs do not match with the winners."""
    before = Hybrid(port, "optimised")
    before.prepare()
    for node, variant in winners.items():
        set_variant(port, node, variant)
    after = Hybrid(port, "optimised")
    if not checked_run(after, [port.model.inputs]).verdict["match"]:
        return None
    progress.step("timing the whole model both ways")
    inputs = list(port.model.inputs.values())
    rounds = round_medians(
        {name: partial(finished, h.run, inputs) for name, h in (("old", before), ("new", after))}
    )
    return speed_up(rounds["new"], rounds["old"])


def record_variants(port: Port, winners: Mapping[ir.Node, str]) -> dict[str, str]:
    """Under the node's module where it is alone there, since node names change on re-export."""
    paths = (origin(node).module.split(".") for node in port.plan)
    members = Counter(".".join(path[: n + 1]) for path in paths for n in range(len(path)))

    def selector(node: ir.Node) -> str:
        module, name = origin(node).module, node.name or ""
        return module if module and members[module] == 1 and name not in port.project.ops else name

    chosen = {selector(node): variant for node, variant in winners.items()}
    edit_choices(port.project.folder, {name: {"variant": variant} for name, variant in chosen.items()})
    return chosen
