"""The results of reading NVIDIA's traces."""

from porttui.records import Json, Record


class Report(Record, kw_only=True):
    """What `--save` can write."""

    ok: bool
    name: str
    summary: str
    saved: list[str] | None = None


class Event(Record):
    side: str
    lane: str
    name: str
    kind: str
    module: str
    start_us: float
    us: float


class RangeRow(Record):
    op: str
    calls: int
    host_ms: float
    kernels: int
    kernel_ms: float
    copy_ms: float


class GpuTotals(Record):
    kernels: int
    total_ns: int
    launched_kernels: int
    launched_ns: int
    attributed_kernels: int
    attributed_ns: int
    unattributed_ns: int
    owning_ranges: int
    copies: int
    copy_ns: int
    copy_attributed_ns: int


class TraceReport(Report, kw_only=True):
    profiler: str
    # Always empty, as the trace was made elsewhere.
    sides: Json
    ops: list[RangeRow]
    gpu: GpuTotals | None
    unfinished: int
    remarks: list[str]
    timeline: tuple[Event, ...] = ()


class GpuKernel(Record):
    kernel: str
    grid: str
    block: str
    duration_ns: float | None
    compute_throughput: float | None
    memory_throughput: float | None
    dram_throughput: float | None
    occupancy: float | None
    occupancy_limit: float | None
    registers: float | None


class KernelReport(Report, kw_only=True):
    profiler: str
    kernels: list[GpuKernel]


class OpReport(KernelReport, kw_only=True):
    """Of `profile --ncu`, which checks the port first."""

    match: bool
    outputs: list[Json]
    reference: str
    build: str
    samples: int
    trace: str
    remarks: list[str]
    seeded_samples: int = 0
    tolerance: float | None = None
