"""The README's first C++ block is a short, complete program that builds with no more than the README says."""

import sys
import tempfile
from pathlib import Path

from checks import failure_of, run_checks
from pages import README, first_block

PROGRAM = first_block(README, "cpp")
MOST_LINES = 15


def too_long() -> str:
    lines = len(PROGRAM.splitlines())
    return f"it has {lines} lines" if lines > MOST_LINES else ""


def build_and_run() -> str:
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(folder, "readme.cpp"), Path(folder, "readme")
        source.write_text(PROGRAM, "utf-8")
        return failure_of("g++", "-std=c++20", "-Iinclude", source, "-o", program) or failure_of(program, timeout=30)


if __name__ == "__main__":
    sys.exit(run_checks({f"the program has at most {MOST_LINES} lines": too_long, "it builds and runs": build_and_run}))
