"""One vector for each text, from a text encoder."""

from collections.abc import Sequence

import numpy as np

from ..prims.tensor import Array
from .model import Model


def embed(model: Model, texts: Sequence[Array], output: str, pooling: str, normalise: bool) -> Array:
    """`texts` are token ids. They are padded to one length, and run in as many batches as the model needs."""
    batch, length = model.inputs["input_ids"][1]
    rows = batch if isinstance(batch, int) else len(texts)
    vectors = []
    for start in range(0, len(texts), rows):
        group = texts[start : start + rows]
        ids = np.zeros((rows, length if isinstance(length, int) else max(map(len, group))), np.int64)
        mask = np.zeros_like(ids)
        for row, text in enumerate(group):
            ids[row, : len(text)], mask[row, : len(text)] = text, 1
        given = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        found = model({name: given[name].astype(dtype) for name, (dtype, _) in model.inputs.items()})[output]
        for text, hidden in zip(group, found.astype(np.float32), strict=False):
            own = hidden[: len(text)]
            vectors.append(own.mean(0) if pooling == "mean" else own[0] if pooling == "cls" else hidden)
    stacked = np.stack(vectors)
    return (
        stacked / np.maximum(np.linalg.norm(stacked, axis=1, keepdims=True), 1e-12) if normalise else stacked
    )
