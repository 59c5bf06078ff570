"""The compiled graphs that one device has loaded."""

import logging
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from max.engine import InferenceSession, read

from ..files import digest
from ..prims.buffers import device_named
from .files import NAME, cache_folder, seal, writing_to_cache
from .targets import architecture_of, target

if TYPE_CHECKING:
    from ..prims.program import Program


class Graphs:
    def __init__(self, device: str) -> None:
        self.device = device
        self.models: dict[str, Any] = {}
        # How many it has had to compile.
        self.compiled = 0
        self._session = InferenceSession(devices=[device_named(device)])

    def read(self, mef: Path) -> None:
        self.models |= self._session.init_all(read(mef))

    def require(self, programs: Iterable["Program"]) -> dict["Program", Any]:
        """Each program's graph. What the build lacks is compiled once, and kept in the cache."""
        from .compiler import compile_graphs, keyed

        wanted = keyed(programs)
        if missing := {key: program for key, program in wanted.items() if key not in self.models}:
            folder = cache_folder() / "graphs" / digest(target(architecture_of(self.device)), sorted(missing))
            # A file is named by its checksum, as MAX may crash on a damaged one.
            mef = next((file for file in folder.glob("*.mef") if seal(file)["sha256"] == file.stem), None)
            if mef is None:
                message = "%s: these inputs need %d graphs that the build lacks; compiling them into %s"
                logging.getLogger(NAME).warning(message, NAME, len(missing), folder)
                with writing_to_cache(f"{NAME} must compile for these inputs"):
                    folder.mkdir(parents=True, exist_ok=True)
                    with tempfile.TemporaryDirectory(dir=folder) as scratch:
                        compile_graphs(missing, made := Path(scratch) / "graphs.mef", self.device)
                        mef = made.replace(folder / f"{seal(made)['sha256']}.mef")
                self.compiled += len(missing)
            self.read(mef)
        return {program: self.models[key] for key, program in wanted.items()}
