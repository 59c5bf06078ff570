"""The package's session: it starts from a build, and compiles into the cache only what that lacks."""

import logging
from collections.abc import Mapping, Sequence

from max.driver import Buffer

from ..prims.program import Program
from ..prims.target import Target
from ..prims.tensor import Tensor
from ..runtime.executable import Executable
from ..runtime.session import Session
from ..variants import VARIANTS
from .constants import Constants
from .files import NAME, cache_folder, writing_to_cache


def built_name(program: Program) -> str:
    """Of its graph in a build. Unlike a key in the cache, it is the same on every machine."""
    return f"g{program.fingerprint()}"


class PackageSession(Session):
    def __init__(self, target: Target) -> None:
        super().__init__(target, cache_folder())
        self.constants: Constants | None = None

    def build(
        self,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        mode: str = "quick",
        variants: Mapping[int, str] | None = None,
    ) -> Executable:
        """model.py labels a primitive with its variant."""
        return super().build(inputs, outputs, mode, variants or dict(enumerate(VARIANTS)))

    def name_of(self, program: Program) -> str:
        return name if (name := built_name(program)) in self.models else super().name_of(program)

    def buffer_of(self, constant: Tensor, device: str) -> Buffer:
        found = self.constants and self.constants.buffer_of(constant, device)
        return super().buffer_of(constant, device) if found is None else found

    def compile(self, programs: dict[str, Program]) -> None:
        message = "%s: these inputs need %d graphs that the build lacks; compiling them into %s"
        logging.getLogger(NAME).warning(message, NAME, len(programs), self.store.folder)
        with writing_to_cache(f"{NAME} must compile for these inputs"):
            super().compile(programs)
