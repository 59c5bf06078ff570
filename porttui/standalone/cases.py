"""The inputs that the package was checked on, with the original model's outputs."""

from typing import NamedTuple

from ..prims.tensor import Array
from .files import CASES, check_seal, manifest
from .weights import read_tensors


class Case(NamedTuple):
    inputs: list[Array]
    expected: list[Array]


def cases() -> list[Case]:
    """The first is the example."""
    facts = manifest()
    check_seal(CASES, facts["selftest"]["seal"])
    arrays = read_tensors(CASES)
    return [
        Case(
            *(
                [arrays[f"{case}.{side}.{i}"] for i in range(len(facts[side]))]
                for side in ("inputs", "outputs")
            )
        )
        for case in range(facts["selftest"]["cases"])
    ]
