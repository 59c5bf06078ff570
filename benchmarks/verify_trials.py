"""Whether `verify` names a planted fault, and stays quiet without one.

    python benchmarks/verify_trials.py FOLDER MODELS [--trials 25]

MODELS holds a folder per architecture, as benchmarks/generators/architectures.py writes them.
"""

import random
import sys
import warnings
from functools import partial
from pathlib import Path

from batching import run_all, summarise
from commands import parser_for

from porttui.jobs import init, verify
from porttui.planning.port import open_port
from porttui.reference.walk import activations

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from verifying import faults

HARMED = ("vit", "convnext", "swin", "sd_unet", "dinov2")


def project(root, model):
    if not (root / model.name / "port.toml").exists():
        (root / model.name).mkdir(parents=True, exist_ok=True)
        init.run(root / model.name, str(model / "model.onnx"), str(model / "inputs.npz"))
    return root / model.name


def unharmed(root, model):
    result = verify.run(project(root, model))
    return {
        "verdict": "pass" if result.ok else "ALARM",
        "detail": f"{result.summary} {result.wrong[:1]}",
    }


def trial(root, model, seed):
    port, fault = open_port(project(root, model)), (faults.edge, faults.channel, faults.epsilon)[seed % 3]
    outputs = {node: given[0].numpy() for node, _, given in activations(port.model, port.model.inputs, "cpu")}
    node = random.Random(seed).choice(faults.victims(port, fault, outputs))
    with faults.planted(fault, node.name, outputs[node]):
        named = [wrong.node for wrong in verify.run(port.project.folder).wrong]
    return {
        "verdict": "pass" if named == [node.name] else "MISSED",
        "detail": f"{fault.__name__} in {node.name}: {named}",
    }


def main():
    parser = parser_for(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", type=Path)
    parser.add_argument("--trials", type=int, default=25)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    root, models = arguments.folder.resolve(), arguments.models.resolve()
    whole = {m.name: partial(unharmed, root, m) for m in sorted(models.iterdir()) if m.is_dir()}
    trials = {f"trial {n}": partial(trial, root, models / HARMED[n % 5], n) for n in range(arguments.trials)}
    failed = 0
    for title, checks in (("unharmed", whole), ("planted", trials)):
        print(title)
        totals = summarise(run_all(checks, root / f"{title}.jsonl", retry=("ALARM", "MISSED", "error")))
        failed += len(checks) - totals["pass"]
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
