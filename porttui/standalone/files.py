"""The package's own files, and proof that they are the ones that were exported."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from ..files import digest
from .errors import PackageError

# Of manifest.json and of each build.json.
FORMAT = 1
ROOT = Path(__file__).resolve().parents[1]
NAME = __name__.rsplit(".", 2)[0]
WEIGHTS = ROOT / "weights.safetensors"
CASES = ROOT / "selftest.safetensors"
_RESTORE = "Install or export the package again."


def read_record(path: Path) -> dict[str, Any]:
    try:
        record: dict[str, Any] = json.loads(path.read_bytes())
        found = record["format"]
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise PackageError(f"{path} is missing or damaged ({error}). {_RESTORE}") from None
    if found != FORMAT:
        raise PackageError(f"{path} has format {found!r}, and this code reads format {FORMAT}. {_RESTORE}")
    return record


@cache
def manifest() -> dict[str, Any]:
    return read_record(ROOT / "manifest.json")


def cache_folder() -> Path:
    """For what is compiled after the export, as the package's own folder may be read-only."""
    if chosen := os.environ.get(f"{NAME.upper()}_CACHE"):
        return Path(chosen).expanduser().resolve()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "porttui-exports" / NAME


@contextmanager
def writing_to_cache(need: str) -> Iterator[None]:
    """`need` says why, in the error."""
    try:
        yield
    except OSError as error:
        advice = f"Set {NAME.upper()}_CACHE to a folder that can be written."
        raise PackageError(f"{need}, but: {error}. {advice}") from None


def seal(path: Path) -> dict[str, Any]:
    # Large reads, since each one takes the interpreter's lock back from the thread that imports MAX.
    checksum, size, block = hashlib.sha256(), 0, memoryview(bytearray(16 << 20))
    with path.open("rb", buffering=0) as file:
        while count := file.readinto(block):
            checksum.update(block[:count])
            size += count
    return {"bytes": size, "sha256": checksum.hexdigest()}


def check_seal(path: Path, expected: dict[str, Any], remedy: str = _RESTORE) -> None:
    """MAX checks neither weights nor compiled code: it would give garbage, or crash."""
    try:
        found = seal(path)
    except OSError as error:
        raise PackageError(f"{path} cannot be read: {error.strerror}. {remedy}") from None
    if found["bytes"] != expected["bytes"]:
        raise PackageError(f"{path} has {found['bytes']:,} bytes, not {expected['bytes']:,}. {remedy}")
    if found != expected:
        raise PackageError(f"{path} is not the file that was written: its checksum differs. {remedy}")


@cache
def sources_digest() -> str:
    """Of all that a build is made from, so that an edit is never answered by the old build."""
    patterns = (
        "model.py",
        "ops.py",
        "prims/**/*.py",
        "lowerings/*.py",
        "kernels/**/*.mojo",
        "kernels/**/*.py",
    )
    files = sorted(file for pattern in patterns for file in ROOT.glob(pattern) if file.name[0] != ".")
    contents = [
        (file.relative_to(ROOT).as_posix(), hashlib.sha256(file.read_bytes()).digest()) for file in files
    ]
    return digest(contents, [manifest()[key] for key in ("inputs", "outputs", "weights", "build")])
