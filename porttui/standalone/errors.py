"""What can go wrong, in words for the caller."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import PorttuiError


class PackageError(Exception):
    """The package's files are damaged, or it cannot be compiled or run on this machine."""


class CompileFailed(PackageError):
    """MAX cannot compile this build of the model."""


class InputError(ValueError):
    """The inputs are not what the model takes."""


@contextmanager
def raising(kind: type[PackageError] = PackageError, advice: str = "") -> Iterator[None]:
    """The runtime's hints name porttui's commands, which a package does not have."""
    try:
        yield
    except PorttuiError as error:
        raise kind(f"{error.message} {advice}".strip()) from None
