"""The results of `init`, `use`, `repro` and `clean`."""

from porttui.records import Record


class NamedSpec(Record):
    name: str
    spec: str


class Started(Record):
    ok: bool
    path: str
    name: str
    format: str
    nodes: int
    inputs: list[NamedSpec]
    outputs: list[NamedSpec]
    inputs_are_generated: bool
    notes: list[str]


class Pinned(Record):
    ok: bool
    op: str
    use: str
    # How many of the op's nodes run in each place, and how many of the model's.
    runs_on: dict[str, int]
    nodes: dict[str, int]


class Repro(Record):
    ok: bool
    path: str
    nodes: list[str]
    summary: str


class Cleaned(Record):
    ok: bool
    freed_bytes: int
    freed: dict[str, int]
    shared: bool
