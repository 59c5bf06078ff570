"""Drive the screen by keys, and read it as the user does."""

import asyncio
import time
from contextlib import asynccontextmanager

from porttui.tui.app import PortApp


class Driver:
    def __init__(self, app, pilot):
        self.app, self.press = app, pilot.press

    @property
    def text(self):
        return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    def row(self, label):
        """The tree's line for `label`, without the pane beside it."""
        cells = (line.split("│")[1] for line in self.text.splitlines() if line.startswith("│"))
        return next((cell for cell in cells if f" {label} " in cell), "")

    async def until(self, wanted, seconds=900):
        """Wait for some text, or for a function to hold. The limit only ends a hang."""
        deadline = time.monotonic() + seconds
        while not (wanted() if callable(wanted) else wanted in self.text):
            assert time.monotonic() < deadline, f"waited for {wanted!r} in:\n{self.text}"
            await asyncio.sleep(0.1)

    async def idle(self):
        """Wait for the jobs to end, and for the watcher to have nothing more to say."""
        quiet = 0
        while quiet < 8:
            await asyncio.sleep(0.1)
            quiet = 0 if self.app.jobs.current else quiet + 1


@asynccontextmanager
async def screen(folder, size=(130, 44), model=None):
    app = PortApp(folder, model)
    async with app.run_test(size=size) as pilot:
        yield Driver(app, pilot)
