"""Share a loop between the cores."""

from std.runtime import parallelism_level

# Below this many elements, waking the other threads costs more than it saves.
comptime WORTH_SHARING = 32768


def share_count(rows: Int, elements: Int) -> Int:
    """How many equal parts to split `rows` into."""
    return 1 if elements < WORTH_SHARING else min(rows, parallelism_level())
