"""The package's session: it starts from a build, and compiles into the cache only what that lacks."""

import logging
from types import MappingProxyType

from max.driver import Buffer

from ..prims.program import Program
from ..prims.tensor import Tensor
from ..runtime.session import Session
from ..variants import VARIANTS
from .constants import Constants
from .files import NAME, writing_to_cache


def built_name(program: Program) -> str:
    """Of its graph in a build. Unlike a key in the cache, it is the same on every machine."""
    return f"g{program.fingerprint()}"


class PackageSession(Session):
    # model.py labels a primitive with its variant.
    variants = MappingProxyType(dict(enumerate(VARIANTS)))
    constants: Constants | None = None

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
