"""What the library's headers include."""

import re
from functools import cache

from checks import ROOT

INCLUDE = re.compile(r'^\s*#\s*include\s*([<"][^>"]+)', re.MULTILINE)


def included_by(header: str) -> list[str]:
    """A name that was in quotes keeps the first."""
    return [name.removeprefix("<") for name in INCLUDE.findall((ROOT / "include" / header).read_text("utf-8"))]


@cache
def reached_from(header: str) -> frozenset[str]:
    """All that it includes, directly or through other headers of the library."""
    found: set[str] = set()
    waiting = included_by(header)
    while waiting:
        name = waiting.pop()
        if name not in found and (ROOT / "include" / name).is_file():
            waiting += included_by(name)
        found.add(name)
    return frozenset(found)
