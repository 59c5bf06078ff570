"""Bounds on what an import will do, set above real use. docs/limits.md lists them."""

from collections.abc import Sequence

import onnx

from porttui.errors import PorttuiError

# Nodes visited, counting those of inlined functions and subgraphs.
MAX_NODES = 2_000_000
# Subgraphs and functions inside one another.
MAX_NESTING = 32
# A loop's body is typed again until its shapes settle, so each level multiplies the work.
MAX_NESTED_LOOPS = 6
# A loop that builds a list is written out step by step up to this length.
MAX_UNROLLED_STEPS = 256
# A node is folded only if its inputs, and its outputs, hold at most this many elements...
MAX_FOLD_ELEMENTS = 2**20
# ...and once folding has made this many bytes, only if they are as small as shapes are.
MAX_FOLD_BYTES = 256 * 2**20
SMALL_ELEMENTS = 1024
MAX_GENERATED_BYTES = 2**30
MAX_RANK = 16
# Kinds of op that may be found wrong in one import, each of which costs a run of the model.
MAX_KEPT_ROUNDS = 8
CACHED_IMPORTS = 4
# Through the model's Python, for arguments of one set of shapes; and as many are kept on disk.
MAX_PATHS = 32


def check_extent(model: onnx.ModelProto, label: object) -> None:
    """Refuse a graph that is too large or too deep from its file alone, before any of it is built."""
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    known: dict[tuple[str, str, str, int, int], int] = {}

    def refuse_past(amount: int, limit: int, cause: str) -> None:
        if amount > limit:
            raise PorttuiError(f"{label} {cause.format(limit)}.", "Port it in parts.")

    def count(nodes: Sequence[onnx.NodeProto], depth: int, loops: int) -> int:
        refuse_past(depth, MAX_NESTING, "nests subgraphs or functions deeper than the limit of {}")
        refuse_past(loops, MAX_NESTED_LOOPS, "nests loops deeper than the limit of {}")
        total = len(nodes)
        for node in nodes if total <= MAX_NODES else ():
            if function := functions.get(called := (node.domain, node.op_type, node.overload)):
                if (key := (*called, depth, loops)) not in known:
                    known[key] = count(function.node, depth + 1, loops)
                total += known[key]
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    total += count(attribute.g.node, depth + 1, loops + (node.op_type == "Loop"))
        refuse_past(total, MAX_NODES, "has more than the limit of {:,} nodes")
        return total

    count(model.graph.node, 0, 0)
