"""Meson lists its sources by name, so a test or an example that is left off the list would never run."""

import sys
from functools import partial

from checks import ROOT, run_checks


def unlisted(folder: str, suffix: str) -> str:
    listing = (ROOT / folder / "meson.build").read_text("utf-8")
    names = (path.relative_to(ROOT / folder).as_posix() for path in (ROOT / folder).rglob(f"*{suffix}"))
    return "\n".join(
        f"add {name} to {folder}/meson.build"
        for name in names
        if f"'{name}'" not in listing and f"'{name.removesuffix(suffix)}'" not in listing
    )


if __name__ == "__main__":
    checks = {
        "every C++ test is built": partial(unlisted, "tests", "_test.cpp"),
        "every Python test is run": partial(unlisted, "tests", "_test.py"),
        "every example is built": partial(unlisted, "examples", ".cpp"),
    }
    sys.exit(run_checks(checks))
