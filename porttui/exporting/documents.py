"""The files round the package: pyproject.toml, the README and the Dockerfile."""

import sys
from pathlib import Path
from string import Template
from typing import Any

from porttui.exporting.code import literal, remark
from porttui.exporting.contents import write_text
from porttui.toolchain import TEMPLATES, version

_BUILDS = {
    "optimised": "the optimised build: one static graph",
    "quick": "the quick build: small graphs that take any size, called in turn",
}


def filled(template: str, **fields: str) -> str:
    return Template((TEMPLATES / "export" / f"{template}.tmpl").read_text("utf-8")).substitute(fields)


def write_documents(
    folder: Path, name: str, manifest: dict[str, Any], notes: list[str], serving: str
) -> None:
    """`serving` is the README's section on it, if the package has a server."""
    rows = [
        f"| {side[:-1]} | `{remark(x['name'])}` | {x['dtype']} | "
        f"{' x '.join('?' if size is None else str(size) for size in x['shape']) or 'scalar'} |"
        for side in ("inputs", "outputs")
        for x in manifest[side]
    ]
    needs = [f"max=={version('max')}", "numpy>=2.1", *["ml_dtypes>=0.5"] * manifest["needs_ml_dtypes"]]
    fields = {
        "name": name,
        "NAME": name.upper(),
        "model": remark(manifest["model"]),
        "max": version("max"),
        "python": f"{sys.version_info.major}.{sys.version_info.minor}",
        "dependencies": literal(needs),
        "extras": '\n[project.optional-dependencies]\nserver = ["starlette>=0.47", "uvicorn>=0.34"]\n'
        * bool(serving),
        "tensors": "\n".join(rows),
        "device": manifest["device"],
        "reference": manifest["reference"],
        "build": _BUILDS[manifest["build"]],
        "notes": "".join(f"- {remark(note, 1000)}\n" for note in notes),
        "serving": serving,
    }
    for file in ("pyproject.toml", "README.md", "Dockerfile"):
        write_text(folder / file, filled(file, **fields))
