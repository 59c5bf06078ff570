"""A whole job. Decoding, the model and encoding each have a thread, and few frames wait between them."""

import contextlib
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from ..errors import PorttuiError
from ..text import plural
from . import sinks
from .feeding import Given, Result
from .fitting import Fit
from .frames import Frame, frame_of, values_of
from .layouts import Size, worded
from .plans import Plan
from .settings import Encoding
from .sources import Source

T = TypeVar("T")
_WAITING = 2


def frames_for(plan: Plan, source: Source) -> Generator[Frame, None, None]:
    """All of one size and bit depth; the model's own size, with `resize`."""
    dtype, channels = plan.inputs[next(iter(plan.frames))].dtype, plan.layout.channels
    is_labels, first = dtype.kind in "iub" and channels == 1, None
    with contextlib.closing(source.frames(channels, is_labels)) as frames:
        for frame in frames:
            if plan.images.resize and frame.size != plan.layout.size:
                frame = frame.at(plan.layout.size, nearest=is_labels and dtype.name != "uint8")
            first = first or (frame.name, frame.size)
            if frame.size != first[1]:
                raise PorttuiError(
                    f"{frame.name} is {worded(frame.size)}, and {first[0]} is {worded(first[1])}.",
                    "A clip's frames must have one size. Run such pictures one by one.",
                )
            yield frame


def size_of(plan: Plan, source: Source) -> Size:
    with contextlib.closing(frames_for(plan, source)) as frames:
        return next(frames).size


def result_count(plan: Plan, source: Source) -> int:
    return (source.count - 1) * plan.factor + 1 if plan.feed == "pair" else source.count


def _ahead(items: Iterator[T], pool: ThreadPoolExecutor) -> Iterator[T]:
    waiting = deque(pool.submit(next, items, None) for _ in range(_WAITING))
    while (item := waiting.popleft().result()) is not None:
        waiting.append(pool.submit(next, items, None))
        yield item


@contextlib.contextmanager
def _thread() -> Iterator[ThreadPoolExecutor]:
    pool = ThreadPoolExecutor(1)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


@contextlib.contextmanager
def reading(fit: Fit, source: Source) -> Iterator[Iterator[Given]]:
    plan = fit.plan
    dtype = plan.inputs[next(iter(plan.frames))].dtype
    with contextlib.closing(frames_for(plan, source)) as frames, _thread() as pool:
        yield _ahead((Given(frame, fit.pad(values_of(frame, dtype, plan.images))) for frame in frames), pool)


def rendered(plan: Plan, result: Result) -> Frame:
    return result.frame if result.values is None else frame_of(result.values, result.frame, plan.images)


def check_job(plan: Plan, source: Source, path: Path | None) -> None:
    kind = path and sinks.kind_of(path, source.path)
    if plan.feed == "pair" and source.count < 2:
        raise PorttuiError(
            f"{source.path} is one frame, and the model takes two.", "Give it a folder or a video."
        )
    if path and kind == "arrays" and path.suffix.lower() != ".npz":
        raise PorttuiError(
            f"{path} is no kind of file that is written.", "Name a .png, an .mp4 or an .npz file."
        )
    if kind not in (None, "arrays") and plan.output is None:
        raise PorttuiError(
            f"No output of the model is a picture, so {path} cannot be written.", "Name an .npz file."
        )
    # Of two frames, a picture gets the one between them.
    if kind == "picture" and source.count > 1 + (plan.feed == "pair" and plan.factor == 2):
        message = f"{source.path} has {plural(source.count, 'frame')}, and {path} holds one."
        raise PorttuiError(message, "Name a video or a folder.")


@contextlib.contextmanager
def writing(
    plan: Plan, source: Source, path: Path, encoding: Encoding, note: sinks.Note
) -> Iterator[Callable[[Result], None]]:
    kind, factor = sinks.kind_of(path, source.path), plan.factor if plan.feed == "pair" else 1
    with contextlib.ExitStack() as stack:
        if kind == "arrays":
            add = stack.enter_context(sinks.arrays_at(path))
        elif kind == "video":
            put = stack.enter_context(sinks.video_at(path, source, factor, encoding, note))
        elif kind == "folder":
            put = stack.enter_context(sinks.folder_at(path, source, factor == 1, note))
        else:
            put = stack.enter_context(sinks.picture_at(path, source, note))

        def write(result: Result) -> None:
            if kind == "arrays" and result.outputs is not None:
                add(result.outputs)
            elif kind != "arrays" and (kind != "picture" or result.values is not None):
                put(rendered(plan, result))

        pool, waiting = stack.enter_context(_thread()), deque[Future[None]]()

        def queue(result: Result) -> None:
            waiting.append(pool.submit(write, result))
            if len(waiting) > _WAITING:
                waiting.popleft().result()

        yield queue
        for future in waiting:
            future.result()
