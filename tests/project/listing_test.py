"""Meson lists the tests by name, so one that is left off the list would never run."""

import sys
from functools import partial

from checks import ROOT, run_checks


def unlisted(suffix: str) -> str:
    listing = (ROOT / "tests/meson.build").read_text("utf-8")
    names = (path.relative_to(ROOT / "tests").as_posix() for path in (ROOT / "tests").rglob(f"*{suffix}"))
    return "\n".join(
        f"add {name} to tests/meson.build"
        for name in names
        if f"'{name}'" not in listing and f"'{name.removesuffix(suffix)}'" not in listing
    )


if __name__ == "__main__":
    checks = {
        "every C++ test is built": partial(unlisted, "_test.cpp"),
        "every Python test is run": partial(unlisted, "_test.py"),
    }
    sys.exit(run_checks(checks))
