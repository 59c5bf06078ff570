"""A result as tables of plain text, which the command line, Markdown and HTML all draw."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from porttui.profiling.figures import CONFIDENCE, error_and_limit, in_words, milliseconds, worst_output

Json = dict[str, Any]
# The ways to list a profile, and the field that holds each.
VIEWS = {"type": "ops", "op": "groups", "module": "modules"}
_PLACES = {"max": "MAX", "mojo": "Mojo", "fallback": "fallback", "mixed": "mixed", None: ""}


class Table(NamedTuple):
    title: str
    headings: Sequence[str]
    rows: list[list[str]]
    # The columns that hold numbers.
    right: Sequence[int] = ()


def _figure(value: float | None, unit: str, digits: int = 0) -> str:
    return "-" if value is None else f"{value:,.{digits}f}{unit}"


def _share(value: float | None) -> str:
    return "" if value is None else f"{value:.1%}"


def sides(result: Json) -> Table:
    rows = [
        [
            side["label"],
            milliseconds(side["median_ms"]),
            f"{milliseconds(side['low_ms'])} to {milliseconds(side['high_ms'])}",
            in_words(result["speed_up"][name]) if name in result["speed_up"] else "",
            _figure(side["peak_memory_mb"], " MB"),
            f"{side['startup_seconds']:.1f} s, {_figure(side['startup_memory_mb'], ' MB')}",
            "cached" if side.get("compile_seconds") == 0 else _figure(side.get("compile_seconds"), " s", 1),
        ]
        for name, side in result["sides"].items()
        if side["median_ms"] is not None
    ]
    headings = ("side", "median", "10th to 90th", "the port is", "warm memory", "start-up", "compile")
    # A profiler's buffers and our tracing would count as the sides' memory and start-up.
    width = 4 if "profiler" in result else len(headings)
    return Table("Time for one run", headings[:width], [row[:width] for row in rows], (1, 2, 4, 5, 6))


def remarks(result: Json) -> Iterator[str]:
    """What a reader must know beside the times, the accuracy check first."""
    if not result.get("sides"):
        yield from result.get("remarks", [])
        return
    figures = error_and_limit(worst_output(result))
    yield f"The outputs {'match' if result['match'] else 'DIFFER from'} {result['reference']}{figures}."
    total, left = result["nodes"]["total"], result["nodes"]["fallback"]
    yield (
        f"{total - left:,} of {total:,} nodes run on MAX ({result['device']}). "
        f"Each side had {result['threads']} threads and {result['rounds']} turns; "
        f"intervals are {CONFIDENCE:.0%}."
    )
    for side in result["sides"].values():
        if side["median_ms"] is None:
            yield f"{side['label']} was not timed: {side['reason'].rstrip('.')}."
    if "profiler" in result:
        tool = f"Nsight Systems {result['nsys']}" if result["profiler"] == "nsys" else "porttui's own timers"
        yield f"The rows come from {tool}. PyTorch's are {result['sides']['torch']['rows_from']}."
        yield from (island["why"] for island in result["islands"])
    if result["is_busy"]:
        yield f"The machine was busy: other work took {result['busy']:.0%} of its cores."


def _summed(rows: Sequence[Json], op: str) -> Json:
    fields = [f"{side}_{unit}" for side in ("port", "torch") for unit in ("ms", "share")]
    sums = {field: sum(row[field] or 0 for row in rows) for field in fields}
    return {
        "op": op,
        "module": op,
        "where": "",
        "depth": 0,
        "runs_on": None,
        "shapes": "",
        "inner": [],
        **sums,
    }


def breakdown(result: Json, view: str, most: int | None = None) -> Table:
    """With `most`, the rows that matter least are summed into one."""
    rows = result[VIEWS[view]]
    if chosen := view == "op" and set(result.get("selected") or ()):
        rows = [row for row in rows if not chosen.isdisjoint(row["nodes"])]
    total = _summed([row for row in rows if not row.get("depth")], "total")
    if most and view == "module":
        depths = sorted(row["depth"] for row in rows)
        rows = [row for row in rows if len(depths) <= most or row["depth"] < max(depths[most], 1)]
    elif most:
        ops = [row for row in rows if row["kind"] in ("op", "extra")]
        rest = sorted(ops, key=lambda row: -max(row["port_share"] or 0, row["torch_share"] or 0))[most:]
        hidden = set(map(id, rest if rest[1:] else []))
        rows = [row for row in rows if id(row) not in hidden]
        rows += [_summed(rest, f"{len(rest):,} more rows")] if hidden else []
    names = {"type": ["op"], "op": ["op", "where"], "module": ["module"]}[view]
    lines = []
    for row in [*rows, total]:
        first = [row[name] for name in names]
        if depth := row.get("depth"):
            first = ["  " * depth + row["module"].rpartition(".")[2]]
        times = [
            cell
            for s in ("port", "torch")
            for cell in (milliseconds(row[f"{s}_ms"]), _share(row[f"{s}_share"]))
        ]
        lines.append([*first, _PLACES[row["runs_on"]], str(row.get("calls") or ""), *times, row["shapes"]])
        for inner in row["inner"] if view != "module" else ():
            cells = [f"  {inner['name']}", *[""] * len(names), str(inner["calls"]), milliseconds(inner["ms"])]
            lines.append([*cells, "", "", "", ""])
    headings = [*names, "runs on", "calls", "port", "share", "PyTorch", "share", "shapes"]
    width = len(headings) - (view == "module")
    right = range(len(names) + 1, len(names) + 6)
    return Table(
        f"By {'op type' if view == 'type' else view}", headings[:width], [r[:width] for r in lines], right
    )


def next_ops(result: Json, most: int | None = None) -> Table:
    rows = [[entry["op"], milliseconds(entry["gain_ms"]), entry["why"]] for entry in result["next"][:most]]
    return Table("What to work on next", ("next op", "gain, at most", "why"), rows, (1,))


def ranges(result: Json, most: int | None = None) -> Table:
    """Of a trace made elsewhere."""
    gpu, rows = result["gpu"], result["ops"]
    lines = [
        [row["op"], f"{row['calls']:,}", milliseconds(row["host_ms"]), f"{row['kernels']:,}"]
        + [milliseconds(row[field]) for field in ("kernel_ms", "copy_ms")]
        for row in rows[:most]
    ]
    if len(lines) < len(rows):
        lines.append([f"{len(rows) - len(lines):,} more ranges", *[""] * 5])
    if gpu:
        rest = gpu["unattributed_ns"], gpu["copy_ns"] - gpu["copy_attributed_ns"]
        count = f"{gpu['kernels'] - gpu['attributed_kernels']:,}"
        lines.append(["unattributed", "", "", count, *(milliseconds(time / 1e6) for time in rest)])
    headings, width = ("range", "calls", "on the host", "kernels", "in kernels", "in copies"), 6 if gpu else 3
    return Table("By range, with those inside it", headings[:width], [r[:width] for r in lines], range(1, 6))


def kernels(result: Json) -> Table:
    """Of Nsight Compute."""
    percentages = ("compute_throughput", "memory_throughput", "occupancy", "occupancy_limit")
    rows = [
        [k["kernel"], k["grid"], k["block"], _figure(k["duration_ns"] and k["duration_ns"] / 1e3, " µs", 1)]
        + [_figure(k[field], "%", 1) for field in percentages]
        for k in result["kernels"]
    ]
    headings = ("kernel", "grid", "block", "duration", "compute", "memory", "occupancy", "at most")
    return Table("Kernels", headings, rows, range(3, 8))


def all_of(result: Json, views: Sequence[str] = tuple(VIEWS), most: int | None = None) -> list[Table]:
    if "kernels" in result:
        return [kernels(result)]
    if not result["sides"]:
        return [ranges(result, most)]
    if "ops" not in result:
        return [sides(result)]
    found = [sides(result), next_ops(result, most and 5), *(breakdown(result, view, most) for view in views)]
    return [table for table in found if table.rows]


def conditions(result: Json) -> Iterator[str]:
    """When, where and with what a kept run was made."""
    if machine := result.get("machine"):
        computer = f"{machine['cpu']}, {machine['cores']} cores, {machine['system']}"
        yield f"Run {result['run']}, {result['time']}: {computer}."
        yield ", ".join(f"{name} {number}" for name, number in result["versions"].items()) + "."
