"""A MAX graph as plain data: it can be hashed, sent to a compiler process, and built there."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from .custom import Kernel
from .tensor import Tensor, Type


class Step(NamedTuple):
    op: str
    # Values are numbered: the program's inputs, then its steps.
    inputs: tuple[int, ...]
    type: Type
    params: tuple[tuple[str, Any], ...] = ()
    labels: tuple[int, ...] = ()


@dataclass(frozen=True)
class Program:
    inputs: tuple[Type, ...]
    steps: tuple[Step, ...]
    outputs: tuple[int, ...]
    # The inputs that stay on the CPU when the rest is on a GPU.
    on_host: tuple[int, ...] = ()

    def sources(self) -> list[Path]:
        """The Mojo packages and Python files that it calls."""
        values = (value for step in self.steps for _, value in step.params)
        paths = (value.package if isinstance(value, Kernel) else value for value in values)
        return list(dict.fromkeys(path for path in paths if isinstance(path, Path)))

    def fingerprint(self) -> str:
        """Changes with the graph and with the code that it calls, but not with where that code is."""
        text = repr(self)
        for source in self.sources():
            text = text.replace(repr(source), source_digest(source))
        emitter = [source_digest(Path(__file__).with_name(name)) for name in ("in_max.py", "elementwise.py")]
        return hashlib.sha256(repr((text, emitter)).encode()).hexdigest()[:24]


def source_files(source: Path) -> list[Path]:
    """A Python file itself, or a package's Mojo files, without editors' hidden ones."""
    if not source.is_dir():
        return [source]
    return sorted(file for file in source.rglob("*.mojo") if not file.name.startswith("."))


def source_digest(source: Path) -> str:
    files = [(file, file.stat()) for file in source_files(source)]
    return _digest(source, tuple((file, s.st_mtime_ns, s.st_ctime_ns, s.st_size) for file, s in files))


@cache
def _digest(source: Path, files: tuple[tuple[Path, int, int, int], ...]) -> str:
    contents = [(file.relative_to(source).as_posix(), file.read_bytes()) for file, *_ in files]
    return hashlib.sha256(repr(contents).encode()).hexdigest()[:20]


def step_of(t: Tensor, inputs: Sequence[int], labels: tuple[int, ...] = ()) -> Step:
    return Step(t.op, tuple(inputs), t.type, tuple(sorted(t.params.items())), labels)
