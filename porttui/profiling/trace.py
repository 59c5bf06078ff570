"""Read an nsys export: its NVTX ranges and its GPU work, and nothing else, as the rest holds secrets."""

import sqlite3
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from porttui.errors import PorttuiError
from porttui.profiling.marks import Range
from porttui.records.traces import GpuTotals, RangeRow

_WORK = {f"CUPTI_ACTIVITY_KIND_{kind}": kind == "KERNEL" for kind in ("KERNEL", "MEMCPY", "MEMSET")}
_CALLS = "CUPTI_ACTIVITY_KIND_RUNTIME"
# Push/pop and start/end ranges.
_RANGES = """
    SELECT r.start, r.end, coalesce(r.text, {registered}, ''), coalesce(r.globalTid, 0)
    FROM NVTX_EVENTS AS r WHERE r.eventType IN (59, 60)
"""


class Work(NamedTuple):
    """A kernel, copy or fill on a GPU, and the thread and time of its launch if the trace has them."""

    nanoseconds: int
    is_kernel: bool
    process: int
    start: int
    thread: int | None
    launched: int


@dataclass
class Trace:
    ranges: list[Range]
    work: list[Work]
    # Ranges that were still open when the trace ended.
    unfinished: int = 0


def read_trace(path: Path, shown: object = None) -> Trace:
    """`shown` is what errors call the file."""
    hint = "Give a .nsys-rep, or the .sqlite that `nsys export --type sqlite` makes of one."
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?immutable=1", uri=True)) as database:
            database.text_factory = lambda raw: raw.decode(errors="replace")
            tables = {
                name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type='table'")
            }
            trace = _read(database, tables)
    except (sqlite3.Error, TypeError, ValueError) as error:
        raise PorttuiError(f"{shown or path} is not a whole nsys export: {error}.", hint) from None
    if not tables & {"StringIds", "NVTX_EVENTS", *_WORK}:
        what = "a database, but not an nsys export" if tables else "empty"
        raise PorttuiError(f"{shown or path} is {what}.", hint)
    if not trace.ranges and not trace.work:
        hint = "Record it with `nsys profile -t cuda,nvtx`, and check that any capture range was entered."
        raise PorttuiError(f"{shown or path} holds no finished NVTX range and no GPU work.", hint)
    return trace


def _read(database: sqlite3.Connection, tables: set[str]) -> Trace:
    trace = Trace([], [])
    if "NVTX_EVENTS" in tables:
        registered = "(SELECT value FROM StringIds WHERE id = r.textId)" if "StringIds" in tables else "NULL"
        for start, end, name, thread in database.execute(_RANGES.format(registered=registered)):
            if end is None or end < start:
                trace.unfinished += 1
            else:
                trace.ranges.append(Range(int(start), int(end), str(name), int(thread)))
    launches: dict[tuple[int, int], tuple[int | None, int]] = {}
    if _CALLS in tables:  # A correlation number is unique only within a process.
        query = (
            f"SELECT globalTid, correlationId, start FROM {_CALLS} WHERE globalTid + correlationId NOTNULL"
        )
        launches = {
            (thread >> 24, number): (thread, int(at)) for thread, number, at in database.execute(query)
        }
    for table in sorted(tables & _WORK.keys()):
        query = f"SELECT start, end, globalPid >> 24, correlationId FROM {table}"
        for start, end, process, number in database.execute(query):
            launch = launches.get((process, number), (None, 0))
            trace.work.append(Work(int(end) - int(start), _WORK[table], process, int(start), *launch))
    return trace


def _owned(ranges: list[Range], work: list[Work]) -> tuple[Counter[str], Counter[str], list[Work]]:
    """The count and time of what each range name launched, nested ranges included; and all that was so."""
    threads: dict[int | None, list[Work]] = defaultdict(list)
    for item in sorted(work, key=lambda item: item.launched):
        threads[item.thread].append(item)
    times = {thread: [item.launched for item in items] for thread, items in threads.items()}
    sums = {thread: [0, *accumulate(i.nanoseconds for i in items)] for thread, items in threads.items()}
    depths = {thread: [0] * len(totals) for thread, totals in sums.items()}
    counts, nanoseconds = Counter[str](), Counter[str]()
    for start, end, name, thread in ranges:
        first, last = bisect_left(times.get(thread, []), start), bisect_right(times.get(thread, []), end)
        if first < last:
            counts[name] += last - first
            nanoseconds[name] += sums[thread][last] - sums[thread][first]
            depths[thread][first] += 1
            depths[thread][last] -= 1
    inside = [
        i for t, items in threads.items() for i, d in zip(items, accumulate(depths[t]), strict=False) if d
    ]
    return counts, nanoseconds, inside


def summarise(trace: Trace) -> tuple[list[RangeRow], GpuTotals | None]:
    """A row for each range name, the longest first; and the GPU's totals, if it did anything."""
    kernels, copies = ([item for item in trace.work if item.is_kernel == wanted] for wanted in (True, False))
    counts, in_kernels, attributed = _owned(trace.ranges, kernels)
    _, in_copies, attributed_copies = _owned(trace.ranges, copies)
    calls, host = Counter(r.name for r in trace.ranges), Counter[str]()
    for start, end, name, _ in trace.ranges:
        host[name] += end - start
    rows = [
        RangeRow(op, calls[op], host[op] / 1e6, counts[op], in_kernels[op] / 1e6, in_copies[op] / 1e6)
        for op in sorted(calls, key=lambda name: (-in_kernels[name], -host[name]))
    ]
    if not trace.work:
        return rows, None
    launched = [item for item in kernels if item.thread is not None]
    return rows, GpuTotals(
        kernels=len(kernels),
        total_ns=_length(kernels),
        launched_kernels=len(launched),
        launched_ns=_length(launched),
        attributed_kernels=len(attributed),
        attributed_ns=_length(attributed),
        unattributed_ns=_length(kernels) - _length(attributed),
        owning_ranges=len(counts),
        copies=len(copies),
        copy_ns=_length(copies),
        copy_attributed_ns=_length(attributed_copies),
    )


def _length(work: list[Work]) -> int:
    return sum(item.nanoseconds for item in work)
