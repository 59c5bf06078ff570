"""The inputs that the package was checked on, with the original model's outputs."""

from collections.abc import Mapping
from typing import NamedTuple

from ..checking.noise import Noise
from ..prims.tensor import Array
from .files import Part, check_seal
from .weights import read_tensors


class SelfTestCase(NamedTuple):
    inputs: list[Array]
    expected: list[Array]
    # How far rounding moves each of those in the original itself.
    noises: list[Noise]


def cases(part: Part) -> list[SelfTestCase]:
    """The first is the example."""
    facts = part.manifest
    check_seal(part.cases, facts["selftest"]["seal"])
    arrays = read_tensors(part.cases)
    inputs, outputs = range(len(facts["inputs"])), range(len(facts["outputs"]))
    return [
        SelfTestCase(
            [arrays[f"{case}.inputs.{i}"] for i in inputs],
            [arrays[f"{case}.outputs.{i}"] for i in outputs],
            [_noise(arrays, f"{case}.noise.{i}.") for i in outputs],
        )
        for case in range(facts["selftest"]["cases"])
    ]


def _noise(arrays: Mapping[str, Array], prefix: str) -> Noise:
    return Noise.from_arrays(
        {name.removeprefix(prefix): x for name, x in arrays.items() if name.startswith(prefix)}
    )
