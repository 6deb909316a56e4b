"""The manual's pages and their blocks of code."""

import re
from dataclasses import dataclass
from pathlib import Path

from checks import ROOT

README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]

BLOCK = re.compile(r"^(?:<!--((?:(?!-->).)*)-->\n+)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Block:
    page: Path
    line: int
    note: str  # The HTML comment above it.
    language: str
    code: str

    @property
    def place(self) -> str:
        return f"{self.page.relative_to(ROOT)}:{self.line}"


def blocks_of(page: Path) -> list[Block]:
    text = page.read_text("utf-8")
    return [
        Block(page, text.count("\n", 0, found.start(3)) + 1, (found[1] or "").strip(), found[2], found[3])
        for found in BLOCK.finditer(text)
    ]


def first_block(page: Path, language: str, containing: str = "") -> str:
    return next(each.code for each in blocks_of(page) if each.language == language and containing in each.code)
