"""Check that whole models run on MAX with no fallback, and give the expected outputs, in every format.

    python benchmarks/corpus.py FOLDER [--models MODELS...] [--only PATTERN...] [--cli] [--on-torch]
                                       [--device gpu]

Without --models, the 18 architectures and 25 cases of benchmarks/generators are written to FOLDER first;
that needs the `benchmarks` extra. Each MODELS folder holds a folder per model, as the generators and
benchmarks/models.py write them. Where there is no expected.npz, the run's own reference decides.
FOLDER keeps the projects and the results so far, so an interrupted run resumes.
"""

import fnmatch
import subprocess
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from batching import run_all, summarise
from commands import parser_for, porttui

from porttui.checking.compare import compare
from porttui.jobs import init, report, run, use
from porttui.records import as_json

FORMATS = ("model.onnx", "legacy.onnx", "traced.pt", "model.pt", "model.pt2")


def generated(folder):
    """The folders of the two generators, written unless they are complete."""
    for name in ("architectures", "cases"):
        if not (done := folder / name / "complete").exists():
            script = Path(__file__).parent / "generators" / f"{name}.py"
            subprocess.run([sys.executable, script, folder / name], check=True)
            done.touch()
        yield folder / name


def set_device(project, device):
    file = project / "port.toml"
    file.write_text(file.read_text().replace('device = "cpu"', f'device = "{device}"'))


def in_process(model, project, on_torch, device):
    if not (project / "port.toml").exists():
        init.run(project, str(model), str(model.with_name("inputs.npz")))
        set_device(project, device)
    if on_torch:
        use.run(project, "*", "torch")
    reported = report.run(project)
    ran = run.run(project, outputs=str(project / "outputs.npz"), require_max=not on_torch)
    return as_json(reported), as_json(ran)


def by_commands(model, project, on_torch, device):
    def command(*arguments):
        result = porttui(project, *arguments, check=False)  # Outputs that differ are a verdict, not an error.
        if "error" in result:
            raise RuntimeError(result["error"]["message"])
        return result

    if not (project / "port.toml").exists():
        command("init", model, "--inputs", model.with_name("inputs.npz"))
        set_device(project, device)
    if on_torch:
        command("use", "*", "torch")
    return command("report"), command("run", *["--require-max"] * (not on_torch), "--outputs", "outputs.npz")


def check(model, project, driver, on_torch, device):
    project.mkdir(parents=True, exist_ok=True)
    reported, ran = driver(model, project, on_torch, device)
    if not on_torch and (reported["nodes"]["fallback"] or ran["fallback"]):
        return {
            "verdict": "fallback",
            "detail": "; ".join(f"{row['op']}: {row['reason']}" for row in ran["fallback"]),
        }
    problems = [f"{output['name']}: {output['note']}" for output in ran["outputs"] if not output["match"]]
    if (file := model.with_name("expected.npz")).exists():
        with np.load(project / "outputs.npz") as actual, np.load(file) as expected:
            for (name, got), wanted in zip(actual.items(), expected.values(), strict=True):
                if not (comparison := compare(got, wanted)).match:
                    problems.append(f"{name} against {file.name}: {comparison.note}")
    error = max(output["error"] or 0 for output in ran["outputs"])
    return {"verdict": "WRONG" if problems else "pass", "detail": "; ".join(problems), "error": error}


def main():
    parser = parser_for(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", type=Path)
    parser.add_argument(
        "--only", nargs="+", default=["*"], metavar="PATTERN", help="such as 'swin/*' or '*.onnx'"
    )
    parser.add_argument("--cli", action="store_true", help="use the real commands, which is slower")
    parser.add_argument("--on-torch", action="store_true", help="pin every op to PyTorch first")
    parser.add_argument("--device", default="cpu", help="cpu, gpu or gpu:N")
    parser.add_argument("--retry", action="store_true", help="run again those that did not pass")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    folder, driver = arguments.folder.resolve(), by_commands if arguments.cli else in_process
    roots = [root.resolve() for root in arguments.models or generated(folder)]
    folder /= "on-torch" if arguments.on_torch else "on-max" if arguments.device == "cpu" else "on-gpu"
    files = {
        f"{f.parent.name}/{f.name}": f
        for name in FORMATS
        for root in roots
        for f in sorted(root.glob(f"*/{name}"))
    }
    checks = {
        name: partial(check, file, folder / "projects" / name, driver, arguments.on_torch, arguments.device)
        for name, file in files.items()
        if any(fnmatch.fnmatch(name, pattern) for pattern in arguments.only)
    }
    log = folder / f"{driver.__name__}.jsonl"
    retried = ("fallback", "WRONG", "error") if arguments.retry else ()
    totals = summarise(run_all(checks, log, retried, arguments.device))
    return int(not checks or totals["pass"] < len(checks))


if __name__ == "__main__":
    sys.exit(main())
