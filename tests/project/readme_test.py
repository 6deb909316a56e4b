"""The README's first C++ block is a short, complete program that builds with no more than the README says."""

import re
import sys
import tempfile
from pathlib import Path

from checks import ROOT, failure_of, run_checks

MOST_LINES = 15


def first_program() -> str:
    readme = (ROOT / "README.md").read_text("utf-8")
    block = re.search(r"^```(?:cpp|c\+\+)\n(.*?)^```", readme, re.MULTILINE | re.DOTALL)
    if not block:
        sys.exit("README.md has no C++ block")
    return block[1]


def too_long() -> str:
    lines = len(first_program().splitlines())
    return f"it has {lines} lines" if lines > MOST_LINES else ""


def build_and_run() -> str:
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(folder, "readme.cpp"), Path(folder, "readme")
        source.write_text(first_program(), "utf-8")
        return failure_of("g++", "-std=c++20", "-Iinclude", source, "-o", program) or failure_of(program, timeout=30)


if __name__ == "__main__":
    sys.exit(run_checks({f"the program has at most {MOST_LINES} lines": too_long, "it builds and runs": build_and_run}))
