"""The generated model as data. Text from the model reaches the code only through `literal` and `remark`."""

from __future__ import annotations

import keyword
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir

from porttui.errors import PorttuiError

# What model.py imports, by the name that it binds.
IMPORTS = {
    "math": "import math",
    "partial": "from functools import partial",
    "np": "import numpy as np",
    "ops": "from . import ops",
    "px": "from . import prims as px",
    "dtype_named": "from .prims.tensor import dtype_named",
}
HELPERS = ("composition", "const", "kernel", "spread", "variant", "with_kernel")
RESERVED = frozenset(
    [*keyword.kwlist, *IMPORTS, *HELPERS, "float", "forward", "i", "int", "max", "min", "range", "w"]
)


@dataclass(eq=False)
class Setting:
    """A literal. Where it differs between blocks that are otherwise alike, it becomes a parameter."""

    text: str
    # What to call that parameter.
    hint: str
    # A keyword with this value is left out.
    default: str | None = None
    parameter: str | None = None


class PlainValue(ir.Value):
    """A variable that holds a size or a function, not a tensor."""


# Fixed code, variables or weights, and settings, to be joined.
Code = tuple[str | ir.Value | Setting, ...]


@dataclass(eq=False)
class Statement:
    """`outputs = function(*arguments, **keywords)`; a function with no name is `block`, or a plain value."""

    function: str
    arguments: list[Code]
    outputs: list[ir.Value | None]
    keywords: dict[str, Code] = field(default_factory=dict)
    block: Block | None = None
    # Whether the function returns a list, even of one.
    returns_list: bool = False
    # Whether that list may hold more than `outputs`.
    has_spares: bool = False
    module: str = ""
    module_class: str = ""
    # What to call the result.
    hint: str = "y"
    source: str = ""
    # Whether it decides a shape or a branch by the data.
    reads_data: bool = False

    def atoms(self) -> Iterator[str | ir.Value | Setting]:
        for code in (*self.arguments, *self.keywords.values()):
            yield from code

    def values(self) -> list[ir.Value]:
        return [atom for atom in self.atoms() if isinstance(atom, ir.Value)]


@dataclass(eq=False)
class Block:
    """One call of a module, or a subgraph: a function's body."""

    name: str
    module: str
    statements: list[Statement]
    results: list[Code]
    # A subgraph's own inputs, which follow what it captures.
    formals: list[ir.Value] = field(default_factory=list)
    returns_list: bool = False
    module_class: str = ""

    def values(self) -> list[ir.Value]:
        returned = [atom for code in self.results for atom in code if isinstance(atom, ir.Value)]
        return [*(value for statement in self.statements for value in statement.values()), *returned]


def joined(items: Iterable[Code], start: str = "[", end: str = "]") -> Code:
    return (start, *[atom for item in items for atom in (", ", *item)][1:], end)


def literal(value: Any) -> str:
    """Python source for plain data, in ASCII and on one line."""
    if isinstance(value, str):
        return '"' + value.encode("unicode_escape").decode().replace('"', '\\"') + '"'
    if isinstance(value, np.ndarray):
        return f"np.array({numbers(value)}, dtype_named({literal(value.dtype.name)}))" + (
            "" if value.size else f".reshape({list(value.shape)})"
        )
    if isinstance(value, list | tuple):
        items = ", ".join(map(literal, value))
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{literal(key)}: {literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if value is None or isinstance(value, bool | int | float | bytes):
        return repr(value)
    raise PorttuiError(
        f"A {type(value).__name__} cannot be written into model.py.", "Report this as a fault."
    )


def numbers(array: np.ndarray[Any, Any]) -> str:
    """The shortest digits that read back as the same elements."""

    def plain(item: Any) -> Any:
        if isinstance(item, np.ndarray):
            return [plain(part) for part in item] if item.ndim else plain(item[()])
        short = float(str(item)) if item.dtype.kind == "f" else None
        return short if short is not None and item.dtype.type(short) == item else item.item()

    return literal(plain(array))


def remark(text: str, limit: int = 70) -> str:
    """Safe inside a comment, a docstring or a Markdown cell."""
    return re.sub(r"[^\w .,:/+=-]", "?", text, flags=re.ASCII)[-limit:]


def is_within(name: str, module: str) -> bool:
    return not module or name == module or name.startswith(f"{module}.")


def relative(name: str, module: str) -> str:
    return name[len(module) + 1 :] if module else name
