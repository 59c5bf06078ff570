"""What a trace is compiled for."""

from dataclasses import astuple, dataclass


@dataclass(frozen=True)
class Target:
    """It picks the passes and the kernels, and is part of every compiled graph's key."""

    # "cpu", "gpu" or "gpu:N".
    device: str = "cpu"
    # "cpu", or a GPU's, such as "sm_90" or "gfx942".
    architecture: str = "cpu"
    # A GPU that this machine need not have: its graphs compile, and do not run.
    is_virtual: bool = False

    @classmethod
    def virtual(cls, architecture: str) -> "Target":
        return cls("gpu", architecture, is_virtual=True)

    @property
    def vendor(self) -> str:
        return {"cpu": "cpu", "sm_": "nvidia", "gfx": "amd"}.get(self.architecture[:3], "other")

    @property
    def key(self) -> str:
        """A field that is empty adds nothing, so a new one keeps the keys of the targets that leave it so."""
        return " ".join(dict.fromkeys(str(value) for value in astuple(self) if value))


CPU = Target()
