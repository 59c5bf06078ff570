"""Free caches. Kernels, port.toml, verdicts and history are left alone."""

from contextlib import nullcontext
from pathlib import Path

from filelock import FileLock

from porttui.caches import project_caches, remove, remove_abandoned, shared_caches
from porttui.records.project import Cleaned


def run(folder: Path, shared: bool = False) -> Cleaned:
    # Not while another porttui imports. An import has made the lock's file, so a full disk is no obstacle.
    lock = folder / ".porttui" / "import.lock"
    with FileLock(lock) if lock.exists() else nullcontext():
        freed = {"project": remove(project_caches(folder)) + remove_abandoned(folder)}
    freed["shared"] = remove(shared_caches()) if shared else 0
    return Cleaned(True, sum(freed.values()), freed, shared)
