"""A folder of compiled graphs.

`bundles/DIGEST.mef` holds the graphs of one compile. `graphs/KEY.json` says which bundle holds a program,
or why it does not compile.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ..drivers import assembler
from ..files import digest, file_digest, read_json, write_atomically, write_json
from ..prims.program import Program
from ..targets import Target
from ..toolchain import host_target, version


@dataclass(frozen=True)
class Store:
    folder: Path
    target: Target

    def key_of(self, program: Program) -> str:
        """Also the graph's name in its bundle."""
        tools = assembler() if self.target.vendor == "nvidia" else []
        return "g" + digest(program.fingerprint(), version("max"), host_target(), self.target.key, *tools)

    def _entry(self, key: str) -> Path:
        return self.folder / "graphs" / f"{key}.json"

    def bundle_of(self, key: str) -> Path | None:
        """The file that holds this graph, if it is whole: MAX may crash on a damaged one."""
        path = self.folder / "bundles" / f"{read_json(self._entry(key)).get('bundle')}.mef"
        return path if path.is_file() and _is_whole(path, path.stat().st_mtime_ns) else None

    def failure_of(self, key: str) -> str | None:
        return read_json(self._entry(key)).get("error")

    def save_failure(self, key: str, error: str) -> None:
        write_json(self._entry(key), {"error": error})

    def save_bundle(self, mef: Path, keys: list[str]) -> None:
        name = file_digest(mef)
        write_atomically(self.folder / "bundles" / f"{name}.mef", mef.read_bytes())
        for key in keys:
            write_json(self._entry(key), {"bundle": name})


@cache
def _is_whole(path: Path, modified: int) -> bool:
    return file_digest(path) == path.stem
