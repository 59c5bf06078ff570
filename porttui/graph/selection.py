"""What an OP argument or an `[ops.SELECTOR]` table refers to."""

import re
from collections.abc import Iterable, Sequence
from functools import cache

import onnx_ir as ir

from porttui.errors import PorttuiError
from porttui.graph.nodes import op_name, origin
from porttui.text import did_you_mean

EVERYTHING = "*"


@cache
def _glob_parts(selector: str) -> list[str]:
    return re.split(r"\*+", selector)


def _in_module(selector: str, module: str) -> bool:
    """Whether the glob names the module or a parent of it. Only `*` is special: names hold `[` and `?`."""
    first, *rest = _glob_parts(selector)
    module += "."
    if not rest:
        return module.startswith(first + ".")
    if not module.startswith(first):
        return False
    position = len(first)
    for part in [*rest[:-1], rest[-1] + "."]:
        if (position := module.find(part, position)) < 0:
            return False
        position += len(part)
    return True


class Selectors:
    """Finds the selectors that cover a node, in time that does not grow with the exact ones."""

    def __init__(self, selectors: Iterable[str]) -> None:
        self._all = dict.fromkeys(selectors)
        self._globs = [s for s in self._all if "*" in s and s != EVERYTHING]

    def covering(self, node: ir.Node) -> list[str]:
        """Most specific first: node name, module (longest first), op type, everything."""
        module = origin(node).module
        parts = module.split(".") if module else []
        modules = [".".join(parts[:n]) for n in range(1, len(parts) + 1)]
        modules += [glob for glob in self._globs if module and _in_module(glob, module)]
        modules.sort(key=lambda selector: -len(selector.replace("*", "")))
        candidates = [node.name or "", *modules, op_name(node), EVERYTHING]
        return [selector for selector in dict.fromkeys(candidates) if selector in self._all]


def resolve(selector: str, nodes: Sequence[ir.Node]) -> tuple[str, list[ir.Node]]:
    """The selector in its proper spelling and its nodes. An op may drop its namespace and its capitals."""
    selectors = Selectors([selector])
    found = [node for node in nodes if selectors.covering(node)]
    ops = dict.fromkeys(op_name(node) for node in nodes)
    loose = [op for op in ops if selector.lower() in (op.lower(), op.lower().rpartition("::")[2])]
    # The exporter names an op's first node after it: "softsplat" means the op, not that one node.
    if len(loose) == 1 and (not found or ("::" in loose[0] and [n.name for n in found] == [selector])):
        return loose[0], [node for node in nodes if op_name(node) == loose[0]]
    if found or selector == EVERYTHING:
        return selector, found
    modules = {origin(node).module for node in nodes}
    hint = did_you_mean(selector, [*ops, *modules]) + "`porttui report` lists the ops."
    raise PorttuiError(f"No op, node or module of this model is named {selector!r}.", hint)
