"""Tell a model's format from its content, and say what a file is when it is no model."""

import zipfile
from pathlib import Path

from porttui.errors import PorttuiError
from porttui.project import Project

FORMATS = "Give an ONNX file, a TorchScript file, a .pt2 file, a script or `file.py:function`."
_NEEDS_CODE = (
    "Write a function that builds the module, loads this file and returns (module, example_inputs); "
    "then give `file.py:function` as the model."
)


def detect(project: Project) -> str:
    """One of "onnx", "torchscript", "pt2" and "python". Nothing in the file is run or unpickled."""
    path = project.model
    if path.is_dir():
        found = sorted(file.name for file in path.iterdir() if file.suffix in (".onnx", ".pt2", ".pt"))
        raise PorttuiError(f"{path} is a folder.", f"Did you mean {path / found[0]}?" if found else FORMATS)
    if not path.is_file():
        raise PorttuiError(
            f"The model {path} {'is no file' if path.exists() else 'does not exist'}.", "Check the path."
        )
    if project.is_python:
        return "python"
    with path.open("rb") as file:
        head = file.read(64)
    if path.suffix == ".py":
        hint = (
            f"Write {path.name}:FUNCTION, where the function returns (module, example_inputs); "
            "or, if it is a script, name its module under [script]."
        )
        raise PorttuiError(f"{path} is Python source, and no function is named.", hint)
    if not head:
        raise PorttuiError(f"{path} is empty.", "Export or download it again.")
    if head.startswith(b"version https://git-lfs"):
        raise PorttuiError(
            f"{path} is a Git LFS pointer, not the model.", "Run `git lfs pull` in its repository."
        )
    if head.startswith(b"PK"):
        return _archive_kind(path)
    if head[0] == 0x80 and head[1:2] in (b"\x02", b"\x03", b"\x04", b"\x05"):
        raise _checkpoint(path)
    if head[5:10] == b'\0\0\0{"':
        raise PorttuiError(f"{path} is a safetensors file: weights without the model's code.", _NEEDS_CODE)
    return "onnx"


def _archive_kind(path: Path) -> str:
    try:
        with zipfile.ZipFile(path) as archive:
            names = {name.partition("/")[2] or name for name in archive.namelist()}
    except (zipfile.BadZipFile, ValueError, NotImplementedError, OSError):
        raise PorttuiError(f"{path} is a truncated or damaged archive.", "Copy or save it again.") from None
    if "constants.pkl" in names:
        return "torchscript"
    if names & {"archive_format", "serialized_exported_program.json"}:
        return "pt2"
    if "data.pkl" in names:
        raise _checkpoint(path)
    raise PorttuiError(f"{path} is an archive that holds no model.", FORMATS)


def _checkpoint(path: Path) -> PorttuiError:
    return PorttuiError(
        f"{path} is a state_dict or pickled checkpoint: weights without the model's code.", _NEEDS_CODE
    )
