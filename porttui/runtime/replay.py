"""Replay a whole compiled graph as one CUDA or HIP graph, which saves the host a launch for each kernel."""

import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from typing import Any

from max.driver import Buffer

from .. import progress
from ..compat.modular import unchecked_execute
from ..drivers import plain

SWITCH = "PORTTUI_GPU_GRAPHS"
_keys = count()


def is_wanted() -> bool:
    """A profile needs each launch, to tell which op it belongs to."""
    return os.environ.get(SWITCH) != "0" and "MODULAR_ENABLE_PROFILING" not in os.environ


class Replay:
    """Called as `execute` is. The first call runs as usual, and the second is captured."""

    def __init__(self, model: Any, varying: Sequence[int]) -> None:
        """`varying` are the places of the arguments that are not the same buffer in every call."""
        self._model, self._varying, self._key = model, varying, next(_keys)
        self._calls, self._lock = 0, threading.Lock()
        # A graph holds addresses, so these are the buffers that every replay reads and writes.
        self._inputs: list[Buffer] = []
        self._outputs: list[Buffer] | None = None

    def __call__(self, inputs: list[Buffer]) -> list[Buffer]:
        with self._lock:
            self._calls += 1
            if self._calls == 2:
                self._capture(inputs)
            if self._outputs is None:
                return list(unchecked_execute(self._model)(inputs))
            for place in self._varying:
                self._inputs[place].inplace_copy_from(inputs[place])
            self._model.replay(self._key, *self._inputs)
            return [output.copy() for output in self._outputs]

    def _capture(self, inputs: list[Buffer]) -> None:
        try:
            self._inputs = [x.copy() if place in self._varying else x for place, x in enumerate(inputs)]
            outputs = self._model.capture(self._key, *self._inputs)
            self._model.replay(self._key, *self._inputs)  # The driver first looks at the graph now.
            self._outputs = outputs
        except (ValueError, RuntimeError) as error:
            self._inputs = []
            progress.notice(
                f"A segment launches its kernels one by one, as it cannot be captured: {plain(error)}"
            )

    def __del__(self) -> None:
        if self._outputs is not None:
            with suppress(ValueError, RuntimeError):  # After a fault, which has been reported.
                self._model.release_captured_graph(self._key)
