"""What the names of NVTX ranges mean."""

import re
from typing import NamedTuple

# Of the ranges that porttui itself opens, and those of users' kernels.
PREFIX = "porttui:"
INNER = "mojo:"
_UNIT = re.compile(rf"{PREFIX}([0-9]{{1,9}}) ")
_SITE = re.compile(r"site:([0-9]{1,9})")
_LABEL = re.compile(r"n([0-9]{1,9})")
_MOVES = {
    "View",
    "transpose",
    "reshape",
    "slice",
    "broadcast_to",
    "rebind",
    "copy",
    "custom__porttui_strided_copy",
}


class Kernel(NamedTuple):
    """Such as `Epilogue(matmul, relu) [n1:n2]`. Identical kernels each carry the labels of them all."""

    name: str
    labels: frozenset[int]

    @property
    def only_moves_data(self) -> bool:
        words = {word.rpartition(".")[2] for word in re.findall(r"[\w.]+", self.name)}
        return bool(words) and words <= _MOVES


def iteration_name(side: str, traced: bool = True) -> str:
    return f"{PREFIX}{side} {'op by op' if traced else 'whole'}"


def unit_number(name: str) -> int | None:
    found = _UNIT.match(name)
    return int(found[1]) if found else None


def site_number(name: str) -> int | None:
    found = _SITE.fullmatch(name)
    return int(found[1]) if found else None


def kernel_of(name: str) -> Kernel | None:
    """None unless MAX opened the range round a kernel of some of our nodes."""
    title, bracket, scopes = name.rpartition(" [")
    if not bracket or not scopes.endswith("]") or name.startswith((PREFIX, INNER)):
        return None
    found = (_LABEL.fullmatch(scope) for scope in re.split("[:/]", scopes[:-1]))
    labels = frozenset(int(label[1]) for label in found if label)
    return Kernel(title, labels) if labels else None
