"""Check and time porttui on this machine's GPU, beside PyTorch eager, torch.compile and TensorRT.

    python benchmarks/gpu.py FOLDER [MODEL...] [--dtypes float32 float16] [--parts N] [--retry]

It writes FOLDER/report.md, and needs no network. The work comes in parts, each stopped before 8 minutes and
kept in FOLDER, so the same command resumes; `--parts 1` does one and returns. TensorRT and onnxruntime-gpu
are timed if they are installed, and the profile uses nsys if it is.
The report holds nothing of the raw traces.
"""

import json
import subprocess
import sys
from pathlib import Path

from commands import PORTTUI, parser_for

MODELS = ("resnet-50", "vit-small", "interpolator", "windows-1080p")
PART_SECONDS = 460
FACTORY = """import sys

sys.path.insert(0, {here!r})
import gpu_models


def build():
    return gpu_models.build{arguments!r}
"""
# In order. Each leaves in the caches what the next would otherwise spend its time on.
STAGES = {
    "quick": ("run", "--require-max"),
    "optimised": ("run", "--require-max", "--optimised"),
    "compile": ("bench", "--compile", "--rounds", "8"),
    "bench": ("bench", "--compile", "--peers", "all"),
    "profile": ("profile",),
}
SIDES = ("port", "torch", "compile", "onnxruntime", "tensorrt")


def project(folder, device, *arguments):
    """`arguments` are those of `gpu_models.build`."""
    folder.mkdir(parents=True, exist_ok=True)
    here = str(Path(__file__).resolve().parent)
    (folder / "model.py").write_text(FACTORY.format(here=here, arguments=arguments))
    (folder / "port.toml").write_text(f'[model]\npath = "model.py:build"\n\n[run]\ndevice = "{device}"\n')
    return folder


def run_part(folder, command):
    with subprocess.Popen([*PORTTUI, *command, "--json"], cwd=folder, stdout=subprocess.PIPE) as child:
        try:
            printed = child.communicate(timeout=PART_SECONDS)[0]
        except subprocess.TimeoutExpired:
            child.terminate()
            child.communicate()
            return {"ok": False, "error": {"message": f"stopped after {PART_SECONDS} s"}}
    return (
        json.loads(printed) if printed else {"ok": False, "error": {"message": f"status {child.returncode}"}}
    )


def problem(result):
    return result.get("error", {}).get("message") or result.get("summary") or "a check failed"


def checked(result):
    if not result or "outputs" not in result:
        return "FAILED" if result else "not run"
    error = max(output["error"] or 0 for output in result["outputs"])
    return f"{'matches' if result['ok'] else 'DIFFERS'}, {error:.1e}"


def table(headings, rows):
    return ["", *("| " + " | ".join(row) + " |" for row in [headings, ["---"] * len(headings), *rows]), ""]


def timed(side):
    if not side or side["median_ms"] is None:
        return "not run"
    return f"{side['median_ms']:.4g}" + " (on the CPU)" * side["label"].endswith("on the CPU")


def report(doctor, results):
    lines = ["# porttui on a GPU", ""]
    lines += [f"- {check['name']}: {check['detail']}" for check in doctor.get("checks", ())]
    lines += ["- " + ", ".join(f"{name} {number}" for name, number in doctor.get("versions", {}).items())]
    rows = [
        [name, *(checked(parts.get(build)) for build in ("quick", "optimised"))]
        for name, parts in results.items()
    ]
    lines += ["", "## Values, against PyTorch", *table(["model", "quick build", "optimised build"], rows)]
    rows, notes = [], []
    for name, parts in results.items():
        sides = (parts.get("bench") or {}).get("sides") or (parts.get("compile") or {}).get("sides", {})
        rows.append([name, *(timed(sides.get(side)) for side in SIDES)])
        notes += [
            f"{name}, {side['label']}: {side['reason']}" for side in sides.values() if side.get("reason")
        ]
        notes += [f"{name}, {stage}: {problem(part)}" for stage, part in parts.items() if not part["ok"]]
        notes += [notice for part in parts.values() for notice in part.get("notices", ())]
    lines += [
        "## Median milliseconds",
        *table(["model", "port", "eager", "torch.compile", "onnxruntime", "TensorRT"], rows),
    ]
    for name, parts in results.items():
        if ops := parts.get("profile", {}).get("ops"):
            rows = [
                [op["op"], *(f"{op[key]:.3g}" if op[key] else "-" for key in ("port_ms", "torch_ms"))]
                for op in ops[:12]
            ]
            lines += [
                f"## Profile of {name}, by {parts['profile']['profiler']}",
                *table(["op", "port", "eager"], rows),
            ]
    return "\n".join(
        [*lines, *["## Notes", ""] * bool(notes), *(f"- {note}" for note in dict.fromkeys(notes)), ""]
    )


def main():
    parser = parser_for(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "models", nargs="*", default=MODELS, metavar="MODEL", help=", ".join([*MODELS, "tiny"])
    )
    parser.add_argument(
        "--dtypes", nargs="+", default=["float32", "float16"], choices=["float32", "float16", "bfloat16"]
    )
    parser.add_argument("--device", default="gpu")
    parser.add_argument("--parts", type=int, default=sys.maxsize, help="stop after so many")
    parser.add_argument("--retry", action="store_true", help="run the parts that failed again")
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - {*MODELS, "tiny"}:
        parser.error(f"unknown models: {', '.join(sorted(unknown))}")
    left, waiting = arguments.parts, 0

    def part(folder, stage, command):
        nonlocal left, waiting
        file = folder / f"{stage}.json"
        result = json.loads(file.read_text()) if file.exists() else None
        if result is None or (not result["ok"] and (arguments.retry or stage == "doctor")):
            if left <= 0:
                waiting += 1
                return result
            print(f"{folder.name}: {stage}", flush=True)
            left, result = left - 1, run_part(folder, command)
            file.with_suffix(".partial").write_text(json.dumps(result))
            file.with_suffix(".partial").replace(file)
        return result

    doctor = part(project(arguments.folder / "doctor", arguments.device, "tiny"), "doctor", ["doctor"]) or {}
    results = {}
    for model in arguments.models if doctor.get("ok") else ():
        for dtype in arguments.dtypes:
            folder = project(arguments.folder / f"{model}-{dtype}", arguments.device, model, dtype)
            parts = {stage: part(folder, stage, command) for stage, command in STAGES.items()}
            results[folder.name] = {stage: result for stage, result in parts.items() if result}
    (file := arguments.folder / "report.md").write_text(report(doctor, results))
    for check in doctor.get("checks", ()):
        if check["required"] and not check["ok"]:
            print(f"{check['name']}: {check['detail']} {check['hint']}")
    print(f"Wrote {file}." + f" {waiting} parts are left: run it again." * bool(waiting))
    return int(not doctor.get("ok") or any(not p["ok"] for parts in results.values() for p in parts.values()))


if __name__ == "__main__":
    sys.exit(main())
