"""What is known about the user's kernels, and the results of `scaffold`, `build` and `test`."""

from msgspec import UNSET, UnsetType

from porttui.records import Json, Record


class Verdict(Record, omit_defaults=False):
    ok: bool
    # One word for the cause of a failure, such as "compile" or "overrun"; docs/kernels.md lists them.
    reason: str = ""
    detail: str = ""
    next_step: str = ""
    # "build", "shim" (called directly) or "graph" (confirmed in a MAX graph): how far the test came.
    stage: str | None = "build"
    # Each is {file, line, column, message}.
    diagnostics: list[Json] = []
    cases: int = 0
    # The largest error of any case, as a share of the output's scale, and its limit.
    error: float | None = None
    limit: float | None = None
    # {case, output, index, actual, expected}
    worst: Json | None = None
    # {case, inputs, values, file}: the smallest input that fails.
    smallest: Json | None = None
    # Milliseconds, by "kernel", "torch", "builtin", "graph" and "previous", for the shapes in `timed_on`.
    times: dict[str, float] = {}
    timed_on: str = ""
    # The start of what the kernel printed.
    output: str = ""
    notes: list[str] = []


class Kernel(Verdict, kw_only=True):
    """With its latest verdict. A built-in lowering has no file."""

    # The report has only `check`.
    ok: bool | UnsetType = UNSET  # type: ignore[assignment]
    op: str
    kind: str
    file: str | None = None
    # Where the editor should open: at the first error, if there is one.
    line: int | None = None
    check: str
    gpu: str = ""
    unwritten: bool = False
    # Only in a test's result. `final` is false while a pass awaits its confirmation.
    final: bool | UnsetType = UNSET
    cached: bool | UnsetType = UNSET


class KernelResults(Record):
    ok: bool
    kernels: list[Kernel]
    diagnostics: list[Json]
    next_step: str
    # Of `build`.
    target: str = ""


class Scaffold(Record):
    ok: bool
    op: str
    kind: str
    path: str
    line: int
    created: bool
    start: str
    nodes: int
    next_step: str
