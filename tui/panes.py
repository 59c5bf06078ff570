"""Panes that repaint only what has changed. Laying out and painting the whole screen outlasts a key press."""

from collections.abc import Callable, Sequence
from functools import cached_property

from rich.console import Group, RenderableType
from rich.style import Style
from rich.text import Text
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.widget import Widget
from textual.widgets import Static


def set_title(pane: Widget, title: Text, shown: dict[Widget, Text]) -> None:
    """`shown` remembers the titles, as setting one repaints its whole pane."""
    if shown.get(pane) != title:
        pane.border_title = shown[pane] = title


class Lines(Static):
    """A few lines of text, laid out again only when their number changes."""

    _shown: tuple[Sequence[Text], int] = ((), 0)
    _height = 0

    def show(self, lines: Sequence[Text], width: int) -> None:
        if (lines, width) != self._shown:
            height = sum(len(line.wrap(self.app.console, max(width, 1))) for line in lines)
            self.update(Group(*lines), layout=height != self._height)
            self._shown, self._height = (lines, width), height


class Pane(ScrollView, can_focus=True):
    def hold(self, lines: int) -> None:
        """A change of size lays the screen out again, so content that fits has none."""
        self.virtual_size = Size(0, lines if lines > self.size.height else 0)

    @cached_property
    def base_style(self) -> Style:
        return self.rich_style

    def notify_style_update(self) -> None:
        super().notify_style_update()
        vars(self).pop("base_style", None)


class Details(Pane):
    def __init__(self, resized: Callable[[], None]) -> None:
        super().__init__(id="details")
        self._resized = resized
        self._strips: list[Strip] = []

    def on_resize(self) -> None:
        self._resized()

    @property
    def width(self) -> int:
        """0 while it is hidden."""
        return self.scrollable_content_region.width

    def show(self, content: RenderableType) -> None:
        console = self.app.console
        options = console.options.update(width=self.width, highlight=False, markup=False).reset_height()
        old, self._strips = self._strips, Strip.from_lines(console.render_lines(content, options, pad=False))
        self.hold(len(self._strips))
        for y in range(self.scroll_offset.y, self.scroll_offset.y + self.size.height):
            if old[y : y + 1] != self._strips[y : y + 1]:
                self.refresh_line(y)

    def render_line(self, y: int) -> Strip:
        index, style = y + self.scroll_offset.y, self.base_style
        strip = self._strips[index] if index < len(self._strips) else Strip([])
        return strip.apply_style(style).adjust_cell_length(self.width, style)
