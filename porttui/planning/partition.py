"""Group nodes into few, large MAX segments, in linear time."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)


def partition(
    nodes: Sequence[Node], producers: Callable[[Node], Iterable[Node]], is_inside: Callable[[Node], bool]
) -> list[list[Node]]:
    """Stages to run in order, each wholly inside or wholly outside. `nodes` is sorted, producers first.

    Stages alternate, and each node joins the earliest of its kind that comes no sooner than its producers.
    So no edge points backwards, and no order that starts with the same kind has fewer stages.
    """

    def staged(starts_inside: bool) -> list[list[Node]]:
        numbers: dict[Node, int] = {}
        stages: dict[int, list[Node]] = {}
        for node in nodes:
            earliest = max((numbers[producer] for producer in producers(node)), default=0)
            numbers[node] = earliest + ((earliest % 2 == 0) != (is_inside(node) == starts_inside))
            stages.setdefault(numbers[node], []).append(node)
        return [stages[number] for number in sorted(stages)]

    return min(staged(True), staged(False), key=lambda s: (sum(is_inside(stage[0]) for stage in s), len(s)))
