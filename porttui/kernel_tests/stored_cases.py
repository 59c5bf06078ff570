"""Cases are kept between edits, so that the fast loop imports no torch."""

import pickle
import shutil
from collections.abc import Sequence
from pathlib import Path

import onnx_ir as ir

from porttui.files import digest, file_digest, folder_digest, read_json, write_atomically, write_json
from porttui.graph.model import Model
from porttui.graph.nodes import parts_of
from porttui.kernel_tests.cases import Case
from porttui.project import Project
from porttui.reference.yardstick import Yardstick
from porttui.toolchain import versions


def load_cases(project: Project, model: Model, nodes: Sequence[ir.Node], folder: Path) -> list[Case]:
    """The smallest first. `nodes` are of distinct signatures, and `folder` holds nothing else."""
    recipe = file_digest(Path(__file__).with_name("sampling.py"))
    # Another fusion may take an old one's name, so its parts count too.
    names = [part.name for node in nodes for part in (node, *parts_of(node))]
    place = folder / digest(model.fingerprint, names, project.device, versions(), recipe)
    cases = _stored(place)
    if cases is None:
        from porttui.kernel_tests.sampling import make_cases

        for outdated in folder.glob("*"):
            if outdated != place:
                shutil.rmtree(outdated, ignore_errors=True)
        cases, by_name = [], {node.name: node for node in nodes}
        for case, inputs, expected in make_cases(project, model, nodes):
            case.file = place / f"{len(cases)}.pickle"
            write_atomically(case.file, pickle.dumps((inputs, expected)))
            yardstick = Yardstick(model, project.device, case.node(by_name), inputs, expected)
            write_atomically(case.file.with_suffix(".noise.pickle"), pickle.dumps(yardstick.noises()))
            cases.append(case)
        write_atomically(place / "index.pickle", pickle.dumps(cases))
        write_json(place / "digest.json", {"digest": folder_digest(place, "*.pickle")})
    return sorted(cases, key=lambda case: case.size)


def _stored(place: Path) -> list[Case] | None:
    """None unless they are whole: a damaged answer would be blamed on the kernel."""
    if read_json(place / "digest.json").get("digest") != folder_digest(place, "*.pickle"):
        return None
    cases: list[Case] = pickle.loads((place / "index.pickle").read_bytes())
    for case in cases:  # The project may have been moved.
        case.file = place / case.file.name
    return cases
