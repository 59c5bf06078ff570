"""A result as tables of plain text, which the command line, Markdown and HTML all draw."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from porttui.profiling.figures import in_words, milliseconds

Json = dict[str, Any]


class Table(NamedTuple):
    title: str
    headings: Sequence[str]
    rows: list[list[str]]
    # The columns that hold numbers.
    right: Sequence[int] = ()


def _figure(value: float | None, unit: str, digits: int = 0) -> str:
    return "-" if value is None else f"{value:,.{digits}f} {unit}"


def sides(result: Json) -> Table:
    rows = [
        [
            side["label"],
            milliseconds(side["median_ms"]),
            f"{milliseconds(side['low_ms'])} to {milliseconds(side['high_ms'])}",
            in_words(result["speed_up"][name]) if name in result["speed_up"] else "",
            _figure(side["peak_memory_mb"], "MB"),
            f"{side['startup_seconds']:.1f} s, {_figure(side['startup_memory_mb'], 'MB')}",
            "cached" if side.get("compile_seconds") == 0 else _figure(side.get("compile_seconds"), "s", 1),
        ]
        for name, side in result["sides"].items()
        if side["median_ms"] is not None
    ]
    headings = ("side", "median", "10th to 90th", "the port is", "warm memory", "start-up", "compile")
    return Table("Time for one run", headings, rows, (1, 2, 4, 5, 6))


def remarks(result: Json) -> Iterator[str]:
    """What a reader must know beside the times, the accuracy check first."""
    worst = max(result["outputs"], key=lambda output: (not output["match"], output["error"] or 0))
    figures = "" if worst["error"] is None else f": error {worst['error']:.1e}, limit {worst['limit']:.0e}"
    yield f"The outputs {'match' if result['match'] else 'DIFFER from'} {result['reference']}{figures}."
    nodes = result["nodes"]
    yield (
        f"{nodes['total'] - nodes['fallback']:,} of {nodes['total']:,} nodes run on MAX ({result['device']}). "
        f"Each side had {result['threads']} threads and {result['rounds']} turns; intervals are 99%."
    )
    for side in result["sides"].values():
        if side["median_ms"] is None:
            yield f"{side['label']} was not timed: {side['reason'].rstrip('.')}."
    if result["is_busy"]:
        yield f"The machine was busy: other work took {result['busy']:.0%} of its cores."
