"""Group statements into a function for each module, and find the functions that are alike."""

import itertools
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field

import onnx_ir as ir

from porttui.exporting.code import RESERVED, Block, Code, Setting, Statement, is_within, relative
from porttui.extensions.naming import identifier
from porttui.text import numbered


@dataclass(eq=False)
class Function:
    """The blocks that differ only in their weights and settings. The first is the one written out."""

    blocks: list[Block] = field(default_factory=list)
    callers: list[Statement] = field(default_factory=list)
    # The default of each setting that differs.
    parameters: dict[str, str] = field(default_factory=dict)


class Outline:
    def __init__(self, root: Block, weights: Mapping[ir.Value, str]) -> None:
        """Takes a block with every node in it, and nests it in place."""
        self.weights = weights
        # Of each block: the values that it is passed, and whether it needs its module's weights.
        self.inputs: dict[Block, list[ir.Value]] = {}
        self.has_weights: dict[Block, bool] = {}
        self.function_of: dict[Block, Function] = {}
        self._functions: dict[Hashable, Function] = {}
        for statement in root.statements:
            self._link(statement)
        self._uses = Counter(root.values())
        root.statements = self._nested(root.statements, "")
        self._describe(root)
        for function in self._functions.values():  # Callees come first.
            _lift_settings(function)

    def is_own_weight(self, value: ir.Value, block: Block) -> bool:
        name = self.weights.get(value)
        return name is not None and (name != block.module or not name) and is_within(name, block.module)

    def _link(self, statement: Statement) -> None:
        """Pass a subgraph what it captures."""
        if statement.block is not None:
            for inner in statement.block.statements:
                self._link(inner)
            self._describe(statement.block).callers.append(statement)
            statement.arguments[:0] = [(value,) for value in self.inputs[statement.block]]

    def _nested(self, statements: list[Statement], module: str) -> list[Statement]:
        def child(statement: Statement) -> str:
            name = "" if statement.module == module else relative(statement.module, module).partition(".")[0]
            return f"{module}.{name}" if module and name else name

        nested = []
        for path, group in itertools.groupby(statements, child):
            run = list(group)
            nested += [self._called(call, path) for call in self._calls(run)] if path else run
        return nested

    def _calls(self, run: list[Statement]) -> list[list[Statement]]:
        """A module that is called twice in a row repeats its statements, with the same weights."""
        marks = [(s.module, s.function, s.source, [v for v in s.values() if v in self.weights]) for s in run]
        if any(mark[3] for mark in marks):
            for size in range(1, len(run) // 2 + 1):
                if len(run) % size == 0 and marks[size:] == marks[:-size]:
                    return [run[start : start + size] for start in range(0, len(run), size)]
        return [run]

    def _called(self, run: list[Statement], module: str) -> Statement:
        inside = Counter(value for statement in run for value in statement.values())
        made = [value for statement in run for value in statement.outputs if value is not None]
        outputs = [value for value in made if self._uses[value] > inside[value]]
        words = [word for word in module.split(".") if not word.isdecimal()] or ["block"]
        statements = self._nested(run, module)
        if len(statements) == 1:
            statements[0].hint = identifier(words[-1])
            return statements[0]
        kind = next((s.module_class for s in run if s.module == module and s.module_class), "")
        name = identifier(kind or words[-1] + "_block" * module.rpartition(".")[2].isdecimal())
        block = Block(name, module, statements, [(value,) for value in outputs], module_class=kind)
        call = Statement("", [], list(outputs), block=block, module=module, hint=identifier(words[-1]))
        self._describe(block).callers.append(call)
        call.arguments = [(value,) for value in self.inputs[block]]
        call.reads_data = any(statement.reads_data for statement in statements)
        return call

    def _describe(self, block: Block) -> Function:
        made = {*block.formals, *(value for statement in block.statements for value in statement.outputs)}
        used = dict.fromkeys(block.values())
        self.inputs[block] = [v for v in used if v not in made and not self.is_own_weight(v, block)]
        self.has_weights[block] = any(self.is_own_weight(value, block) for value in used) or any(
            self.has_weights[s.block] for s in block.statements if s.block is not None
        )
        function = self._functions.setdefault(tuple(self._skeleton(block)), Function())
        function.blocks.append(block)
        self.function_of[block] = function
        return function

    def _skeleton(self, block: Block) -> Iterator[Hashable]:
        numbers: dict[ir.Value | None, int] = {}

        def shape_of(code: Code) -> Iterator[Hashable]:
            for atom in code:
                if not isinstance(atom, ir.Value):
                    yield atom if isinstance(atom, str) else (Setting, atom.default)
                elif self.is_own_weight(atom, block):
                    yield "w", relative(self.weights[atom], block.module)
                else:
                    yield numbers.setdefault(atom, len(numbers))

        yield block.module_class, block.returns_list, len(block.formals), *shape_of(tuple(block.formals))
        for s in block.statements:
            if s.block is not None:
                yield (
                    self.function_of[s.block],
                    self.has_weights[s.block] and relative(s.block.module, block.module),
                )
            yield s.function, s.returns_list, s.reads_data, *s.keywords
            yield tuple(tuple(shape_of(code)) for code in (*s.arguments, *s.keywords.values()))
            yield tuple(value and numbers.setdefault(value, len(numbers)) for value in s.outputs)
        yield tuple(tuple(shape_of(code)) for code in block.results)


def _settings(block: Block) -> list[Setting]:
    atoms = [*(a for s in block.statements for a in s.atoms()), *(a for code in block.results for a in code)]
    return [atom for atom in atoms if isinstance(atom, Setting)]


def _lift_settings(function: Function) -> None:
    names: dict[tuple[str, ...], str] = {}
    for column in zip(*map(_settings, function.blocks), strict=True):
        texts = tuple(setting.text for setting in column)
        if len(set(texts)) == 1:
            continue
        # Settings of one name that always agree share a parameter.
        if (key := (column[0].hint, *texts)) not in names:
            stem = identifier(column[0].hint).rstrip("0123456789_") or "value"
            name = names[key] = next(
                c for c in numbered(stem) if c not in function.parameters and c not in {*RESERVED, "x"}
            )
            default = function.parameters[name] = Counter(texts).most_common(1)[0][0]
            for caller, text in zip(function.callers, texts, strict=True):
                caller.keywords[name] = (Setting(text, name, default),)
        column[0].parameter = names[key]
