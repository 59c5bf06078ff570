"""Save a model's outputs."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..files import replacing


def save_outputs(path: Path, arrays: Mapping[str, Any]) -> None:
    """`numpy.savez` takes names as keywords, so it cannot save an output named "file"."""
    with replacing(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array.astype(np.float32) if array.dtype.name == "bfloat16" else array)
