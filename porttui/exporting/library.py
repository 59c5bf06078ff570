"""The part of porttui's lowerings that a model needs, cut from their source."""

import ast
import re
from collections.abc import Iterable, Mapping

from porttui.lowerings import Lowering
from porttui.toolchain import PACKAGE

_FOLDER = PACKAGE / "lowerings"


def _module_of(lowering: Lowering) -> str:
    return lowering.__module__.rpartition(".")[2]


def ops_source(lowerings: Mapping[Lowering, str], package: str) -> str:
    aliases: dict[str, list[str]] = {}
    for lowering, name in sorted(lowerings.items(), key=lambda item: (_module_of(item[0]), item[1])):
        own = lowering.__name__
        aliases.setdefault(_module_of(lowering), []).append(name if name == own else f"{own} as {name}")
    imports = "".join(
        f"from {package}lowerings.{module} import {', '.join(names)}\n" for module, names in aliases.items()
    )
    return f'"""The ops that model.py calls."""\n# ruff: noqa: F401\n\n{imports}'


def _bound(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return [statement.name]
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return [alias.asname or alias.name for alias in statement.names]
    names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
    return [node.id for node in names if isinstance(node.ctx, ast.Store)]


def _siblings(statements: list[ast.stmt]) -> dict[str, str]:
    """The modules of `from . import MODULE`, by the names that they are bound to."""
    imports = [s for s in statements if isinstance(s, ast.ImportFrom) and s.level == 1 and not s.module]
    return {alias.asname or alias.name: alias.name for statement in imports for alias in statement.names}


def lowering_sources(lowerings: Iterable[Lowering]) -> dict[str, str]:
    """By file name: those functions, word for word, and all that they refer to."""
    texts = {file.stem: file.read_text("utf-8") for file in _FOLDER.glob("*.py")}
    trees = {module: ast.parse(text).body for module, text in texts.items()}
    siblings = {module: _siblings(statements) for module, statements in trees.items()}
    needed: dict[str, set[str]] = {}
    waiting = [(_module_of(lowering), lowering.__name__) for lowering in lowerings]
    while waiting:
        module, name = waiting.pop()
        if name in needed.setdefault(module, set()):
            continue
        needed[module].add(name)
        for statement in (s for s in trees[module] if name in _bound(s)):
            if isinstance(statement, ast.ImportFrom) and statement.level == 1:
                [alias] = (a for a in statement.names if (a.asname or a.name) == name)
                waiting.append((statement.module, alias.name) if statement.module else (alias.name, ""))
            for node in ast.walk(statement):
                if isinstance(node, ast.Name):
                    waiting.append((module, node.id))
                elif (
                    isinstance(node, ast.Attribute) and (owner := ast.unparse(node.value)) in siblings[module]
                ):
                    waiting.append((siblings[module][owner], node.attr))
    sources = {f"{module}.py": _cut(texts[module], trees[module], names) for module, names in needed.items()}
    return {"__init__.py": '"""ONNX ops as plain functions of the primitives in `prims`."""\n', **sources}


def _cut(text: str, statements: list[ast.stmt], names: set[str]) -> str:
    lines, kept, start = text.splitlines(keepends=True), [], 0
    for position, statement in enumerate(statements):
        # With the comments and blank lines above it.
        own, start = "".join(lines[start : statement.end_lineno]), statement.end_lineno or 0
        if isinstance(statement, ast.ImportFrom):
            statement.names = [alias for alias in statement.names if (alias.asname or alias.name) in names]
            own = re.sub(r"(?ms)^from .*", ast.unparse(statement) + "\n", own) if statement.names else own
        if position == 0 or not names.isdisjoint(_bound(statement)):
            kept.append(own)
    return "".join(kept)


def kernels_named(sources: Iterable[str]) -> set[str]:
    return {name for source in sources for name in re.findall(r'library_kernel\(\s*"(\w+)"', source)}
