"""The Open Inference (KServe v2) protocol's messages, with its binary extension."""

import json
import math
from typing import Any

import numpy as np

from ..prims.tensor import Array, dtype_named
from .errors import InputError

DATATYPES = {
    "bool": "BOOL",
    "float16": "FP16",
    "bfloat16": "BF16",
    "float32": "FP32",
    "float64": "FP64",
    **{f"{kind}{bits}": f"{kind}{bits}".upper() for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
}
Json = dict[str, Any]
# By name, the dtype and the shape.
Specs = dict[str, tuple[str, tuple[Any, ...]]]


def described(specs: Specs) -> list[Json]:
    return [
        {
            "name": name,
            "datatype": DATATYPES[dtype],
            "shape": [n if isinstance(n, int) else -1 for n in shape],
        }
        for name, (dtype, shape) in specs.items()
    ]


def _parameter(message: Json, name: str) -> Any:
    return (message.get("parameters") or {}).get(name)


def _from_json(data: Any, dtype: np.dtype[Any], shape: list[int]) -> Array:
    """The protocol's data are flat, or nested just as the shape is."""
    array = np.asarray(data)
    if array.shape not in ((math.prod(shape),), tuple(shape)) and (array.size or math.prod(shape)):
        raise ValueError(f"its data have the shape {list(array.shape)}, and its shape is given as {shape}")
    if array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            converted = array.astype(dtype)
        seen = np.isfinite if dtype.kind in "fV" else np.asarray
        if np.array_equal(seen(array), seen(converted)):
            return converted.reshape(shape)
    raise ValueError(f"its data are not all {DATATYPES[dtype.name]}")


def read_request(
    body: bytes, header_length: str | None, inputs: Specs, outputs: Specs
) -> tuple[dict[str, Array], dict[str, bool], Json]:
    """The inputs; the outputs wanted, and whether each is wanted as bytes; and what the answer echoes."""
    arrays, where = {}, "The request"
    try:
        offset = len(body) if header_length is None else int(header_length)
        request = json.loads(body[: max(offset, 0)])
        for tensor in request["inputs"]:
            name, shape = tensor["name"], tensor["shape"]
            where = f"The input {name!a}"
            if name not in inputs or name in arrays:
                raise ValueError("it is given twice" if name in arrays else "the model has no such input")
            dtype = dtype_named(inputs[name][0])
            if tensor["datatype"] != DATATYPES[dtype.name]:
                raise ValueError(f"it is {tensor['datatype']!a}, and should be {DATATYPES[dtype.name]}")
            if not all(type(size) is int and size >= 0 for size in shape):
                raise ValueError("its shape is not a list of sizes")
            if (size := _parameter(tensor, "binary_data_size")) is None:
                arrays[name] = _from_json(tensor["data"], dtype, shape)
                continue
            if size != math.prod(shape) * dtype.itemsize or offset + size > len(body):
                raise ValueError(f"the bytes sent do not fill the shape {shape}")
            raw = np.frombuffer(body, np.uint8, size, offset)
            arrays[name] = (raw != 0 if dtype.kind == "b" else raw.copy().view(dtype)).reshape(shape)
            offset += size
        where, as_bytes = "The request", bool(_parameter(request, "binary_data_output"))
        if offset != len(body):
            raise ValueError("its length is not that of its JSON and its inputs' bytes together")
        wanted = {}
        for output in request.get("outputs") or [{"name": name} for name in outputs]:
            if output["name"] not in outputs or _parameter(output, "classification"):
                raise ValueError(f"the model has no output {output['name']!a} in the form asked for")
            own = _parameter(output, "binary_data")
            wanted[output["name"]] = as_bytes if own is None else bool(own)
    except KeyError as error:
        raise InputError(f"{where} lacks the field {error}.") from None
    except (AttributeError, OverflowError, RecursionError, TypeError, ValueError) as error:
        raise InputError(f"{where} cannot be read: {str(error)[:200]}.") from None
    return arrays, wanted, {"id": str(request["id"])} if "id" in request else {}


def write_response(fields: Json, arrays: dict[str, Array], wanted: dict[str, bool]) -> tuple[bytes, bytes]:
    """The JSON, and the bytes that follow it."""
    outputs, tail = [], []
    for name, as_bytes in wanted.items():
        array = arrays[name]
        output = {"name": name, "datatype": DATATYPES[array.dtype.name], "shape": array.shape}
        if as_bytes:
            tail.append(array.tobytes())
        elif not np.isfinite(array).all():
            cause = f"The output {name!a} holds NaN or Inf, which JSON cannot carry"
            raise InputError(
                f'{cause}. Ask for its bytes, with "parameters": {{"binary_data_output": true}}.'
            )
        content = (
            {"parameters": {"binary_data_size": array.nbytes}}
            if as_bytes
            else {"data": array.ravel().tolist()}
        )
        outputs.append(output | content)
    return json.dumps({**fields, "outputs": outputs}).encode(), b"".join(tail)
