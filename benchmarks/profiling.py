"""Check the profiler itself.

    python benchmarks/profiling.py coverage PROJECT...   the attributed share, and the total against bench
    python benchmarks/profiling.py delay FOLDER          whether a known delay is found, in demos made there
    python benchmarks/profiling.py itself PROJECT        how often the quick build differs from itself

PORTTUI_NSYS picks the nsys. Run it on an idle machine.
"""

from pathlib import Path

from commands import parser_for, porttui

DELAY_MS = 20
MARK = '        with NvtxRange("correlate"):\n'
SPIN = f"""        with NvtxRange("delay"):
            var until = perf_counter_ns() + {DELAY_MS} * 1_000_000
            while perf_counter_ns() < until:
                pass
"""


def coverage(folders):
    print("| model | side | attributed | of it to ops | traced ms | bench ms | difference | other load |")
    print("|---" * 8 + "|")
    for folder in folders:
        bench, profile = porttui(folder, "bench"), porttui(folder, "profile")
        for name in ("port", "torch"):
            side, median = profile["sides"][name], bench["sides"][name]["median_ms"]
            in_ops = sum(r[f"{name}_share"] or 0 for r in profile["ops"] if r["kind"] in ("op", "extra"))
            print(
                f"| {folder.name} | {name} | {side['attributed']:.1%} | {in_ops:.1%} "
                f"| {side['traced_ms']:.4g} | {median:.4g} | {side['traced_ms'] / median - 1:+.1%} "
                f"| {max(bench['busy'], profile['busy']):.0%} |",
                flush=True,
            )


def delay(folders):
    [root] = folders
    times = []
    for name in ("plain", "delayed"):
        folder = root / name
        if not (folder / "port.toml").exists():
            folder.mkdir(parents=True, exist_ok=True)
            porttui(folder, "init", "--demo")
            if name == "delayed":
                kernel = folder / "kernels/correlate/kernel.mojo"
                source = kernel.read_text().replace(MARK, SPIN + MARK)
                kernel.write_text(
                    source.replace("from .nvtx", "from std.time import perf_counter_ns\nfrom .nvtx")
                )
        result = porttui(folder, "profile")
        [row] = [row for row in result["ops"] if row["op"] == "demo::correlate"]
        times.append(row["port_ms"])
    inner = {part["name"]: round(part["ms"], 2) for part in row["inner"]}
    print(f"First row: {result['ops'][0]['op']}. Next op: {result['next'][0]['op']}. Inside it: {inner}")
    print(f"A delay of {DELAY_MS} ms was measured as {times[1] - times[0]:.2f} ms.")


def itself(folders, runs=20):
    from porttui.profiling.figures import in_words
    from porttui.profiling.measuring import measure
    from porttui.running.checked import open_tested_port

    for folder in folders:
        port, same = open_tested_port(folder.resolve()), 0
        for _ in range(runs):
            result, _ = measure(port, ["port", "port#2"], rounds=16, quick=True)
            found = result.speed_up["port#2"]
            same += found.verdict == "no clear difference"
            print(f"{in_words(found)}, other load {result.busy:.0%}", flush=True)
        print(f"{folder.name}: no clear difference in {same} runs of {runs}.")


if __name__ == "__main__":
    checks = {check.__name__: check for check in (coverage, delay, itself)}
    parser = parser_for(__doc__)
    parser.add_argument("check", choices=checks)
    parser.add_argument("folders", nargs="+", type=Path)
    arguments = parser.parse_args()
    checks[arguments.check](arguments.folders)
