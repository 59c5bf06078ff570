"""`kernel.toml`: what a kernel folder says about itself, so that it works in any project."""

import json
import tomllib
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, get_origin

import tomlkit

from porttui.project.settings import MANIFEST_NAME

FORMAT = 1


@dataclass(frozen=True)
class Manifest:
    op: str
    # The file to edit: Mojo for a kernel, Python for a composition.
    file: str = "kernel.mojo"
    # What the struct is registered as. It only decides between several structs in one file.
    name: str = ""
    # The op's arguments, in order. Empty if they are not checked.
    signature: list[str] = field(default_factory=list)
    # The digest of the sources as scaffolded, if they compute nothing yet.
    unwritten: str = ""
    # An elementwise kernel gets its tensors broadcast and flattened, but for the one-element `scalars`.
    flat: bool = False
    scalars: list[str] = field(default_factory=list)
    # The `repr` of each argument whose value is written into the body.
    fixed: dict[str, str] = field(default_factory=dict)
    # For a copy of a library kernel, which is called as the original is: the original's package.
    copy_of: str = ""
    # For a fusion, the nodes that it replaces, each as JSON.
    pattern: list[str] = field(default_factory=list)

    @property
    def steps(self) -> list[dict[str, Any]]:
        return [json.loads(step) for step in self.pattern]

    def as_toml(self) -> str:
        document = tomlkit.document()
        document.add(tomlkit.comment("Written by `porttui scaffold`. Keep it with the kernel."))
        document["format"] = FORMAT
        for key, value in sorted(vars(self).items(), key=lambda item: isinstance(item[1], dict)):
            if value and key == "pattern":
                document[key] = tomlkit.item(value).multiline(True)
            elif value:
                document[key] = value
        return tomlkit.dumps(document)


def read_manifest(folder: Path) -> Manifest | None:
    """None if the folder has none. Raises ValueError, with the cause, for one that cannot be used."""
    try:
        table = tomllib.loads((folder / MANIFEST_NAME).read_text(encoding="utf-8-sig"))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError) as error:
        raise ValueError(f"{MANIFEST_NAME} cannot be read: {error}") from None
    if (version := table.pop("format", FORMAT)) != FORMAT:
        raise ValueError(f"{MANIFEST_NAME} has format {version!r}, and this porttui reads {FORMAT}")
    kinds: dict[str, Any] = {known.name: get_origin(known.type) or known.type for known in fields(Manifest)}
    for key, value in table.items():
        if key not in kinds:
            raise ValueError(f"{MANIFEST_NAME} has the unknown key `{key}`")
        items = value if isinstance(value, list) else []
        if not isinstance(value, kinds[key]) or not all(isinstance(item, str) for item in items):
            raise ValueError(f"`{key}` in {MANIFEST_NAME} cannot be {value!r}")
    if not table.get("op"):
        raise ValueError(f"{MANIFEST_NAME} names no `op`")
    manifest = Manifest(**table)
    if Path(manifest.file).name != manifest.file:
        raise ValueError(f"`file` in {MANIFEST_NAME} must be a file in the same folder")
    return manifest
