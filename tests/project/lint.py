"""The static checks. scripts/lint runs this with a Clang build directory, and the paths to check if not all."""

import shutil
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path
from threading import Lock

from checks import ROOT, Check, failure_of, run_checks
from includes import reached_from
from tidy import options_in, tidy, unused_usings

FOLDERS = ["include", "tests", "tools", "examples", "benchmarks", "scripts", ".ci"]
FLAGS = ["-std=c++20", f"-I{ROOT}/include", "-Wall", "-Wextra", "-Wconversion", "-Werror"]
COMPILERS: dict[str, list[str]] = {"g++-12": [], "clang++-19": ["-fpch-instantiate-templates"]}

# Headers that many others include, the costliest first. A header is compiled after the first of these that it
# reaches, precompiled. That can hide no missing include, since it would have read that one anyway.
FOUNDATIONS = [
    "ucxx/transport/tcp/hub.hpp",
    "ucxx/proto/core/engine.hpp",
    "ucxx/base/clock.hpp",
    "ucxx/base/error.hpp",
]


def files_under(paths: list[str]) -> list[Path]:
    found = (file for path in paths for file in [ROOT / path, *(ROOT / path).rglob("*")])
    return sorted({file for file in found if file.is_file()})


def is_shell(file: Path) -> bool:
    return file.suffix == ".sh" or (not file.suffix and file.read_bytes().startswith(b"#!/usr/bin/env bash"))


def including(headers: list[str], file: Path) -> Path:
    """Writes a file that includes the headers: a compiler treats its main file differently."""
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(f"#include <{header}>\n" for header in headers))
    return file


def tidy_checks(sources: list[Path], headers: list[str], build: Path, scratch: Path) -> dict[str, Check]:
    tests = [file for file in sources if file.name.endswith("_test.cpp")]
    others = [file for file in sources if file not in tests]
    if headers:
        others.append(including(headers, scratch / "headers.cpp"))
    # Case 0 of the must-not-compile files is the one that does.
    options = [*FLAGS, *options_in(build), "-DCASE=0"]
    checks: dict[str, Check] = {
        f"clang-tidy on the {name}": partial(tidy, files, scratch / f"{name}.cpp", options)
        for name, files in {"tests": tests, "rest": others}.items()
        if files
    }
    if sources:
        checks["every using-declaration is used"] = partial(unused_usings, sources)
    return checks


class Foundation:
    """A header that is precompiled when it is first needed."""

    def __init__(self, compiler: str, header: str, scratch: Path) -> None:
        self.command = [compiler, *FLAGS, *COMPILERS[compiler]]
        self.file = including([header], scratch / compiler / header.replace("/", "_"))
        self.lock = Lock()

    def compile(self, source: Path) -> str:
        precompiled = Path(f"{self.file}.gch")  # Both compilers look for this name beside an -include.
        with self.lock:
            if not precompiled.exists():
                failure_of(*self.command, "-x", "c++-header", self.file, "-o", precompiled)
        return failure_of(*self.command, "-include", self.file, "-fsyntax-only", source)


def header_checks(headers: list[str], scratch: Path) -> dict[str, Check]:
    users: dict[str, list[str]] = defaultdict(list)
    for header in headers:
        users[next((base for base in FOUNDATIONS if base in reached_from(header)), "")].append(header)
    checks: dict[str, Check] = {}
    for base, group in users.items():
        # Precompiling costs about as much as three compilations.
        shared = {name: Foundation(name, base, scratch) for name in COMPILERS if base and len(group) > 3}
        for header in group:
            source = including([header], scratch / f"{header}.cpp")
            for name in COMPILERS:
                alone = partial(failure_of, name, *FLAGS, "-fsyntax-only", source)
                checks[f"{name} {header}"] = partial(shared[name].compile, source) if shared else alone
    return checks


def main(build: Path, paths: list[str]) -> int:
    files = files_under(paths or FOLDERS)
    cpp = [file for file in files if file.suffix in (".cpp", ".hpp")]
    headers = [file.relative_to(ROOT / "include").as_posix() for file in cpp if ROOT / "include" in file.parents]
    python = [file for file in files if file.suffix == ".py"]
    shell = [file for file in files if is_shell(file)]
    scratch = build / "lint"
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()

    checks = tidy_checks([file for file in cpp if file.suffix == ".cpp"], headers, build, scratch)
    for tool, inputs in [
        (["clang-format-19", "--dry-run", "--Werror"], cpp),
        (["mypy", "--strict"], python),
        (["shellcheck", "--external-sources"], shell),
    ]:
        if inputs:
            checks[tool[0]] = partial(failure_of, *tool, *inputs)
    return run_checks(checks | header_checks(headers, scratch))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve(), sys.argv[2:]))
