"""The cache of compiled graphs, shared by all projects.

`bundles/DIGEST.mef` holds the graphs of one compile. `graphs/KEY.json` says which bundle holds a program,
or why it does not compile.
"""

import contextlib
import os
from functools import cache
from pathlib import Path
from typing import Any

from max.driver import accelerator_count
from max.engine import InferenceSession, read

from porttui.caches import trim_shared
from porttui.errors import MISSING_TOOL, PorttuiError
from porttui.files import digest, file_digest, read_json, write_atomically, write_json
from porttui.prims.buffers import device_named
from porttui.prims.program import Program
from porttui.toolchain import cache_folder, host_target, version

_loaded: dict[Path, dict[str, Any]] = {}


@cache
def _target(device: str) -> str:
    if device == "cpu":
        return device
    if int(device.partition(":")[2] or 0) >= accelerator_count():
        message = f"port.toml asks for device {device!r}, and MAX finds {accelerator_count()} GPUs."
        raise PorttuiError(message, 'Set device = "cpu", or see `porttui doctor`.', MISSING_TOOL)
    return f"{device} {device_named(device).architecture_name}"


def key_of(program: Program, device: str) -> str:
    """Also the graph's name in its bundle."""
    return "g" + digest(program.fingerprint(), version("max"), host_target(), _target(device))


def _entry(key: str) -> Path:
    return cache_folder() / "graphs" / f"{key}.json"


def bundle_of(key: str) -> Path | None:
    """The file that holds this graph, if it is whole: MAX may crash on a damaged one."""
    name = str(read_json(_entry(key)).get("bundle"))
    path = cache_folder() / "bundles" / f"{name}.mef"
    return path if path in _loaded or (path.is_file() and _is_whole(path, path.stat().st_mtime_ns)) else None


@cache
def _is_whole(path: Path, modified: int) -> bool:
    return file_digest(path) == path.stem


def is_compiled(key: str) -> bool:
    return bundle_of(key) is not None


def failure_of(key: str) -> str | None:
    return read_json(_entry(key)).get("error")


def save_failure(key: str, error: str) -> None:
    write_json(_entry(key), {"error": error})


def save_bundle(mef: Path, keys: list[str]) -> None:
    name = file_digest(mef)
    write_atomically(cache_folder() / "bundles" / f"{name}.mef", mef.read_bytes())
    for key in keys:
        write_json(_entry(key), {"bundle": name})
    trim_shared()


@cache
def session(device: str) -> InferenceSession:
    return InferenceSession(devices=[device_named(device)])


def load(key: str, device: str) -> Any:
    path = bundle_of(key)
    if path is None:
        raise PorttuiError("A compiled graph left the cache while it was needed.", "Try again.")
    if path not in _loaded:
        _loaded[path] = session(device).init_all(read(path))
        with contextlib.suppress(OSError):
            os.utime(path)  # The least recently used go first when the cache is full.
    return _loaded[path][key]
