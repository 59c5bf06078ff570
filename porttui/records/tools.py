"""The results of `doctor` and `tune`."""

from typing import Literal

from porttui.records import Record


class Machine(Record):
    cpu: str
    cores: int | None
    system: str


class ToolCheck(Record):
    name: str
    required: bool
    ok: bool
    detail: str
    hint: str


class Checkup(Record):
    ok: bool
    checks: list[ToolCheck]
    versions: dict[str, str]
    machine: Machine


class SpeedUp(Record):
    """Above 1, ours is faster."""

    ratio: float
    low: float
    high: float
    confidence: float
    verdict: Literal["faster", "slower", "no clear difference"]


class TunedOp(Record):
    op: str
    inputs: str
    count: int
    times_ms: dict[str, float]
    ruled_out: dict[str, str]
    winner: str | None


class Tuning(Record):
    ok: bool
    ops: list[TunedOp]
    speed_up: SpeedUp | None
    recorded: dict[str, str]
    build: str
    summary: str
