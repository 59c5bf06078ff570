"""Time the port beside PyTorch eager, torch.compile and onnxruntime, in one run with the same threads.

    python benchmarks/speed.py FOLDER [NAME...] [--batches 1 8] [--prepare] [--no-compile]

Projects and results are kept in FOLDER, so an interrupted run resumes; delete FOLDER/*/result.json to time
again. `--prepare` only imports and compiles, which needs no idle machine.
"""

import json
import statistics
import time
from pathlib import Path

import networks
import torch
from commands import parser_for, porttui
from torch.utils.flop_counter import FlopCounterMode

FACTORY = """import sys

sys.path.insert(0, {here!r})
import networks


def build():
    return networks.build({name!r}, {batch})
"""
PEERS = ("torch", "compile", "onnxruntime")


def project(root, name, batch):
    folder = root / f"{name}-{batch}"
    if not (folder / "port.toml").exists():
        folder.mkdir(parents=True, exist_ok=True)
        here = str(Path(__file__).resolve().parent)
        (folder / "model.py").write_text(FACTORY.format(here=here, name=name, batch=batch))
        (folder / "port.toml").write_text('[model]\npath = "model.py:build"\n')
    return folder


def gigaflops(name, batch):
    """Of convolutions and matrix products, done the plain way."""
    net, inputs = networks.build(name, 1)
    with (
        torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH),
        FlopCounterMode(display=False) as count,
    ):
        net(*inputs)
    return count.get_total_flops() * batch / 1e9


def matmul_peak():
    """GFLOP/s: the best of numpy's and PyTorch's BLAS on a large product."""
    square, best = torch.randn(2048, 2048), float("inf")
    for matrix in [square] * 8 + [square.numpy()] * 8:
        started = time.perf_counter()
        matrix @ matrix
        best = min(best, time.perf_counter() - started)
    return 2 * 2048**3 / best / 1e9


def main():
    parser = parser_for(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=networks.NAMES)
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 8])
    parser.add_argument("--prepare", action="store_true")
    parser.add_argument("--no-compile", action="store_true", help="leave torch.compile out")
    arguments = parser.parse_args()
    projects = {(n, b): project(arguments.folder, n, b) for b in arguments.batches for n in arguments.names}
    if arguments.prepare:
        for folder in projects.values():
            result = porttui(folder, "run", "--optimised", "--require-max")
            print(
                folder.name,
                f"compiled in {result['compile_seconds']} s, error {result['outputs'][0]['error']:.1e}",
                flush=True,
            )
        return

    # The best so far, as the results may come from several sittings.
    best = arguments.folder / "peak.json"
    peak, ratios = max(matmul_peak(), json.loads(best.read_text()) if best.exists() else 0), []
    best.write_text(json.dumps(peak))
    print(f"Matmul peak: {peak:.0f} GFLOP/s. Times are medians in ms, memory is peak MB.\n")
    print("| model | batch | port | eager | torch.compile | onnxruntime ", end="")
    print("| port / fastest peer | of peak | memory: port, eager |")
    print("|---" * 9 + "|")
    for (name, batch), folder in projects.items():
        if not (stored := folder / "result.json").exists():
            result = porttui(folder, "bench", *([] if arguments.no_compile else ["--compile"]))
            stored.write_text(json.dumps({**result, "gigaflops": gigaflops(name, batch)}))
        result = json.loads(stored.read_text())
        times = {side: result["sides"].get(side, {}).get("median_ms") for side in ("port", *PEERS)}
        ratio = times["port"] / min(times[peer] for peer in PEERS if times[peer])
        ratios += [ratio] if name != "mnist" else []
        shown = " | ".join(f"{ms:.4g}" if ms else "not run" for ms in times.values())
        share = result["gigaflops"] / times["port"] * 1e3 / peak
        memory = ", ".join(f"{result['sides'][side]['peak_memory_mb']:.0f}" for side in ("port", "torch"))
        print(f"| {name} | {batch} | {shown} | {ratio:.2f} | {share:.0%} | {memory} |", flush=True)
    if ratios:
        mean = statistics.geometric_mean(ratios)
        print(f"\nWithout mnist: geometric mean {mean:.2f}, worst {max(ratios):.2f}.")


if __name__ == "__main__":
    main()
