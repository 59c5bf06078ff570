"""Which devices a Mojo package can run on, read from its source."""

import re
from collections.abc import Mapping

from ..errors import PorttuiError

# What `scaffold` puts beside a kernel. They launch only if the kernel calls them.
HELPERS = ("scatter.mojo", "tiles.mojo")
_NOT_CODE = re.compile(r'"""[\s\S]*?"""|("(?:\\.|[^"\\\n])*")|#[^\n]*')
_LAUNCH = re.compile(r"\btarget\s*=\s*target\b|\benqueue_function|\[\s*target\s*[],]")
_ASSERTION = r"""comptime\s+assert\s*\(?\s*(?:target\s*==\s*["']{0}["']|is_{0}\[target\])"""


def code_of(source: str) -> str:
    """The source without comments and docstrings, each line in its place."""
    return _NOT_CODE.sub(lambda found: found[1] or "\n" * found[0].count("\n"), source)


def devices(sources: Mapping[str, str]) -> set[str]:
    """Plain loops compile for a GPU too, and then read its memory from the host: a launch must be seen."""
    code = "\n".join(
        code_of(text) for name, text in sources.items() if name not in HELPERS or "register(" in text
    )
    if not _LAUNCH.search(code) or re.search(_ASSERTION.format("cpu"), code):
        return {"cpu"}
    return {"gpu"} if re.search(_ASSERTION.format("gpu"), code) else {"cpu", "gpu"}


def cpu_only(kernel: str) -> PorttuiError:
    hint = "Write it with `foreach`, `scatter` or `tiled`, which run on both; or keep to the CPU."
    return PorttuiError(f"The kernel {kernel} is CPU-only, so the model cannot run on a GPU.", hint)
