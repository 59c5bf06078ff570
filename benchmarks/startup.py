"""Time from starting `porttui` on a project to its tree being painted, against an empty Textual app.

python benchmarks/startup.py [PROJECT] [--rounds 15]

PROJECT is the demo unless given.
"""

import argparse
import statistics
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tests"))
from robustness.terminal import PORTTUI, Terminal  # noqa: E402

LIMIT = 1.5
EMPTY = """
from textual.app import App
from textual.widgets import Static

class Empty(App):
    def compose(self):
        yield Static("painted")

Empty().run()
"""


def first_paint(command, folder, wanted):
    started = time.perf_counter()
    with Terminal(command, folder) as terminal:
        terminal.expect(wanted)
        seconds = time.perf_counter() - started
    time.sleep(0.3)  # For the job that it started to be ended.
    return seconds * 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project", nargs="?", type=Path, default=ROOT)
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    subprocess.run([*PORTTUI, "report"], cwd=options.project, check=True, capture_output=True)
    sides = {"empty app": ([sys.executable, "-P", "-c", EMPTY], "painted"), "porttui": (PORTTUI, "On MAX")}
    times = {name: [] for name in sides}
    for _ in range(options.rounds):
        for name, (command, wanted) in sides.items():
            times[name].append(first_paint(command, options.project, wanted))
    for name, found in times.items():
        print(f"{name:10} median {statistics.median(found):4.0f} ms ({min(found):.0f} to {max(found):.0f})")
    ratio = statistics.median(times["porttui"]) / statistics.median(times["empty app"])
    print(f"ratio {ratio:.2f}, limit {LIMIT}")
    return ratio > LIMIT


if __name__ == "__main__":
    sys.exit(main())
