"""What the two compilers say when they refuse."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from porttui.errors import CHECK_FAILED, PorttuiError


class CompileError(PorttuiError):
    """`causes` maps the label of each node that failed, where that is known, to MAX's own error."""

    def __init__(self, cause: str, causes: dict[int, str] | None = None) -> None:
        super().__init__(f"MAX could not compile it: {cause}", "`porttui verify` finds the op.", CHECK_FAILED)
        self.cause = cause
        self.causes = causes or {}


@dataclass(frozen=True)
class Diagnostic:
    file: str
    line: int
    column: int
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}: {self.message}" if self.file else self.message


class MojoError(PorttuiError):
    def __init__(self, diagnostics: list[Diagnostic]) -> None:
        listed = [asdict(diagnostic) for diagnostic in diagnostics]
        super().__init__(
            str(diagnostics[0]), "Mend that line and build again.", CHECK_FAILED, diagnostics=listed
        )
        self.diagnostics = diagnostics


def read_diagnostics(output: str, built: Path, source: Path) -> list[Diagnostic]:
    """The errors in `--diagnostic-format json` output, with paths under `built` moved to `source`."""
    found = []
    for line in output.splitlines():
        try:
            record = json.loads(line)
            place = record["diagnostic"]
            file = str(place["file"]).replace(str(built), str(source))
            if record["kind"] == "error":
                at = (int(place["location"][name]) for name in ("line", "column"))
                found.append(Diagnostic(file, next(at), next(at), str(record["message"])))
        except (ValueError, KeyError, TypeError, OverflowError):
            continue
    return found or [
        Diagnostic("", 0, 0, output.strip()[-600:] or "the Mojo compiler failed and said nothing")
    ]
