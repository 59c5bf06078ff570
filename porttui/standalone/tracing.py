"""From model.py and the shapes of its inputs to a schedule of MAX graphs."""

import importlib
from collections.abc import Sequence

from ..prims import Declined, Tensor
from ..prims.generic import op_by_op
from ..prims.passes import simplify
from ..prims.schedule import Schedule, whole_graph
from ..prims.tensor import in_order
from .errors import InputError
from .files import NAME, manifest
from .weights import Weights
from .writing import VARIANTS


def trace(weights: Weights, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Raises `NeedsData` if a shape or a branch depends on the inputs' values, unless it is `evaluating`."""
    forward = importlib.import_module(f"{NAME}.model").forward
    try:
        outputs = forward(weights, *inputs)
    except (Declined, ArithmeticError, IndexError, ValueError) as error:
        shapes = ", ".join(str(list(x.shape)) for x in inputs[:8])
        raise InputError(f"The model cannot take inputs of shape {shapes}: {error}.") from error
    return [outputs[output["name"]] for output in manifest()["outputs"]]


def schedule_of(inputs: Sequence[Tensor], outputs: Sequence[Tensor], on_gpu: bool, build: str) -> Schedule:
    simplified = simplify(outputs, on_gpu, dict(enumerate(VARIANTS)), winograd=build == "optimised")
    return (whole_graph if build == "optimised" else op_by_op)(inputs, simplified)


def inputs_of(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [t for t in in_order(tensors, lambda t: not t.is_constant) if t.op == "input"]
