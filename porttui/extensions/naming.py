"""A model's names as identifiers that are safe in Mojo, in Python and in a path."""

import keyword
import re
from collections.abc import Iterable

import onnx_ir as ir

from porttui.graph.signature import Argument, arguments

# Mojo's keywords, and the names that the templates use.
_RESERVED = {
    *keyword.kwlist,
    *("alias", "comptime", "deinit", "fn", "imm", "let", "mut", "out", "owned", "raises", "read", "ref"),
    *("self", "struct", "trait", "var", "capturing", "thin", "where", "case", "match"),
    *("at", "ctx", "element", "extensibility", "foreach", "index", "math", "ops", "target", "width"),
    *("abs", "max", "min", "pow", "range", "round", "len", "total", "value", "parallelize"),
    *("ceil", "exp", "floor", "log", "sqrt"),
}


def identifier(name: str) -> str:
    """Such as "grid_sample" for "GridSample"."""
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z][a-z])", "_", name)
    word = re.sub(r"[^a-z0-9]+", "_", words.lower()).strip("_")[:48]
    return word if word[:1].isalpha() else f"x{word}"


def identifiers(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """One for each name, all different."""
    used, found = {*_RESERVED, *taken}, []
    for name in names:
        word = "x" if name == "self" else identifier(name)
        while word in used:
            word += "_"
        used.add(word)
        found.append(word)
    return found


def named_arguments(node: ir.Node, opset: int) -> dict[str, Argument]:
    """The op's arguments, by the names that a kernel knows them by."""
    found = [a for a in arguments(node, opset) if not isinstance(a.value, ir.Graph)]
    return dict(zip(identifiers(a.name for a in found), found, strict=True))
