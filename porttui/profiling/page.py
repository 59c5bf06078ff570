"""A result as one HTML page, which needs no other file and runs no script."""

import html
from collections.abc import Iterator, Sequence
from string import Template
from typing import Any

from porttui.profiling import tables
from porttui.profiling.figures import milliseconds
from porttui.records.timing import Profile, Timing
from porttui.records.traces import Event, Report, TraceReport
from porttui.text import printable
from porttui.toolchain import TEMPLATES

# Longer tables start folded.
_OPEN_ROWS = 40
_MOST_BARS = 12
# Thinner spans, as a share of the timeline, could not be seen.
_THINNEST = 1e-4


def _text(value: object) -> str:
    return html.escape(printable(value))


def _table(table: tables.Table) -> str:
    def line(tag: str, cells: Any) -> str:
        drawn = (f"<{tag}{' class=n' * (i in table.right)}>{_text(c)}</{tag}>" for i, c in enumerate(cells))
        return f"<tr>{''.join(drawn)}</tr>\n"

    body = "".join(line("td", row) for row in table.rows)
    return (
        f"<details{' open' * (len(table.rows) <= _OPEN_ROWS)}><summary>{_text(table.title)}</summary>"
        f"<div class=wide><table><thead>{line('th', table.headings)}</thead>{body}</table></div></details>"
    )


def _bar(side: str, ms: float | None, longest: float) -> str:
    width = 85 * (ms or 0) / longest
    return f'<div class=bar><i class="{_text(side)}" style="width:{width:.2f}%"></i>{milliseconds(ms)}</div>'


def _bars(result: Timing) -> Iterator[str]:
    sides = {name: side for name, side in result.sides.items() if side.median_ms}
    longest = max(side.median_ms or 0 for side in sides.values())
    yield "<div class=chart>"
    for name, side in sides.items():
        yield f"<span>{_text(side.label)}</span>{_bar(name, side.median_ms, longest)}"
    yield "</div>"
    ops = result.ops if isinstance(result, Profile) else []
    rows = sorted(ops, key=lambda row: -max(row.port_ms or 0, row.torch_ms or 0))
    if rows:
        longest = max(rows[0].port_ms or 0, rows[0].torch_ms or 0)
        yield "<h2>Where the time goes</h2><div class=chart>"
        for row in rows[:_MOST_BARS]:
            pair = _bar("port", row.port_ms, longest) + _bar("torch", row.torch_ms, longest)
            yield f"<span>{_text(row.op)}</span><div>{pair}</div>"
        yield "</div>"


def _timeline(events: Sequence[Event]) -> Iterator[str]:
    end = max(event.start_us + event.us for event in events)
    lanes: dict[tuple[str, str], list[str]] = {}
    for event in (event for event in events if event.us > _THINNEST * end):
        style = f"left:{100 * event.start_us / end:.3f}%;width:{100 * event.us / end:.3f}%"
        title = _text(f"{event.name} {event.module}: {milliseconds(event.us / 1e3)}")
        colour = {"op": event.side, "inner": "inner", "fallback": "torch"}.get(event.kind, "other")
        span = f'<i class="{_text(colour)}" style="{style}" title="{title}"></i>'
        lanes.setdefault((event.side, event.lane), []).append(span)
    yield f"<h2>One run, {milliseconds(end / 1e3)} from left to right</h2><div class=chart>"
    for (side, lane), spans in sorted(lanes.items()):
        label = f"{'PyTorch' if side == 'torch' else side}, {lane}"
        yield f"<span>{_text(label)}</span><div class=lane>{''.join(spans)}</div>"
    yield "</div>"


def timeline_of(result: Report) -> Sequence[Event]:
    return result.timeline if isinstance(result, Profile | TraceReport) else ()


def as_html(result: Report) -> str:
    charts = [*_bars(result)] if isinstance(result, Timing) else []
    charts += _timeline(result.timeline) if isinstance(result, Profile) and result.timeline else []
    return Template((TEMPLATES / "report" / "page.html.tmpl").read_text()).substitute(
        title=_text(result.name),
        verdict="summary" if result.ok else "summary bad",
        summary=_text(result.summary),
        remarks="".join(f"<li>{_text(remark)}</li>" for remark in tables.remarks(result)),
        charts="\n".join(charts),
        tables="\n".join(map(_table, tables.all_of(result))),
        conditions="<br>".join(map(_text, tables.conditions(result))),
    )
