"""The static checks. scripts/lint runs this with a Clang build directory, and the paths to check if not all."""

import os
import shutil
import sys
from functools import partial
from pathlib import Path
from threading import Lock

from checks import ROOT, Check, Skipped, failure_of, run_checks
from includes import reached_from
from tidy import TIDY, options_in, tidy, unused_usings

FOLDERS = ["include", "tests", "tools", "examples", "benchmarks", "scripts", ".ci"]
FLAGS = ["-std=c++20", f"-I{ROOT}/include", "-Wall", "-Wextra", "-Wconversion", "-Werror"]
# It defines the CUDA runtime's functions, and so cannot be pasted into a namespace.
STAND_IN = ROOT / "tests/cuda/buffers/stand_in.cpp"

# Headers that many others include, the costliest first. A header is compiled after the first of these that it
# reaches, precompiled. That can hide no missing include, since it would have read that one anyway.
FOUNDATIONS = [
    "ucxx/transport/tcp/hub.hpp",
    "ucxx/endpoint.hpp",
    "ucxx/proto/core/engine.hpp",
    "ucxx/transport/verbs/port.hpp",
    "ucxx/transport/concepts.hpp",
    "ucxx/transport/types.hpp",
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
    others = [file for file in sources if file not in tests and file != STAND_IN]
    if headers:
        others.append(including(headers, scratch / "headers.cpp"))
    # Case 0 of the must-not-compile files is the one that does.
    options = [*FLAGS, *options_in(build), "-DCASE=0"]
    checks: dict[str, Check] = {}
    if tests:
        # That check takes minutes on Catch2's macros, and a copy costs a test nothing.
        unwanted = "--checks=-performance-unnecessary-value-param"
        checks["clang-tidy on the tests"] = partial(tidy, tests, scratch / "tests.cpp", options, unwanted)
    if others:
        checks["clang-tidy on the rest"] = partial(tidy, others, scratch / "rest.cpp", options)
    if STAND_IN in sources:
        checks["clang-tidy on the CUDA stand-in"] = partial(failure_of, *TIDY, STAND_IN, "--", *options)
    if sources:
        checks["every using-declaration is used"] = partial(unused_usings, sources)
    return checks


def tidy_cuda(sources: list[Path], build: Path, scratch: Path) -> str:
    """Compiled for the device, so that it sees the library's branches for that, which no other check does."""
    toolkit = next((option.removeprefix("-isystem") for option in options_in(build) if "cuda" in option), "")
    if not toolkit:
        raise Skipped("the CUDA Toolkit is not installed")
    # Clang 19 predates CUDA 13. It includes a header that has gone, and launches kernels through a call that has.
    (scratch / "texture_fetch_functions.h").write_text("int cudaConfigureCall(dim3, dim3, size_t = 0, cudaStream_t = 0);\n")
    cuda = ["--cuda-device-only", "--cuda-gpu-arch=sm_90", "-nocudalib", "-Wno-unknown-cuda-version"]
    places = [f"--cuda-path={Path(toolkit).parent}", f"-isystem{scratch}"]
    unsanitized = [option for option in options_in(build) if not option.startswith("-fsanitize")]
    return tidy(sources, scratch / "kernels.cu", [*FLAGS, *unsanitized, *cuda, *places])


class Foundation:
    """A header that is precompiled when it is first needed."""

    def __init__(self, command: list[str], header: str, scratch: Path) -> None:
        self.command = [*command, "-fpch-instantiate-templates"]
        self.file = including([header], scratch / header.replace("/", "_"))
        self.lock = Lock()

    def compile(self, source: Path) -> str:
        precompiled = Path(f"{self.file}.pch")  # Clang looks for this name beside an -include.
        with self.lock:
            if not precompiled.exists():
                failure_of(*self.command, "-x", "c++-header", self.file, "-o", precompiled)
        return failure_of(*self.command, "-include", self.file, "-fsyntax-only", source)


def with_later_boost(flags: list[str], source: Path) -> str:
    headers = Path(os.environ.get("LATER_BOOST", ""), "include")
    if not (headers / "boost").is_dir():
        raise Skipped("LATER_BOOST names no installation of Boost")
    return failure_of("g++-12", f"-isystem{headers}", *flags, "-fsyntax-only", source)


def header_checks(headers: list[str], build: Path, scratch: Path) -> dict[str, Check]:
    """Both compilers read the same standard library, so one is enough to show that a header stands alone."""
    system = [option for option in options_in(build) if option.startswith("-isystem")]
    flags = [*FLAGS, "-Wshadow", "-Wsign-conversion", *system]
    clang = ["clang++-19", *flags]
    foundations = {base: Foundation(clang, base, scratch) for base in FOUNDATIONS}
    checks: dict[str, Check] = {}
    if headers:
        together = including(headers, scratch / "together.cpp")
        checks["g++-12 on the headers together"] = partial(failure_of, "g++-12", *flags, "-fsyntax-only", together)
        checks["the same for Arm"] = partial(failure_of, "aarch64-linux-gnu-g++", *flags, "-fsyntax-only", together)
        checks["the same with a later Boost"] = partial(with_later_boost, flags, together)
    for header in headers:
        source = including([header], scratch / f"{header}.cpp")
        base = next((foundations[base] for base in FOUNDATIONS if base in reached_from(header)), None)
        alone = partial(failure_of, *clang, "-fsyntax-only", source)
        checks[f"{header} alone"] = partial(base.compile, source) if base else alone
    return checks


def main(build: Path, paths: list[str]) -> int:
    files = files_under(paths or FOLDERS)
    cpp = [file for file in files if file.suffix in (".cpp", ".hpp")]
    cuda = [file for file in files if file.suffix == ".cu"]
    headers = [file.relative_to(ROOT / "include").as_posix() for file in cpp if ROOT / "include" in file.parents]
    python = [file for file in files if file.suffix == ".py"]
    shell = [file for file in files if is_shell(file)]
    scratch = build / "lint"
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()

    checks = tidy_checks([file for file in cpp if file.suffix == ".cpp"], headers, build, scratch)
    if cuda:
        checks["clang-tidy on the CUDA code"] = partial(tidy_cuda, cuda, build, scratch)
    for tool, inputs in [
        (["clang-format-19", "--dry-run", "--Werror"], cpp + cuda),
        (["mypy", "--strict"], python),
        (["shellcheck", "--external-sources"], shell),
    ]:
        if inputs:
            checks[tool[0]] = partial(failure_of, *tool, *inputs)
    return run_checks(checks | header_checks(headers, build, scratch))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve(), sys.argv[2:]))
