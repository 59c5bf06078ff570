#!/usr/bin/env python3
"""Remake docs/screen.png: the demo, really run and profiled. Needs resvg-py and DejaVu Sans Mono."""

import asyncio
import subprocess
import sys
import tempfile
from pathlib import Path

import resvg_py

from porttui.tui.app import PortApp

PICTURE = Path(__file__).parents[1] / "docs" / "screen.png"


async def screenshot(folder):
    app = PortApp(folder, None)
    async with app.run_test(size=(132, 38)) as pilot:
        await pilot.pause(1)
        while app.jobs.current:
            await pilot.pause(1)
        await pilot.press("4")
        await pilot.pause(1)
        return app.export_screenshot(title="porttui")


with tempfile.TemporaryDirectory() as scratch:
    (folder := Path(scratch) / "warpnet").mkdir()
    for command in (["init", "--demo"], ["run"], ["profile"]):
        subprocess.run([sys.executable, "-m", "porttui", *command], cwd=folder, check=True)
    svg = asyncio.run(screenshot(folder)).replace("Fira Code", "DejaVu Sans Mono")
    PICTURE.write_bytes(bytes(resvg_py.svg_to_bytes(svg_string=svg)))
