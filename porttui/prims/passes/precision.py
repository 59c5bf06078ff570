"""Choose a GPU product's arithmetic: exact, unless the model holds halves or the user has asked for TF32."""

from collections.abc import Sequence

import numpy as np

from ...targets import Target
from ..custom import Parameters
from ..tensor import Tensor
from ..views import VIEW_OPS


def operands_for(operands: Sequence[Tensor], variant: str, target: Target) -> tuple[list[Tensor], Parameters]:
    """What the kernel should read, and its parameters."""
    halves = [half for x in operands if (half := _as_stored(x)) is not None]
    if len(halves) == len(operands) and len({half.dtype for half in halves}) == 1:
        return halves, {"tensor_cores": target.has_tensor_cores}
    is_tf32 = variant == "tf32" and operands[0].dtype == np.float32
    return list(operands), {"tensor_cores": is_tf32 and target.has_tensor_cores}


def _as_stored(t: Tensor) -> Tensor | None:
    """The same values as halves, if they were widened from those."""
    if t.op == "cast":
        is_widened = t.dtype == np.float32 and t.inputs[0].dtype.name in ("float16", "bfloat16")
        return t.inputs[0] if is_widened else None
    if t.op not in VIEW_OPS or (source := _as_stored(t.inputs[0])) is None:
        return None
    return Tensor(t.op, [source], source.dtype, t.shape, **t.params)
