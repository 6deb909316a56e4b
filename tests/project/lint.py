"""The static checks. scripts/lint runs this with a Clang build directory, and the paths to check if not all."""

import sys
from functools import partial
from pathlib import Path

from checks import ROOT, Check, failure_of, run_checks

FOLDERS = ["include", "tests", "tools", "examples", "benchmarks", "scripts", ".ci"]
FLAGS = ["-std=c++20", "-Iinclude", "-Wall", "-Wextra", "-Wconversion", "-Werror"]
TIDY = ["clang-tidy-19", "--quiet"]


def files_under(paths: list[str]) -> list[Path]:
    found = (file for path in paths for file in [ROOT / path, *(ROOT / path).rglob("*")])
    return sorted({file.relative_to(ROOT) for file in found if file.is_file()})


def is_shell(file: Path) -> bool:
    return file.suffix == ".sh" or (not file.suffix and (ROOT / file).read_bytes().startswith(b"#!/usr/bin/env bash"))


def including(headers: list[Path], source: Path) -> Path:
    """Writes a source file that includes the headers: a compiler treats its main file differently."""
    source.parent.mkdir(parents=True, exist_ok=True)
    source.write_text("".join(f"#include <{header.relative_to('include')}>\n" for header in headers))
    return source


def tidy_checks(sources: list[Path], headers: list[Path], build: Path) -> dict[str, Check]:
    checks: dict[str, Check] = {}
    for source in sources:
        # Meson does not build the must-not-compile cases, so it has no command for them.
        how = ["--", *FLAGS, "-Itests", "-DCASE=0"] if "compile_fail" in source.parts else ["-p", str(build)]
        checks[f"clang-tidy {source}"] = partial(failure_of, *TIDY, source, *how)
    if headers:
        together = including(headers, build / "lint/headers.cpp")
        checks["clang-tidy on the headers together"] = partial(failure_of, *TIDY, together, "--", *FLAGS)
    return checks


def main(build: Path, paths: list[str]) -> int:
    files = files_under(paths or FOLDERS)
    cpp = [file for file in files if file.suffix in (".cpp", ".hpp")]
    headers = [file for file in cpp if file.parts[0] == "include"]
    python = [file for file in files if file.suffix == ".py"]
    shell = [file for file in files if is_shell(file)]

    checks: dict[str, Check] = {}
    for tool, inputs in [
        (["clang-format-19", "--dry-run", "--Werror"], cpp),
        (["mypy", "--strict"], [file for file in python if file.parts[0] != "tests" or "project" in file.parts]),
        (["shellcheck", "--external-sources"], shell),
    ]:
        if inputs:
            checks[tool[0]] = partial(failure_of, *tool, *inputs)
    checks |= tidy_checks([file for file in cpp if file.suffix == ".cpp"], headers, build)
    for header in headers:
        source = including([header], build / "lint" / header.with_suffix(".cpp"))
        for compiler in ("g++-12", "clang++-19"):
            checks[f"{compiler} {header}"] = partial(failure_of, compiler, *FLAGS, "-fsyntax-only", source)
    return run_checks(checks)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve(), sys.argv[2:]))
