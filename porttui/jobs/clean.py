"""Free caches. Kernels, port.toml, verdicts and history are left alone."""

from pathlib import Path
from typing import Any

from porttui.caches import project_caches, remove, shared_caches


def run(folder: Path, shared: bool = False) -> dict[str, Any]:
    freed = {"project": remove(project_caches(folder)), "shared": remove(shared_caches()) if shared else 0}
    return {"ok": True, "freed_bytes": sum(freed.values()), "freed": freed, "shared": shared}
