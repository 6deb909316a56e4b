"""Nothing escapes the tests: each is on Meson's lists, without which it never runs, and each public name is in one."""

import sys
from functools import partial
from pathlib import Path

from checks import ROOT, Check, run_checks
from names import names_used_by, public_names

TESTS = ROOT / "tests"


def is_named(path: Path, suffix: str) -> bool:
    """Whether the nearest build file above it has the name, with or without the suffix."""
    folder = next(folder for folder in path.parents if (folder / "meson.build").exists())
    listing = (folder / "meson.build").read_text("utf-8")
    names = (path.relative_to(start).as_posix() for start in (folder, TESTS))
    return any(f"'{name}'" in listing or f"'{name.removesuffix(suffix)}'" in listing for name in names)


def unlisted(suffix: str) -> str:
    missing = (path for path in TESTS.rglob(f"*{suffix}") if not is_named(path, suffix))
    return "\n".join(f"add {path.relative_to(ROOT)} to the nearest meson.build" for path in missing)


def unentered() -> str:
    listing = (TESTS / "meson.build").read_text("utf-8")
    suites = (path.parent.name for path in TESTS.glob("*/meson.build"))
    return "\n".join(f"add {suite} to tests/meson.build" for suite in suites if f"'{suite}'" not in listing)


def unused_names() -> str:
    sources = (path for path in TESTS.rglob("*") if path.suffix in (".cpp", ".hpp", ".cu"))
    used = {name for path in sources for name in names_used_by(path.read_text("utf-8"))}
    return "\n".join(f"{header}: no test uses {name.scope}::{name.word}"
                     for name, header in public_names().items() if name not in used)


if __name__ == "__main__":
    checks: dict[str, Check] = {
        "every C++ test is built": partial(unlisted, "_test.cpp"),
        "every Python test is run": partial(unlisted, "_test.py"),
        "every suite's build file is read": unentered,
        "every public name is used by a test": unused_names,
    }
    sys.exit(run_checks(checks))
