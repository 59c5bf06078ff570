"""From model.py and the shapes of its inputs to its primitives."""

import importlib
from collections.abc import Sequence

from ..prims import Declined, Tensor
from .errors import InputError
from .files import Part
from .weights import Weights


def trace(part: Part, weights: Weights, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Raises `NeedsData` if a shape or a branch depends on the inputs' values, unless it is `evaluating`."""
    forward = importlib.import_module(f"{part.module}.model").forward
    try:
        outputs = forward(weights, *inputs)
    except (Declined, ArithmeticError, IndexError, ValueError) as error:
        shapes = ", ".join(str(list(x.shape)) for x in inputs[:8])
        raise InputError(f"The model cannot take inputs of shape {shapes}: {error}.") from error
    return [outputs[output["name"]] for output in part.manifest["outputs"]]
