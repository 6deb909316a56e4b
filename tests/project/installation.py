"""The package, installed in a scratch folder, and which headers its components there allow."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

from checks import ROOT, failure_of
from includes import reached_from

# For each component, what gives away a header or a piece of code that needs it.
COMPONENTS = {
    "tcp": re.compile(r"boost/|\btcp\b|asio"),
    "verbs": re.compile(r"infiniband/|rdma/|verbs|ucxx::(rc|ud)\b"),
    "cuda": re.compile(r"cuda|device/|device::"),
    "mpi": re.compile(r"\bmpi|MPI_"),
    "pmix": re.compile(r"pmix"),
}

HEADERS = sorted(path.relative_to(ROOT / "include").as_posix() for path in (ROOT / "include").rglob("*.hpp"))


def must(*command: str | Path, cwd: Path = ROOT) -> None:
    """For a step that every check depends on."""
    if problem := failure_of(*command, cwd=cwd):
        sys.exit(problem)


def is_for_kernels(header: str) -> bool:
    """Whether only nvcc can compile it."""
    own = [name for name in [header, *reached_from(header)] if name in HEADERS]
    return any("__device__" in (ROOT / "include" / name).read_text("utf-8") for name in own)


def include_lines(headers: list[str]) -> str:
    return "".join(f"#include <{header}>\n" for header in headers)


class Installation:
    """Without the tools, which take long to compile."""

    def __init__(self, source: Path, scratch: Path) -> None:
        self.prefix = scratch / "prefix"
        must("meson", "setup", scratch / "installing", source, f"--prefix={self.prefix}", "-Dtools=disabled")
        must("meson", "install", "-C", scratch / "installing")
        folder = self.prefix / "share/pkgconfig"
        self.components = [name for name in COMPONENTS if (folder / f"ucxx-hpp-{name}.pc").exists()]
        self.names = ["ucxx-hpp", *(f"ucxx-hpp-{name}" for name in self.components)]

    def flags(self, kind: str) -> list[str]:
        """What pkg-config gives for all the components."""
        command = ["env", f"PKG_CONFIG_PATH={self.prefix}/share/pkgconfig", "pkg-config", kind, *self.names]
        return shlex.split(subprocess.check_output(command, encoding="utf-8"))

    def lacks(self, code: str) -> list[str]:
        return [name for name, sign in COMPONENTS.items() if name not in self.components and sign.search(code)]

    def headers(self, for_kernels: bool) -> list[str]:
        usable = (header for header in HEADERS if not self.lacks(" ".join(reached_from(header) - set(HEADERS))))
        return [header for header in usable if is_for_kernels(header) == for_kernels]
