"""Open a file in the user's editor, at a line where the editor is known to take one."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path
from typing import Any

from textual.app import App, SuspendNotSupported

_PLUS_LINE = ("vi", "vim", "nvim", "nano", "emacs", "emacsclient", "micro", "kak", "joe", "gedit")
_COLON_LINE = {
    "code": ["--goto"],
    "codium": ["--goto"],
    "cursor": ["--goto"],
    "hx": [],
    "subl": [],
    "zed": [],
}


def editor_command(file: Path, line: int) -> list[str]:
    chosen = os.environ.get("VISUAL") or os.environ.get("EDITOR") or ""
    words = shlex.split(chosen) or [next((name for name in ("nano", "vim") if shutil.which(name)), "vi")]
    name, path = Path(words[0]).name, str(file.absolute())
    if name in _COLON_LINE:
        return [*words, *_COLON_LINE[name], f"{path}:{line}"]
    return [*words, *([f"+{line}"] if name in _PLUS_LINE else []), path]


def edit(app: App[Any], file: Path, line: int = 1) -> str | None:
    """Returns what went wrong, if anything did."""

    def run() -> str | None:
        # Nothing may be raised from here: an exception that leaves `suspend` hangs the app.
        try:
            code = subprocess.run(editor_command(file, line), check=False).returncode
        except (OSError, ValueError, KeyboardInterrupt) as error:
            return f"The editor did not run: {error}. Set $EDITOR, or edit {file} yourself: saves are seen."
        return f"The editor ended with code {code}." if code else None

    try:
        with app.suspend():
            return run()
    except SuspendNotSupported:
        return run()
