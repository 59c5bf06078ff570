"""The package's command lines."""

import argparse
import json
import math
import re
import sys
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..targets import Target
from .errors import CompileFailed, InputError, PackageError
from .files import NAME, manifest
from .loading import load, shipped_build, target_for

GPU_ARCHITECTURE = re.compile(r"sm_\d{2,3}|gfx[0-9a-f]{3,4}")


def parser_for(module: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"python -m {NAME}{module}", description=description)
    parser.add_argument("--device", help=f"cpu, gpu or gpu:N (default: {manifest()['device']})")
    return parser


def exit_with(command: Callable[[], bool]) -> None:
    """0 when done, 1 when a check fails or the package is damaged, 2 for bad input."""
    try:
        sys.exit(0 if command() else 1)
    except (InputError, PackageError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1 if isinstance(error, PackageError) else 2)
    except KeyboardInterrupt:
        sys.exit(130)


def _read_inputs(path: Path) -> dict[str, Any]:
    import numpy as np

    from ..prims.tensor import dtype_named

    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.namelist()
            arrays = {
                name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name)) for name in members
            }
    except Exception as error:  # zipfile, zlib and numpy share no narrower class.
        raise InputError(f"{path} cannot be read as an .npz file: {error}") from None
    dtypes = {spec["name"]: spec["dtype"] for spec in manifest()["inputs"]}
    if len(arrays) == len(dtypes) and not arrays.keys() & dtypes.keys():
        print(
            f"note: no name in {path} is an input of the model, so they are taken in order", file=sys.stderr
        )
        arrays = dict(zip(dtypes, arrays.values(), strict=True))
    for name, array in arrays.items():
        if array.dtype.str == "|V2" and dtypes.get(name) == "bfloat16":  # How numpy saves it.
            arrays[name] = array.view(dtype_named("bfloat16"))
    return arrays


def run() -> bool:
    from .outputs import save_outputs

    parser = parser_for("", "Run the model on the arrays in IN.npz, and save its outputs in OUT.npz.")
    parser.add_argument("inputs", metavar="IN.npz", type=Path)
    parser.add_argument("outputs", metavar="OUT.npz", type=Path)
    parser.add_argument("--seed", type=int, help="for a model that draws random numbers (default: a new one)")
    arguments = parser.parse_args()
    outputs = arguments.outputs.resolve()
    if (
        outputs == arguments.inputs.resolve()
        or not outputs.parent.is_dir()
        or (outputs.exists() and not outputs.is_file())
    ):
        raise InputError(
            f"{arguments.outputs} is the inputs, is not a file, or is in no folder. Name another."
        )
    model = load(arguments.device, arguments.seed)
    save_outputs(outputs, model(_read_inputs(arguments.inputs)))
    return True


def selftest() -> bool:
    from ..checking.compare import compare
    from ..checking.limits import output_tolerances
    from ..checking.wording import figures
    from ..prims.seeds import CHECKING_SEED
    from .cases import cases

    parser = parser_for(".selftest", "Check the package against the original model's stored outputs.")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    arguments = parser.parse_args()
    model, outputs = load(arguments.device), []
    for index, case in enumerate(cases()):
        model.seed = CHECKING_SEED
        tolerances = output_tolerances(case.expected, manifest()["tolerance"])
        for i, (name, actual) in enumerate(model(case.inputs).items()):
            found = compare(actual, case.expected[i], tolerances[i], case.noises[i]).as_json()
            outputs.append({"name": name, "case": index, "shape": case.expected[i].shape, **found})
    match = all(output["match"] for output in outputs)
    if arguments.json:
        print(json.dumps({"match": match, "outputs": outputs, "compiled": model.compiled}))
        return match
    for output in outputs:
        verdict = "matches" if output["match"] else "DIFFERS from"
        line = f"{output['name']!a} {list(output['shape'])} {verdict} {manifest()['reference']}"
        print("; ".join(filter(None, [f"{line}: {figures(output)}", output["note"]])))
    print(f"{'Passed' if match else 'FAILED'} on {model.device}, with the {model.build} build.")
    return match


def build() -> bool:
    from .building import build

    parser = parser_for(".build", "Compile the model into the package's own compiled/ folder.")
    parser.add_argument("--target", help="a GPU that this machine need not have, such as sm_90 or gfx942")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    arguments = parser.parse_args()
    if arguments.target and not GPU_ARCHITECTURE.fullmatch(arguments.target):
        parser.error("--target must be like sm_90 or gfx942")
    target = Target.virtual(arguments.target) if arguments.target else target_for(arguments.device)
    try:
        build(folder := shipped_build(target.architecture), target)
    except CompileFailed as error:
        if not arguments.json:
            raise
        print(json.dumps({"ok": False, "message": str(error)}))
        return False
    print(json.dumps({"ok": True, "path": str(folder)}) if arguments.json else f"Wrote {folder}")
    return True


def serve() -> bool:
    parser = parser_for(".server", "Serve the model with the Open Inference (KServe v2) protocol.")
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    parser.add_argument("--port", type=int, default=8000, help="(default: %(default)s)")
    parser.add_argument("--max-request-mb", type=float, default=64, help="(default: %(default)s)")
    arguments = parser.parse_args()
    if not 0 <= arguments.port < 2**16 or not 0 < arguments.max_request_mb < math.inf:
        parser.error("--port must be from 0 to 65535, and --max-request-mb a number above 0")
    try:
        import uvicorn

        from .server import application
    except ModuleNotFoundError as error:
        raise PackageError(f"The server needs {error.name}. Run: pip install starlette uvicorn") from None
    app = application(load(arguments.device), int(arguments.max_request_mb * 2**20))
    # Each waiting request holds its body in memory.
    uvicorn.run(app, host=arguments.host, port=arguments.port, limit_concurrency=64)
    return True
