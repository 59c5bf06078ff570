"""Time rivals in one process, in turns, so that a drift in the machine hits all alike."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from porttui.running.steps import as_array
from porttui.timer import median_milliseconds

_ROUNDS = 12
_TURN_SECONDS = 0.02


def round_medians(rivals: Mapping[str, Callable[[], Sequence[Any]]]) -> dict[str, list[float]]:
    """Milliseconds, for each rival and round."""
    found: dict[str, list[float]] = {name: [] for name in rivals}
    for index in range(_ROUNDS):
        for name in list(rivals)[:: 1 if index % 2 else -1]:
            found[name].append(_turn(rivals[name]))
    return found


def _turn(function: Callable[[], Sequence[Any]]) -> float:
    # Reading a result waits for the device.
    return median_milliseconds(lambda: as_array(function()[0]), _TURN_SECONDS, most=1000)
