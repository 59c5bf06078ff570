"""Keys come first: slow work in the screen's process waits until they have been answered."""

import gc
import threading
import time

# Long enough to answer a key and paint the result.
_ANSWER_SECONDS = 0.05
_QUIET_SECONDS = 3
# Python's own number of young collections between two full ones.
_FULL_COLLECTION_EVERY = 10
_last_input = 0.0


def note_input() -> None:
    global _last_input
    _last_input = time.monotonic()


def give_way() -> None:
    """For a thread's long loop. While it shares the interpreter, painting takes ten times as long."""
    if threading.current_thread() is threading.main_thread():
        return
    while (left := _last_input + _ANSWER_SECONDS - time.monotonic()) > 0:
        time.sleep(left)


def defer_full_collections() -> None:
    """One takes up to 100 ms, so `collect_if_quiet` makes them instead."""
    gc.set_threshold(*gc.get_threshold()[:2], 2**30)


def collect_if_quiet() -> None:
    if gc.get_count()[2] >= _FULL_COLLECTION_EVERY and time.monotonic() - _last_input > _QUIET_SECONDS:
        gc.collect()
