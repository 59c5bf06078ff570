"""What can go wrong, in words for the caller."""


class PackageError(Exception):
    """The package's files are damaged, or it cannot be compiled or run on this machine."""


class InputError(ValueError):
    """The inputs are not what the model takes."""
