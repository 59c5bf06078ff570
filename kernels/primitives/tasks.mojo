"""Share a loop between the cores. `kernels/dense` links to this file.

This uses the task group that MAX's own kernels use, as `parallelize` makes a device context for each call:
7% of MobileNetV2's time. The group and `__async` are not stable, so check them with each new Mojo.
"""

from std.atomic import Atomic
from std.runtime import parallelism_level
from std.runtime._asyncrt import TaskGroup
from std.utils.numerics import FlushDenormals

# Below this many elements, waking the other threads costs more than it saves.
comptime WORTH_SHARING = 32768
# With this many tasks each, a core that falls behind can be relieved of some.
comptime TASKS_PER_WORKER = 4
# Counters lie a cache line apart.
comptime SPACING = 8


__async def help_with(drain: Some[def(Int) -> None], worker: Int):
    drain(worker)


def share(work: Some[def(Int, Int) -> None], tasks: Int, workers: Int):
    """Calls `work(task, worker)` for each task. No two calls with one `worker` overlap.

    A worker starts on its own run of tasks, where the last op left the data in its cache, and then helps.
    """
    var counters = List[Int64](length=workers * SPACING, fill=0)
    var address = Int(counters.unsafe_ptr())

    def drain(worker: Int) {imm}:
        with FlushDenormals():
            for turn in range(workers):
                var owner = (worker + turn) % workers
                var taken = Pointer[Int64, MutUntrackedOrigin](unsafe_from_address=address)
                while True:
                    var position = Atomic.fetch_add(taken.unsafe_offset(owner * SPACING), 1)
                    var task = tasks * owner // workers + Int(position)
                    if task >= tasks * (owner + 1) // workers:
                        break
                    work(task, worker)

    if workers == 1:
        drain(0)
    else:
        var helpers = TaskGroup()
        for worker in range(1, workers):
            helpers.create_task(help_with(drain, worker))
        drain(0)
        helpers.wait()
    _ = counters^


def share_rows(work: Some[def(Int, Int) -> None], rows: Int, elements: Int):
    """Calls `work(first, stop)` for runs of rows that cover them all."""
    var workers = 1 if elements < WORTH_SHARING else max(min(rows, parallelism_level()), 1)
    var tasks = 1 if workers == 1 else min(rows, workers * TASKS_PER_WORKER)

    def run(task: Int, worker: Int) {imm}:
        work(rows * task // tasks, rows * (task + 1) // tasks)

    share(run, tasks, workers)
