"""When each value of a sequence of steps can be freed. Exports ship this file."""

from collections.abc import Hashable, Iterable
from typing import TypeVar

Value = TypeVar("Value", bound=Hashable)


def freed_after(uses: Iterable[Iterable[Value]], kept: Iterable[Value] = ()) -> list[list[Value]]:
    """Given what each step reads and writes, the values that no later step needs and that are not `kept`."""
    seen, freed = set(kept), []
    for used in reversed(list(uses)):
        freed.append([value for value in dict.fromkeys(used) if value not in seen])
        seen.update(freed[-1])
    return freed[::-1]
