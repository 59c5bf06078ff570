"""Typed results. A job returns one, its JSON is derived from it, and its printers read it back.

The screen imports this package before its first paint, so nothing here may import anything slow.
"""

from typing import Any, TypeVar

import msgspec

Json = dict[str, Any]


class Record(msgspec.Struct, omit_defaults=True):
    """A dataclass that is checked as it is read. A field is left out of the JSON while it has its default."""


R = TypeVar("R", bound=Record)


def as_json(record: Record) -> Json:
    return dict(msgspec.to_builtins(record, enc_hook=lambda scalar: scalar.item()))  # NumPy's.


def read(kind: type[R], value: Json) -> R:
    """Raises ValueError if a field is missing or of another type. Unknown fields are ignored."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None
