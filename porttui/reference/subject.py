"""The user's live module, and how it is called."""

from typing import Any, NamedTuple

import torch


class Subject(NamedTuple):
    """A module as it was before its first call, the method that is ported, and calls of it in order."""

    net: torch.nn.Module
    method: str
    calls: list[tuple[tuple[Any, ...], dict[str, Any]]]
