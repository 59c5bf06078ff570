"""The PSNR of each frame of the last clip that was compared, in which drift shows as a slope."""

import math
from collections.abc import Iterator

from rich.text import Text

from porttui.text import plural
from porttui.tui.look import HEIGHTS, check_mark, heading, line, text
from porttui.tui.view import View

_ROWS = 6
# In dB. A plot of less would make rounding look like drift.
_LEAST_RANGE = 20
_MARGIN = len("200 dB ")


def draw_clip(view: View) -> Iterator[Text]:
    if not (run := view.snapshot.clip) or not (clip := run.clip) or not clip.psnr:
        return
    state = (
        "stale"
        if run.stale
        else "fail"
        if not run.match
        else "pass"
        if view.snapshot.runs_on_max
        else "untested"
    )
    yield heading("PSNR by frame") + text(f"  {run.inputs}, against {run.reference}", "faint")
    wrong = "" if clip.first_wrong is None else f"; differs from frame {clip.first_wrong + 1} on"
    yield line(check_mark(state), f"  {plural(clip.frames, 'frame')}; lowest {min(clip.psnr):.0f} dB{wrong}")
    count, room = len(clip.psnr), max(view.width - _MARGIN, 10)
    width = room if count > room else count * min(room // count, 4)
    starts = [count * cell // width for cell in range(width + 1)]
    # The worst of each cell's frames, so that one bad frame survives.
    cells = [min(clip.psnr[starts[cell] : max(starts[cell + 1], starts[cell] + 1)]) for cell in range(width)]
    top = math.ceil(max(cells) / 10) * 10
    bottom = min(math.ceil(min(cells) / 10) * 10 - 10, top - _LEAST_RANGE)
    eighths = [max(round((psnr - bottom) / (top - bottom) * _ROWS * 8), 1) for psnr in cells]
    wrong_from = math.inf if clip.first_wrong is None else clip.first_wrong * count // clip.frames
    styles = ["bad" if max(starts[c + 1] - 1, starts[c]) >= wrong_from else "max" for c in range(width)]
    for row in reversed(range(_ROWS)):
        label = {_ROWS - 1: f"{top} dB ", 0: f"{bottom} dB "}.get(row, "")
        glyphs = (HEIGHTS[min(n - 8 * row, 8) - 1] if n > 8 * row else " " for n in eighths)
        yield line((label.rjust(_MARGIN), "faint"), *zip(glyphs, styles, strict=True))
    if clip.frames > 1:
        yield text(" " * _MARGIN + "1" + str(clip.frames).rjust(width - 1), "faint")
