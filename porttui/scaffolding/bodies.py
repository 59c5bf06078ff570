"""The signature and the first body of a Mojo kernel, by the shape of the op."""

import itertools
import math
import string
import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from porttui.errors import PorttuiError
from porttui.extensions.extension import declared_type, results
from porttui.extensions.naming import identifiers, named_arguments
from porttui.graph.nodes import FUSED_DOMAIN, op_name
from porttui.graph.signature import onnx_schema
from porttui.prims import Type
from porttui.scaffolding.formula import Formula
from porttui.toolchain import TEMPLATES

_INDEX_NAMES = {1: "i", 2: "ij", 3: "nij", 4: "ncij", 5: "ncdij"}
_TILE = "comptime TILE = 256\n"


def fill(template: str, **values: object) -> str:
    return string.Template((TEMPLATES / "kernel" / f"{template}.tmpl").read_text()).substitute(values)


class Signature:
    """What is the same in all the nodes is spelled out, and the rest is left generic."""

    def __init__(self, nodes: Sequence[ir.Node], opset: int, formula: Formula | None = None) -> None:
        self.nodes, self.formula = nodes, formula
        self.arguments = [named_arguments(node, opset) for node in nodes]
        self.outputs = _output_names(nodes[0], opset, list(self.arguments[0]))
        # The types of each tensor, with an entry for each node; None where it is left out.
        self.types: dict[str, list[Type | None]] = {
            name: [declared_type(results(node)[i]) for node in nodes] for i, name in enumerate(self.outputs)
        }
        self.parameters = ["target: StaticString"]
        self.operands = [f"{name}: OutputTensor[{self._constraints(name)}...]" for name in self.outputs]
        self.inputs: list[str] = []
        # A line about each argument that is not passed in the obvious way.
        self.remarks: list[str] = []
        for name, argument in self.arguments[0].items():
            if name not in dict(formula.fixed if formula else ()):
                (self._attribute if argument.kind == "attribute" else self._tensor)(name)
        self.operands.append("ctx: DeviceContext")

    def _constraints(self, name: str) -> str:
        found = ""
        ways: dict[str, Callable[[Type], Any]] = {
            "dtype": lambda kind: f"DType.{kind.dtype.name}",
            "rank": lambda kind: 1 if self.formula else max(len(kind.shape), 1),
        }
        for key, way in ways.items():
            values = {other: [kind and way(kind) for kind in kinds] for other, kinds in self.types.items()}
            twin = next(other for other in values if values[other] == values[name])
            if len(known := set(values[name]) - {None}) == 1:
                found += f"{key}={known.pop()}, "
            elif known and twin != name:
                found += f"{key}={twin}.{key}, "
        return found

    def _tensor(self, name: str) -> None:
        uses = [(node, arguments[name]) for node, arguments in zip(self.nodes, self.arguments, strict=True)]
        given = [[value for i in a.inputs if (value := node.inputs[i]) is not None] for node, a in uses]
        self.types[name] = [declared_type(values[0]) if values else None for values in given]
        kind = "InputVariadicTensors" if uses[0][1].kind == "variadic" else "InputTensor"
        self.operands.append(f"{name}: {kind}[{self._constraints(name)}...]")
        self.inputs.append(name)
        if uses[0][1].kind == "variadic":
            self.remarks.append(
                f"`{name}` is several tensors: `comptime for k in range({name}.size):`, then `{name}[k]`."
            )
        elif not self.formula and any(argument.kind == "optional" for _, argument in uses):
            self.parameters.append(f"has_{name}: Bool")
            self.remarks.append(f"`{name}` is optional: read it only under `comptime if has_{name}:`.")
        if not self.formula and any(found and not found.shape for found in self.types[name]):
            self.remarks.append(f"`{name}` has rank 0 in the model, and arrives as one element: `{name}[0]`.")

    def _attribute(self, name: str) -> None:
        values = [arguments[name].value for arguments in self.arguments]
        known = [value for value in values if value is not None]
        arrays = [np.asarray(value) for value in known]
        kinds: set[str] = {array.dtype.kind for array in arrays if array.size}
        if any(array.ndim for array in arrays) and kinds <= set("biuf"):
            listed = "float32" if "f" in kinds else "int64"
            dtype = arrays[0].dtype.name if isinstance(known[0], np.ndarray) else listed
            self.operands.append(
                f"{name}: InputTensor[dtype=DType.{dtype}, rank={max(arrays[0].ndim, 1)}, ...]"
            )
            self.inputs.append(name)
            self.remarks.append(f"`{name}` is a list: `{name}[k]`, for k below `{name}.dim_size(0)`.")
            return
        if known:
            self.parameters.append(f"{name}: {_parameter_type(kinds)}")
        if len(known) < len(values):
            self.parameters.append(f"has_{name}: Bool")
            self.remarks.append(f"`{name}` is None where `has_{name}` is False.")

    def rank(self, name: str) -> int | None:
        ranks = {len(kind.shape) if kind else None for kind in self.types[name]}
        return ranks.pop() if len(ranks) == 1 else None

    @property
    def sizes_depend_on_data(self) -> bool:
        unknown = any(kind and None in kind.shape for name in self.outputs for kind in self.types[name])
        return unknown and not self.formula

    def fresh(self, names: Sequence[str]) -> list[str]:
        return identifiers(names, [*self.arguments[0], *self.outputs])


def _parameter_type(kinds: set[str]) -> str:
    """For an attribute whose values have these numpy kinds."""
    if kinds - set("biuf"):
        return "StaticString"
    return "Float32" if "f" in kinds else "Bool" if kinds == {"b"} else "Int"


def _output_names(node: ir.Node, opset: int, taken: list[str]) -> list[str]:
    if len(results(node)) == 1:
        return identifiers(["result" if "y" in taken else "y"], taken)
    schema = None if node.domain == FUSED_DOMAIN else onnx_schema(node.op_type, opset, node.domain)
    formal = [output.name for output in schema.outputs] if schema else []
    names = formal if len(formal) >= len(node.outputs) else [f"y{i}" for i in range(len(node.outputs))]
    return identifiers((name for name, value in zip(names, node.outputs, strict=False) if value.name), taken)


def body(signature: Signature, is_elementwise: bool, pattern: str | None = None) -> str:
    """Indented as the body of `execute`. `pattern` is "scatter" or "tiles", if the user has chosen one."""
    first = signature.outputs[0]
    if pattern:
        text = _from_pattern(signature, pattern)
    elif formula := signature.formula:
        lines = [*formula.lines, f"return {formula.result}.cast[{first}.dtype]()"]
        text = fill("formula.mojo", y=first, lines="\n    ".join(lines))
    elif signature.sizes_depend_on_data:
        text = fill("data_dependent.mojo", y=first)
    else:
        text = "\n".join(_parts(signature, is_elementwise))
    return textwrap.indent(text, " " * 8)


def _from_pattern(signature: Signature, pattern: str) -> str:
    plain = [name for name, a in signature.arguments[0].items() if a.kind == "tensor"]
    if not plain or signature.sizes_depend_on_data:
        raise PorttuiError(
            f"--{pattern} needs an op that takes a tensor and has outputs of known sizes.",
            f"Scaffold {op_name(signature.nodes[0])} without it.",
        )
    x = max(plain, key=lambda name: math.prod(size or 1 for size in _shapes(signature, name)[0]))
    indices = _indices(signature, x)[1]
    functions = signature.fresh([f"part_of_{y}" for y in signature.outputs])
    parts = zip(signature.outputs, functions, strict=True)
    text = "\n".join(fill(f"{pattern}.mojo", x=x, y=y, function=f, indices=indices) for y, f in parts)
    head, constant, rest = text.partition(_TILE)
    return head + constant + rest.replace(_TILE, "")


def _indices(signature: Signature, tensor: str) -> tuple[list[str], str]:
    """A name for each of its axes, and the lines that take them from `at`."""
    rank = signature.rank(tensor) or 0
    names = signature.fresh(_INDEX_NAMES.get(rank, [f"i{axis}" for axis in range(rank)]))
    return names, "".join(f"\n    var {name} = at[{axis}]" for axis, name in enumerate(names))


def _parts(signature: Signature, is_elementwise: bool) -> Iterator[str]:
    """A function and a `foreach` for each output."""
    plain = [name for name, a in signature.arguments[0].items() if a.kind == "tensor"]
    if not is_elementwise:
        yield fill("gather_advice.mojo").rstrip("\n")
    for y in signature.outputs:
        function = "element" if len(signature.outputs) == 1 else f"element_of_{y}"
        names, indices = _indices(signature, y)
        if is_elementwise:
            loaded = [x for x in plain if _shapes(signature, x) == _shapes(signature, y)]
            loads = "".join(f"\n    var {x}_lanes = {x}.load[width](index)" for x in loaded)
            yield fill("elementwise.mojo", y=y, function=function, loads=loads)
        elif plain and (reduction := _reduction(signature, plain[0], y, names)):
            yield fill("reduction.mojo", y=y, function=function, indices=indices, loops=reduction)
        else:
            yield fill("gather.mojo", y=y, function=function, indices=indices)


def _shapes(signature: Signature, name: str) -> list[tuple[int, ...]]:
    return [kind.shape if kind else () for kind in signature.types[name]]


def _reduction(signature: Signature, x: str, y: str, names: list[str]) -> str | None:
    """Loops over the axes of `x` that `y` lacks, if they are the same in every node."""
    rank, pairs = signature.rank(x), list(zip(_shapes(signature, x), _shapes(signature, y), strict=True))
    if not rank or rank > 8 or signature.rank(y) is None or all(before == after for before, after in pairs):
        return None
    choices = (axes for n in range(1, rank + 1) for axes in itertools.combinations(reversed(range(rank)), n))
    for axes, kept in itertools.product(choices, ((1,), ())):
        if all(
            after == sum((kept if axis in axes else (size,) for axis, size in enumerate(before)), ())
            for before, after in pairs
        ):
            counters = dict(
                zip(sorted(axes), signature.fresh([f"k{n}" for n in range(len(axes))]), strict=True)
            )
            others = iter(name for axis, name in enumerate(names) if not kept or axis not in axes)
            place = ", ".join(counters.get(axis) or next(others) for axis in range(rank))
            lines = [f"for {name} in range({x}.dim_size({axis})):" for axis, name in counters.items()]
            lines.append(f"var value = {x}[{place}].cast[total.dtype]()  # TODO: fold `value` into `total`.")
            return "\n    ".join("    " * depth + line for depth, line in enumerate(lines))
    return None


def shape_function(signature: Signature, name: str) -> str:
    if not signature.sizes_depend_on_data:
        return ""
    y, rank = signature.outputs[0], signature.rank(signature.outputs[0])
    if len(signature.outputs) > 1 or not rank or any("Variadic" in operand for operand in signature.operands):
        raise PorttuiError(
            f"The size of {op_name(signature.nodes[0])}'s output depends on the data. A kernel can do that "
            "only with one output, of one rank throughout the model, and with no list of tensors as input.",
            "Split the op, or make it return a padded output and a count.",
        )
    sizes = ", ".join("count" if size is None else str(size) for size in _shapes(signature, y)[0])
    inputs = ", ".join(f"{x}: Some[TileTensorable]" for x in signature.inputs)
    return fill(
        "shape_function.mojo", name=name, inputs=inputs, rank=rank, sizes=sizes, x=signature.inputs[0], y=y
    )
