"""Find the run of nodes that `scaffold --fuse` names."""

import dataclasses

import onnx_ir as ir

from porttui.errors import PorttuiError
from porttui.extensions.fusion import PatternNode, escaping, fuse, pattern_of, readers
from porttui.graph.model import Model
from porttui.graph.nodes import op_name, subgraphs, used_values
from porttui.graph.selection import resolve

MAX_NODES = 200


def pattern_for(model: Model, selector: str) -> tuple[list[PatternNode], list[ir.Node]]:
    """The pattern of MODULE or of FIRST..LAST, and the nodes that it was taken from."""
    first, dots, last = selector.partition("..")
    if dots:
        chosen = run = _between(
            model, resolve(first, model.nodes)[1], resolve(last, model.nodes)[1], selector
        )
    else:
        # A glob may name many blocks: the last one is the model for all.
        chosen = resolve(selector, model.nodes)[1]
        run = _leading_to(chosen)
    if not 2 <= len(run) <= MAX_NODES:
        hint = "Name a module, or a run of nodes as FIRST..LAST. For one op, leave --fuse out."
        raise PorttuiError(
            f"A fusion takes 2 to {MAX_NODES} connected nodes, and {selector!r} has {len(run)}.", hint
        )
    if held := next((node for node in run if subgraphs(node)), None):
        raise PorttuiError(
            f"{held.name} holds a graph, which a kernel cannot take.", "Fuse the nodes on either side."
        )
    if needed := escaping(run, readers(model)):
        message = f"The result of {needed[0].name} ({op_name(needed[0])}) is also used outside {selector!r}."
        raise PorttuiError(
            message, "Only the last node's results can leave a fusion: start after that node, or end at it."
        )
    steps = pattern_of(run, model.opset)
    left = {node.name for node in with_fusion(model, "trial", steps).nodes}
    if stray := next((node for node in chosen if node.name in left), None):
        if dots:
            message = f"{selector!r} overlaps an earlier copy of the same run, which would be fused first."
            raise PorttuiError(message, "Name that earlier copy, or a longer run.")
        message = f"{selector!r} is not one run of nodes, or copies of one: {stray.name} stands apart."
        raise PorttuiError(message, "Name a smaller module, or a run of nodes as FIRST..LAST.")
    return steps, run


def with_fusion(model: Model, name: str, steps: list[PatternNode]) -> Model:
    return fuse(dataclasses.replace(model, onnx=model.onnx.clone()), f"::{name}", steps)


def _leading_to(nodes: list[ir.Node]) -> list[ir.Node]:
    """Those of `nodes` that feed the last, through others of them."""
    found, needed = [], set(nodes[-1].outputs) if nodes else set()
    for node in reversed(nodes):
        if not needed.isdisjoint(node.outputs):
            found.append(node)
            needed.update(used_values(node))
    return found[::-1]


def _between(model: Model, firsts: list[ir.Node], lasts: list[ir.Node], selector: str) -> list[ir.Node]:
    """From the first start that leads to an end, up to the nearest such end."""
    ends, position = set(lasts), {node: index for index, node in enumerate(model.nodes)}
    for start in firsts:
        reached, made = [start], set(start.outputs)
        for node in model.nodes[position[start] + 1 : position[start] + 20 * MAX_NODES]:
            if not made.isdisjoint(used_values(node)):
                reached.append(node)
                made.update(node.outputs)
                if node in ends:
                    return _leading_to(reached)
    raise PorttuiError(
        f"In {selector!r}, the first node does not lead to the last.", "Name them in the order they run."
    )
