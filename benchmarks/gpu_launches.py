"""What can be measured of the GPU path with no GPU: its launches, its compile time, and other architectures.

    scripts/standin python benchmarks/gpu_launches.py FOLDER [STEP...] [--ptxas FILE]

`launches` counts them in the stand-in's log, without running them. `compiles` times a first `run` from empty
caches on each device. `architectures` compiles the GPU's kernels for sm_80, sm_90 and gfx942, and gives their
PTX to NVIDIA's own assembler, which `pip install nvidia-cuda-nvcc` supplies.
"""

import json
import math
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
from commands import parser_for
from gpu import project

from porttui import prims as px
from porttui.prims.buffers import to_buffer
from porttui.running import Hybrid, open_port
from porttui.runtime.session import Session
from porttui.sessions import session_for
from porttui.targets import Target

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))


def launches(folder, _):
    os.environ["STANDIN_DRY"] = "1"
    for name, build in (("resnet-50", "quick"), ("resnet-50", "optimised"), ("windows-1080p", "quick")):
        hybrid = Hybrid(port := open_port(project(folder / name, "gpu", name, "float32")), build)
        hybrid.prepare()
        inputs = [to_buffer(x, "gpu") for x in port.model.inputs.values()]
        (log := folder / "log.jsonl").unlink(missing_ok=True)
        os.environ["STANDIN_LOG"] = str(log)
        hybrid.run(inputs)
        del os.environ["STANDIN_LOG"]
        events = [json.loads(line) for line in log.read_text().splitlines()]
        grids = [(event["kernel"], math.prod(event["grid"])) for event in events if "kernel" in event]
        # The last product is the classifier.
        convolutions = [blocks for kernel, blocks in grids if kernel.startswith("porttui_conv")][:-1]
        print(
            f"{name}, {build}: {len(grids)} launches, {sum('copy' in event for event in events)} copies, "
            f"{port.counts()['fallback']} nodes on the fallback, {min(convolutions)} blocks in the smallest "
            f"convolution, {max(blocks for _, blocks in grids):,} in the largest launch",
            flush=True,
        )
    del os.environ["STANDIN_DRY"]


def compiles(folder, _):
    """In CPU seconds of the compilers alone, which other work on the machine does not distort."""
    script = """
import resource, sys
from pathlib import Path
from porttui.running import Hybrid, open_port
for folder in sys.argv[1:]:
    hybrid = Hybrid(open_port(Path(folder)))
    graphs, before = hybrid.session.compiled, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    hybrid.prepare()
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    print(f"{Path(folder).name}: {hybrid.session.compiled - graphs} graphs in {seconds:.0f} s", flush=True)
"""
    for device in ("cpu", "gpu"):
        models = [("resnet-50", 1), ("resnet-26", 2)]
        folders = [project(folder / f"{device}-{name}-{n}", device, name, "float32", n) for name, n in models]
        with tempfile.TemporaryDirectory() as empty:
            caches = dict.fromkeys(("PORTTUI_CACHE", "MODULAR_CACHE_DIR", "MODULAR_DERIVED_PATH"), empty)
            subprocess.run([sys.executable, "-c", script, *folders], env=os.environ | caches, check=True)


def _every_kernel():
    """A trace of each kernel of the library that runs on a GPU, in each arithmetic."""
    import library_kernels
    from prims import prim_cases

    t = prim_cases.Trace()
    for family in prim_cases.FAMILIES:
        family(t)
    for label, dtype in enumerate([np.float32, np.float16, ml_dtypes.bfloat16, np.float64, np.int64]):
        with px.labelled(label):
            x = t.input(np.zeros((2, 8, 8), dtype))
            t.results[f"product {label}"] = x @ x
            t.results |= {f"attention {label}": px.attention(x, x, x, 0.5)} if label < 3 else {}
    inputs, outputs = list(t.given), list(t.results.values())
    for op, tensors, attributes, _ in library_kernels.workloads().values():
        if op != "NonMaxSuppression":
            more, y = library_kernels.traced(op, tensors, attributes)
            inputs, outputs = [*inputs, *more], [*outputs, y]
    return inputs, outputs


def architectures(folder, ptxas):
    for architecture in ("sm_80", "gfx942", "sm_90"):
        session = session_for(Target.virtual(architecture))
        executable = session.build(*_every_kernel(), variants={0: "tf32"})
        programs = {session.name_of(p): p for p in executable.schedule.programs() if p.sources()}
        Session.compile(session, session.missing(programs))  # Without the everyday graphs, which are MAX's.
        names = list(programs)
        if errors := {error for name in names if (error := session.store.failure_of(name))}:
            sys.exit("\n".join(errors))
        print(f"{architecture}: {len(names)} graphs compile", flush=True)
        if ptxas and architecture.startswith("sm_"):
            # The stand-in's assembler leaves the PTX as it is, so the compiled graphs hold its text.
            content = b"".join(
                path.read_bytes() for path in {session.store.bundle_of(name) for name in names}
            )
            _assemble(set(re.findall(rb"\.version \d[^\0]*", content)), folder, ptxas)


def _assemble(modules, folder, ptxas):
    dense, spilling, registers = 0, [], 0
    for text in modules:
        (file := folder / "module.ptx").write_bytes(text)
        target = re.search(rb"\.target (\w+)", text)[1].decode()
        command = [ptxas, "-v", f"--gpu-name={target}", file, "-o", file.with_suffix(".cubin")]
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        name = re.search(r"entry function '(\w+)'", printed)[1]
        spilling += [name] if re.search(r"[1-9]\d* bytes spill", printed) else []
        if re.match("porttui_(conv|attention|depthwise)", name):
            dense, registers = dense + 1, max(registers, int(re.search(r"Used (\d+) registers", printed)[1]))
    print(f"  ptxas accepts {len(modules)} kernels; {dense} are dense, with at most {registers} registers")
    print(f"  spills: {', '.join(spilling) or 'none'}", flush=True)


def main():
    steps, parser = {step.__name__: step for step in (launches, compiles, architectures)}, parser_for(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("steps", nargs="*", metavar="STEP")
    parser.add_argument("--ptxas", type=Path)
    arguments = parser.parse_args()
    if unknown := set(arguments.steps) - set(steps):
        parser.error(f"unknown steps: {', '.join(sorted(unknown))}")
    if "CUDA_STANDIN_BUILD" not in os.environ:
        parser.error("run it with scripts/standin")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.steps or steps:
        steps[name](arguments.folder.resolve(), arguments.ptxas)


if __name__ == "__main__":
    main()
