"""What a Mojo kernel declares, read from its source, so that the user may change its signature."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from porttui.runtime.launches import code_of

_STRUCT = re.compile(r"""@(?:\w+\.)?register\(\s*["']([^"'\n]*)["'][^)]*\)\s*(?:@.*\s*)*struct\s+(\w+)""")
_EXECUTE = re.compile(r"\bdef\s+execute\s*")


@dataclass(frozen=True)
class Operand:
    """An argument of `execute`. Its dtype and rank are None unless they are spelled out."""

    name: str
    # "output", "input", "variadic", "scalar" or "context".
    role: str
    dtype: str | None
    rank: int | None


@dataclass(frozen=True)
class Declaration:
    name: str
    struct: str
    file: str
    line: int
    # The compile-time parameters, each with its type.
    parameters: dict[str, str]
    operands: list[Operand]
    has_shape_function: bool

    def with_role(self, *roles: str) -> list[Operand]:
        return [operand for operand in self.operands if operand.role in roles]


def declarations(sources: Mapping[str, str]) -> list[Declaration]:
    """Every registered struct whose `execute` can be read."""
    code = {file: code_of(source) for file, source in sources.items()}
    shaped = re.findall(r"""register_shape_function\(\s*["']([^"']*)""", "\n".join(code.values()))
    found = []
    for file, text in code.items():
        for struct in _STRUCT.finditer(text):
            if not (execute := _EXECUTE.search(text, struct.end())):
                continue
            parameters, end = _bracketed(text, execute.end(), "[")
            operands, _ = _bracketed(text, end, "(")
            found.append(
                Declaration(
                    name=struct[1],
                    struct=struct[2],
                    file=file,
                    line=text.count("\n", 0, execute.start()) + 1,
                    parameters=dict(_typed(parameters)),
                    operands=[_operand(name, kind) for name, kind in _typed(operands)],
                    has_shape_function=struct[1] in shaped,
                )
            )
    return found


def _bracketed(text: str, start: int, opening: str) -> tuple[list[str], int]:
    """The comma-separated items in the brackets that open at `start`, and where they end."""
    start += len(text[start:]) - len(text[start:].lstrip())
    if not text.startswith(opening, start):
        return [], start
    items, depth, last = [], 0, start + 1
    for position in range(start, len(text)):
        depth += (text[position] in "([{") - (text[position] in ")]}")
        if depth == 0 or (depth == 1 and text[position] == ","):
            items.append(text[last:position])
            last = position + 1
        if depth == 0:
            return items, last
    return [], start


def _typed(items: list[str]) -> Iterator[tuple[str, str]]:
    for item in items:
        name, colon, kind = item.partition(":")
        if colon and name.split():
            yield name.split()[-1], kind.strip()


def _operand(name: str, kind: str) -> Operand:
    roles = {"DeviceContext": "context", "Output": "output", "Variadic": "variadic", "Tensor": "input"}
    role = next((role for word, role in roles.items() if word in kind), "scalar")
    if role == "scalar" and (scalar := re.fullmatch(r"(?:B?Float|U?Int)\d+", kind)):
        return Operand(name, role, scalar[0].lower(), 0)
    dtype = re.search(r"(?:\bDType|=\s*)\.(\w+)", kind)
    rank = re.search(r"\brank\s*=\s*(\d+)\s*[],]", kind)
    return Operand(name, role, dtype[1] if dtype else None, int(rank[1]) if rank else None)
