"""The results of `init`, `use`, `repro` and `clean`."""

from msgspec import field

from porttui.records import Record


class NamedSpec(Record):
    name: str
    spec: str


class CalledModule(Record):
    """A module, or a method of one, that a script called."""

    name: str
    class_name: str
    calls: int
    seconds: float
    # Of the time that the script spent in modules.
    share: float
    # Called by the script, and not by another module.
    is_outermost: bool


class Listed(Record):
    ok: bool
    modules: list[CalledModule]


class ScriptProject(Record):
    path: str
    module: str
    nodes: int
    recorded_calls: int


class Started(Record):
    """Where a script gave several projects, all but `projects` and `modules` are about the first."""

    ok: bool
    path: str
    name: str
    format: str
    nodes: int
    inputs: list[NamedSpec]
    outputs: list[NamedSpec]
    inputs_are_generated: bool
    notes: list[str]
    modules: list[CalledModule] = field(default_factory=list)
    projects: list[ScriptProject] = field(default_factory=list)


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
