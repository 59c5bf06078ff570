"""What an OP argument or an `[ops.SELECTOR]` table refers to."""

import re
from collections.abc import Iterable, Sequence
from functools import cache

import onnx_ir as ir

from porttui.errors import PorttuiError
from porttui.graph.nodes import MODULE_KEY, op_name, origin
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
        self._lengths = set(map(len, self._all))
        self._by_module: dict[str, list[str]] = {"": []}

    def covering(self, node: ir.Node) -> list[str]:
        """Most specific first: node name, module (longest first), op type, everything."""
        if not self._all:
            return []
        modules = self._of_module(node.metadata_props.get(MODULE_KEY, ""))
        candidates = [node.name or "", *modules, op_name(node), EVERYTHING]
        return [selector for selector in dict.fromkeys(candidates) if selector in self._all]

    def _of_module(self, module: str) -> list[str]:
        if module not in self._by_module:
            ends = [dot.start() for dot in re.finditer(r"\.", module + ".") if dot.start() in self._lengths]
            found = [module[:end] for end in ends if module[:end] in self._all]
            found += [glob for glob in self._globs if _in_module(glob, module)]
            self._by_module[module] = sorted(found, key=lambda selector: -len(selector.replace("*", "")))
        return self._by_module[module]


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
