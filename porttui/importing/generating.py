"""Make up inputs that the model can take, judging by their names and by what reads them."""

import math
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from porttui.errors import PorttuiError
from porttui.graph.model import Arrays
from porttui.graph.nodes import static_shape
from porttui.importing.limits import MAX_GENERATED_BYTES
from porttui.importing.specs import InputSpec, Specs

_KEEPS_VALUES = {
    "Cast",
    "Expand",
    "Flatten",
    "Gather",
    "Reshape",
    "Slice",
    "Split",
    "Squeeze",
    "Tile",
    "Transpose",
    "Unsqueeze",
}
_NEEDS_POSITIVE = {("Log", 0), ("Sqrt", 0), ("Reciprocal", 0), ("Div", 1), ("Mod", 1)}
_NEEDS_REAL_VALUES = {("Reshape", 1), ("Expand", 1), ("ConstantOfShape", 0), ("Resize", 2), ("Resize", 3)}
_INDEXING = ("Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND")
_TIMESTEP = re.compile(r"^t$|^ts$|^steps?$|time_?step", re.IGNORECASE)
_DIFFUSION_STEPS = 1000
_FURTHER_SAMPLES = 2


def check_size(specs: Specs) -> None:
    total = sum(math.prod(spec.sizes) * (spec.dtype.itemsize if spec.dtype else 4) for spec in specs.values())
    if total > MAX_GENERATED_BYTES:
        message = f"Inputs of {', '.join(map(str, specs.values()))} are over the limit of"
        hint = "Choose smaller shapes, or give real inputs with --inputs."
        raise PorttuiError(f"{message} {MAX_GENERATED_BYTES >> 20} MB for generated inputs.", hint)


def generate(graph: ir.Graph | None, specs: Specs) -> Arrays:
    """The same graph and specs always give the same arrays."""
    random = np.random.default_rng(0)
    return {
        name: np.asarray(_draw(name, spec, read, random)).astype(spec.dtype, copy=False)
        for (name, spec), read in zip(specs.items(), _readers_of_inputs(graph, len(specs)), strict=True)
    }


def _readers_of_inputs(graph: ir.Graph | None, count: int) -> list[list[tuple[ir.Node, int]]]:
    return [list(_readers(value)) for value in graph.inputs] if graph is not None else [[]] * count


def further_samples(example: Arrays, graph: ir.Graph | None = None) -> list[Arrays]:
    """Seeded inputs like the example, so that a fault shows even where the example would hide it."""
    readers = _readers_of_inputs(graph, len(example))
    samples = []
    for seed in range(1, _FURTHER_SAMPLES + 1):
        random = np.random.default_rng(seed)
        pairs = zip(example.items(), readers, strict=True)
        with np.errstate(all="ignore"):
            drawn = {
                n: np.asarray(_like(n, x, read, random, seed > 1)).astype(x.dtype) for (n, x), read in pairs
            }
        samples.append(drawn)
    return [s for s in samples if any(s[name].tobytes() != x.tobytes() for name, x in example.items())]


def _like(
    name: str,
    example: NDArray[Any],
    readers: list[tuple[ir.Node, int]],
    random: np.random.Generator,
    is_bold: bool,
) -> NDArray[Any]:
    """The example's own values in another order; or, if `is_bold` or they are all alike, new ones."""
    if not example.size or {(node.op_type, index) for node, index in readers} & _NEEDS_REAL_VALUES:
        return example
    is_whole, first = example.dtype.kind in "biu", example.flat[0]
    if (example == first).all():
        # A single number is often a setting, such as a length or a scale, and must stay near its value.
        if first and example.size == 1:
            return example if is_whole else example * random.uniform(0.5, 1)
        return _draw(name, InputSpec.of(example), readers, random)
    shuffled = random.permutation(example.reshape(-1)).reshape(example.shape)
    if is_whole or not is_bold or not np.isfinite(example).all() or (example == np.rint(example)).all():
        return shuffled
    low, high = float(example.min()), float(example.max())
    return low + (high - low) * random.random(example.shape, np.float32)


def is_telling(results: Iterable[NDArray[Any]], usual: Iterable[NDArray[Any]]) -> bool:
    """Whether made-up inputs gave results that are as finite as those of the user's own."""
    pairs = zip(results, usual, strict=False)
    return all(np.isfinite(new).all() or not np.isfinite(old).all() for new, old in pairs)


def _readers(source: ir.Value) -> Iterator[tuple[ir.Node, int]]:
    """The nodes that get the input's values, looking through those that only move them."""
    pending = [source]
    seen = {source}
    while pending:
        for node, index in pending.pop().uses():
            if node.op_type == "Concat" or (index == 0 and node.op_type in _KEEPS_VALUES):
                pending += [value for value in node.outputs if value not in seen]
                seen.update(node.outputs)
            else:
                yield node, index


def _index_bound(node: ir.Node) -> int:
    shape = static_shape(node.inputs[0]) if node.inputs[0] is not None else None
    if not shape:
        return 1
    return min(shape) if node.op_type.endswith("ND") else shape[node.attributes.get_int("axis", 0)]


def _draw(
    name: str, spec: InputSpec, readers: list[tuple[ir.Node, int]], random: np.random.Generator
) -> NDArray[Any]:
    assert spec.dtype is not None
    shape, roles = spec.sizes, {(node.op_type, index) for node, index in readers}
    if roles & _NEEDS_REAL_VALUES:
        message = f"Input {name!r} gives a shape inside the model, so its values cannot be made up."
        raise PorttuiError(message, "Give real inputs with --inputs, or `inputs` in port.toml.")
    if spec.dtype.kind == "b" or "mask" in name.lower():
        mask = np.asarray(random.random(shape, np.float32) < 0.8)
        np.atleast_1d(mask)[..., :1] = True  # Attention over a wholly masked row is NaN.
        return mask
    whole = spec.dtype.kind in "iu"
    largest = int(np.iinfo(spec.dtype).max) if whole else 2**8
    bounds = [_index_bound(node) for node, index in readers if index == 1 and node.op_type in _INDEXING]
    if bounds:
        return random.integers(0, max(min(*bounds, largest), 1), shape)
    if _TIMESTEP.search(name) and (whole or len(name) > 2):
        return random.integers(1, min(_DIFFUSION_STEPS, largest), shape)
    if whole:
        low = int(bool(roles & _NEEDS_POSITIVE))
        return random.integers(low, 256 if spec.dtype == np.uint8 else 2, shape, spec.dtype)
    if roles & _NEEDS_POSITIVE or _TIMESTEP.search(name):
        return random.random(shape, np.float32) * 0.9 + 0.1
    return random.standard_normal(shape, np.float32)
