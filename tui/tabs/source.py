"""Source files in context, with messages under the lines that they are about."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from textwrap import dedent

from rich.text import Text

from porttui.text import printable
from porttui.tui.look import line

MAX_BYTES = 2**20
# As wide as a mark and a line number.
_MARGIN = " " * 6
# A line longer than this many rows is data, and is cut short.
_MOST_ROWS = 4


@lru_cache(maxsize=32)
def _highlighted(code: str, language: str, is_dark: bool) -> list[Text]:
    from rich.syntax import Syntax  # Pygments is slow to import, and the first paint does not need it.

    syntax = Syntax("", language, theme="ansi_dark" if is_dark else "ansi_light")
    return list(syntax.highlight(code).split("\n"))


def _folded(source: Text, width: int) -> list[Text]:
    if len(source) <= width:
        return [source]
    kept = source.copy()
    kept.truncate(_MOST_ROWS * width, overflow="ellipsis")
    return list(kept.divide(range(width, len(kept), width)))


def listing(
    file: Path, first: int, last: int, is_dark: bool, marks: Mapping[int, str], width: int
) -> Iterator[Text]:
    """Lines `first` to `last`. `marks` picks out lines by number, each with a message or none."""
    try:
        if not file.is_file() or file.stat().st_size > MAX_BYTES:
            raise OSError
        lines = file.read_text("utf-8", "replace").split("\n")
    except (OSError, ValueError):
        yield line((f"{file.name} cannot be shown: it is not on this machine, or is too large.", "faint"))
        return
    first = max(first, 1)
    code = dedent(printable("\n".join(lines[first - 1 : last])).expandtabs(4))
    for number, source in enumerate(
        _highlighted(code, "mojo" if file.suffix == ".mojo" else "python", is_dark), first
    ):
        mark = ("▶", "bad" if marks[number] else "key") if number in marks else " "
        first_part, *rest = _folded(source, max(width - len(_MARGIN), 1))
        yield line(mark, (f"{number:>4} ", "faint"), first_part)
        yield from (line(("↪ ".rjust(len(_MARGIN)), "faint"), part) for part in rest)
        if marks.get(number):
            yield line(_MARGIN, (marks[number], "bad"))
