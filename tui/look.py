"""Colours, glyphs and words. Each status has a glyph and a word, so colour is never needed to read it."""

from collections.abc import Iterable, Mapping

from rich.table import Table
from rich.text import Text
from rich.theme import Theme as RichTheme
from textual.color import Color
from textual.theme import Theme

from porttui.text import printable

DARK = Theme(
    name="porttui-dark",
    primary="#7aa2f7",
    secondary="#7dcfff",
    accent="#ff9e64",
    success="#9ece6a",
    warning="#e0af68",
    error="#f7768e",
    foreground="#c8d0e8",
    background="#16171f",
    surface="#1c1e29",
    panel="#272b3d",
    dark=True,
)
LIGHT = Theme(
    name="porttui-light",
    primary="#2959aa",
    secondary="#0f6c8c",
    accent="#b4530a",
    success="#33701c",
    warning="#8a6100",
    error="#b3233f",
    foreground="#2a2e3d",
    background="#f7f7fa",
    surface="#eeeff4",
    panel="#dcdee8",
    dark=False,
)

# Glyph, word and style.
PLACES = {"max": ("●", "MAX", "max"), "mojo": ("◆", "Mojo", "mojo"), "fallback": ("!", "torch", "warn")}
HEIGHTS = "▁▂▃▄▅▆▇█"
MIXED = ("◐", "mixed", "warn")
CHECKS = {
    "fail": ("✗ FAILS", "bad"),
    "stale": ("~ stale", "warn"),
    "inconclusive": ("? unclear", "warn"),
    "untested": ("· untested", "faint"),
    "pass": ("✓ pass", "good"),
}


def named_styles(variables: Mapping[str, str], no_colour: bool) -> RichTheme:
    """The style names that the screen's text uses, in the colours of the current theme."""
    colours = {"good": "success", "bad": "error", "warn": "warning", "max": "primary", "mojo": "accent"}
    styles = {name: Color.parse(variables[colour]).rich_color.name for name, colour in colours.items()}
    if no_colour:  # Turned to grey, red would be the faintest text of all.
        styles = dict.fromkeys(styles, "not dim") | {"bad": "bold"}
    return RichTheme({**styles, "faint": "dim", "key": f"bold {styles['mojo']}", "title": "bold"})


def text(value: object, style: str = "") -> Text:
    """The one way in for text from a model, a file or a tool: no markup, and no control characters."""
    return Text(printable(value), style)


def line(*parts: str | Text | tuple[object, str]) -> Text:
    """Parts side by side; a pair is (text, style)."""
    pieces = (p if isinstance(p, Text) else text(p) if isinstance(p, str) else text(*p) for p in parts)
    return Text.assemble(*pieces)


def heading(title: str) -> Text:
    return line("\n", (title, "title"))


def check_mark(check: str) -> Text:
    return text(*CHECKS.get(check, CHECKS["untested"]))


def grid(rows: Iterable[Iterable[str | Text]], right: Iterable[int] = (), wrap: int = -1) -> Table:
    """Aligned columns. Column `wrap` takes up the slack and folds."""
    cells = [[cell if isinstance(cell, Text) else text(cell) for cell in row] for row in rows]
    table, count = Table.grid(padding=(0, 2)), max(map(len, cells), default=1)
    for index in range(count):
        justify = "right" if index in right else "left"
        table.add_column(justify=justify, overflow="fold", no_wrap=index != wrap % count)  # type: ignore[arg-type]
    for row in cells:
        table.add_row(*row)
    return table


def bar(share: float, width: int, style: str) -> Text:
    halves = round(2 * width * min(max(share, 0.0), 1.0))
    return Text(("━" * (halves // 2) + "╸" * (halves % 2)).ljust(width), style)
