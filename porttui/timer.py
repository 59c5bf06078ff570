"""The one loop that times a function. The function must wait for its device before it returns."""

import statistics
import time
from collections.abc import Callable, Mapping


def timed(run: Callable[[], object], seconds: float, least: int = 1, most: int = 1000) -> list[float]:
    """The milliseconds of each call: `least` calls, and then up to `most` until `seconds` have passed."""
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < least or (time.perf_counter() < deadline and len(times) < most):
        started = time.perf_counter()
        run()
        times.append((time.perf_counter() - started) * 1e3)
    return times


def median_milliseconds(run: Callable[[], object], seconds: float = 0.1, most: int = 200) -> float:
    run()  # Brings its data into the caches.
    return statistics.median(timed(run, seconds, most=most))


def round_medians(rivals: Mapping[str, Callable[[], object]], rounds: int = 12) -> dict[str, list[float]]:
    """Milliseconds for each rival and round. They take turns, so that a drift hits all alike."""
    found: dict[str, list[float]] = {name: [] for name in rivals}
    for index in range(rounds):
        for name in list(rivals)[:: 1 if index % 2 else -1]:
            found[name].append(median_milliseconds(rivals[name], 0.02, most=1000))
    return found
