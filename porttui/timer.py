"""The one loop that times a function. The function must wait for its device before it returns."""

import statistics
import time
from collections.abc import Callable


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
