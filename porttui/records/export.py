"""The result of `export`."""

from msgspec import UNSET, UnsetType

from porttui.records import Json, Record


class Blocker(Record):
    op: str
    count: int
    reason: str


class Build(Record):
    target: str
    ran: bool


class Export(Record):
    """If no node is on the fallback, it is a `Package`."""

    ok: bool
    path: str | None
    name: str
    nodes: dict[str, int]
    fallback: list[Blocker]
    summary: str


class Package(Export):
    match: bool
    outputs: list[Json]
    reference: str
    build: str
    builds: list[Build]
    dynamic: list[str]
    # Only if it was written.
    serves: list[str] | UnsetType = UNSET
    # The models of a pipeline.
    parts: list[str] = []
    # Whether the export opened a picture's height and width.
    any_size: bool = False
