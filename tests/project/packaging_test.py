"""The README's program builds outside the checkout by each route in docs/install.md, with that page's own files.

Usage: packaging_test.py [BUILD TOOL...], with a build directory whose tools are to be installed.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from checks import ROOT, Check, Skipped, failure_of, run_checks
from installation import Installation, include_lines, must
from pages import README, first_block

PAGE = ROOT / "docs/install.md"

# For each component, a header of its dependency and something that must link.
USES = {
    "tcp": ("boost/version.hpp", "BOOST_VERSION < 108100"),
    "verbs": ("rdma/rdma_verbs.h", "!ibv_wc_status_str(IBV_WC_SUCCESS) || !rdma_event_str(RDMA_CM_EVENT_REJECTED)"),
    "cuda": ("cuda_runtime_api.h", "!cudaGetErrorName(cudaSuccess)"),
    "mpi": ("mpi.h", "MPI_Initialized(&answer) != MPI_SUCCESS"),
    "pmix": ("pmix.h", "!PMIx_Get_version()"),
}


def first_failure(folder: Path, *commands: list[str | Path]) -> str:
    return next(filter(None, (failure_of(*command, cwd=folder) for command in commands)), "")


def committed_copy(scratch: Path) -> Path:
    """A repository of the files as they are now, since the checkout may have changes or no history."""
    copy = scratch / "repository"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".git", "build", "build-*", "subprojects", "*cache"))
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    for step in ["init"], ["add", "."], ["commit", "-m", "Everything"]:
        must(*git, *step, cwd=copy)
    return copy


def unpacked_archive(repository: Path, scratch: Path) -> Path:
    must("meson", "setup", scratch / "packing", repository)
    must("meson", "dist", "-C", scratch / "packing", "--no-tests", "--formats=gztar")
    shutil.unpack_archive(next(scratch.glob("packing/meson-dist/*.tar.gz")), scratch / "archive")
    return next(scratch.glob("archive/ucxx-hpp-*"))


def new_project(package: Installation, name: str) -> Path:
    """Has the README's program, and a quick one that needs the flags of the core and of every component."""
    folder = package.prefix.parent / name
    folder.mkdir()
    (folder / "hello.cpp").write_text(first_block(README, "cpp"), "utf-8")
    uses = [USES[component] for component in package.components]
    (folder / "components.cpp").write_text(
        include_lines(["ucxx/address/version.hpp", *(header for header, _ in uses)])
        + f"int answer;\nint main() {{ return {' || '.join(['false', *(failed for _, failed in uses)])}; }}\n")
    return folder


def by_pkg_config(package: Installation) -> str:
    script = first_block(PAGE, "sh", "pkg-config").replace("~/.local", str(package.prefix))
    return first_failure(new_project(package, "pkg-config"), ["sh", "-ec", script], ["./hello"])


def by_cmake(package: Installation) -> str:
    folder = new_project(package, "cmake")
    moved = shutil.copytree(package.prefix, folder / "moved")
    (folder / "CMakeLists.txt").write_text(first_block(PAGE, "cmake") + f"""
        get_target_property(headers ucxx-hpp::ucxx-hpp INTERFACE_INCLUDE_DIRECTORIES)
        if(NOT headers STREQUAL "{moved}/include")
          message(SEND_ERROR "the headers are taken from ${{headers}}")
        endif()
        find_package(ucxx-hpp REQUIRED COMPONENTS {' '.join(package.components)} OPTIONAL_COMPONENTS unheard-of)
        add_executable(components components.cpp)
        target_link_libraries(components {' '.join(f'ucxx-hpp::{name}' for name in ['ucxx-hpp', *package.components])})
        """)
    return first_failure(folder, ["cmake", "-B", "out", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={moved}"],
                         ["ninja", "-C", "out"], ["out/hello"], ["out/components"])


def cmake_refusals(package: Installation) -> str:
    folder = new_project(package, "refusals")
    reasons = {"0.1 COMPONENTS tcp": "needs Boost", "COMPONENTS unheard-of": "no component unheard-of", "99": "version",
               "0.0.1...0.0.5": "version", "0.0.1...<0.1": "version"}
    for request, reason in reasons.items():
        (folder / "CMakeLists.txt").write_text(
            f"cmake_minimum_required(VERSION 3.17)\nproject(refusal CXX)\nfind_package(ucxx-hpp {request} REQUIRED)\n")
        said = failure_of("cmake", "-B", "out", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={package.prefix}",
                          "-DCMAKE_DISABLE_FIND_PACKAGE_Boost=ON", cwd=folder)
        if reason not in " ".join(said.split()):
            return f"asked for {request}, CMake did not say {reason!r}:\n{said}"
    return ""


def by_wrap(package: Installation, repository: Path) -> str:
    folder = new_project(package, "wrap")
    (folder / "subprojects").mkdir()
    wrap = first_block(PAGE, "ini").replace("/path/to/ucxx", str(repository))
    (folder / "subprojects/ucxx-hpp.wrap").write_text(wrap)
    needed = ", ".join(f"dependency('{name}')" for name in package.names)
    (folder / "meson.build").write_text(
        first_block(PAGE, "meson") + f"executable('components', 'components.cpp', dependencies: [{needed}])\n")
    return first_failure(folder, ["meson", "setup", "out", "--buildtype=plain", "--force-fallback-for=ucxx-hpp"],
                         ["ninja", "-C", "out"], ["out/hello"], ["out/components"])


def headers_twice(package: Installation, for_kernels: bool) -> str:
    """With g++, the second unit is a copy of the first one's object file, which halves the time. nvcc names each
    unit's kernels after its file, and so must compile both."""
    headers = package.headers(for_kernels)
    if for_kernels and not (headers and shutil.which("nvcc")):
        raise Skipped("there is no nvcc")
    folder = new_project(package, f"twice-{for_kernels}")
    (folder / "all.cpp").write_text(include_lines(headers))
    flags = package.flags("--cflags")
    # With -rdc, nvcc links the kernels' code too. It knows few of the host compiler's flags.
    compiler = ["nvcc", "-rdc=true", f"-I{package.prefix}/include"] if for_kernels else ["g++", *flags]
    program = ["-x", "cu"] if for_kernels else []
    rest = ["main.cpp"] if for_kernels else ["components.cpp", *package.flags("--libs")]
    (folder / "main.cpp").write_text("int main() {}\n")
    shutil.copy(folder / "all.cpp", folder / "again.cpp")
    build: list[str | Path] = [*compiler, "-std=c++20", *program, "-c"]
    return first_failure(folder, [*build, "all.cpp"], [*build, "again.cpp"] if for_kernels else ["cp", "all.o", "again.o"],
                         [*compiler, "-std=c++20", "all.o", "again.o", *rest], ["./a.out"])


def hidden_symbols(package: Installation) -> str:
    """A library guards a descriptor against forks. The program ends the guard, and its child must keep the file."""
    folder = new_project(package, "hidden")
    head = ("#include <ucxx/base/fork_guard.hpp>\n#include <sys/stat.h>\n#include <sys/wait.h>\n"
            '[[gnu::visibility("default")]] ucxx::impl::fork_guard guard(int fd)')
    (folder / "library.cpp").write_text(head + " { return ucxx::impl::fork_guard(fd); }\n")
    (folder / "main.cpp").write_text(head + """;
        int main() {
          const int fd = open("main.cpp", O_RDONLY);
          guard(fd);
          struct stat file{};
          if (fork() == 0) return fstat(fd, &file) != 0 || file.st_size == 0;
          int status = 0;
          return wait(&status) < 0 || status != 0;
        }""")
    compiler = ["g++", "-std=c++20", "-fvisibility=hidden", *package.flags("--cflags")]
    return first_failure(folder, [*compiler, "-fPIC", "-shared", "library.cpp", "-o", "library.so"],
                         [*compiler, "main.cpp", "./library.so"], ["./a.out"])


def hidden_pmix_session(package: Installation) -> str:
    """A library and its program each make a bootstrap. The program plays the launcher, and must be joined only once."""
    if "pmix" not in package.components:
        raise Skipped("there is no PMIx")
    folder = new_project(package, "hidden-pmix")
    head = '#include <ucxx/bootstrap/pmix.hpp>\n#define SHOWN [[gnu::visibility("default")]]\nSHOWN int size()'
    (folder / "library.cpp").write_text(head + " { return ucxx::pmix_bootstrap().size(); }\n")
    (folder / "main.cpp").write_text(head + """;
        int joins;
        SHOWN pmix_status_t PMIx_Init(pmix_proc_t*, pmix_info_t*, size_t) { return ++joins, PMIX_SUCCESS; }
        SHOWN pmix_status_t PMIx_Finalize(const pmix_info_t*, size_t) { return PMIX_SUCCESS; }
        SHOWN pmix_status_t PMIx_Get(const pmix_proc_t*, const char*, const pmix_info_t*, size_t, pmix_value_t** value) {
          *value = static_cast<pmix_value_t*>(calloc(1, sizeof **value));
          (*value)->type = PMIX_UINT32;
          (*value)->data.uint32 = 3;
          return PMIX_SUCCESS;
        }
        int main() { return size() != 3 || ucxx::pmix_bootstrap().size() != 3 || joins != 1; }""")
    compiler = ["g++", "-std=c++20", "-fvisibility=hidden", *package.flags("--cflags")]
    return first_failure(folder, [*compiler, "-fPIC", "-shared", "library.cpp", "-o", "library.so"],
                         [*compiler, "main.cpp", "./library.so", *package.flags("--libs")],
                         ["env", "PMIX_NAMESPACE=test", "./a.out"])


def on_bare_machine(scratch: Path) -> str:
    """Hides every package from Meson, and forbids it to fetch any."""
    hidden: list[str | Path] = ["env", "PKG_CONFIG_PATH=", f"PKG_CONFIG_LIBDIR={scratch}/none", "CMAKE=false"]
    return first_failure(scratch,
                         [*hidden, "meson", "setup", "bare", ROOT, "--wrap-mode=nodownload", f"--prefix={scratch}/usr"],
                         ["meson", "install", "-C", "bare"], ["test", "-f", "usr/include/ucxx/ucxx.hpp"])


def libraries_of(program: str | Path) -> set[str]:
    """The paths at which the loader finds them. Links are not followed, so a lost run path shows even where the
    system has a link to the same file."""
    return set(re.findall(r"=> (/\S+)", subprocess.check_output(["ldd", program], encoding="utf-8")))


def tools_install(scratch: Path, build: str, *tools: str) -> str:
    stage = scratch / "stage"
    if problem := failure_of("meson", "install", "-C", build, "--no-rebuild", "--destdir", stage):
        return problem
    installed = {path.name: path for path in stage.rglob("bin/*")}
    if sorted(installed) != sorted(Path(tool).name for tool in tools):
        return f"the installed programs are {sorted(installed)}"
    for tool in tools:
        if lost := libraries_of(tool) - libraries_of(installed[Path(tool).name]):
            return f"once installed, {Path(tool).name} no longer loads {sorted(lost)}"
    return "".join(failure_of(program, "--help") for program in installed.values())


def main(scratch: Path) -> int:
    repository = committed_copy(scratch)
    package = Installation(unpacked_archive(repository, scratch), scratch)
    checks: dict[str, Check] = {
        "two translation units with every header link": partial(headers_twice, package, for_kernels=False),
        "two with every header for kernels link": partial(headers_twice, package, for_kernels=True),
        "pkg-config, after installing the archive": partial(by_pkg_config, package),
        "CMake, after moving the installation": partial(by_cmake, package),
        "CMake says why it refuses a request": partial(cmake_refusals, package),
        "a Meson wrap from a git URL": partial(by_wrap, package, repository),
        "a shared library may hide its symbols": partial(hidden_symbols, package),
        "one that hides them shares the program's PMIx session": partial(hidden_pmix_session, package),
        "installing needs no other package": partial(on_bare_machine, scratch),
    }
    if len(sys.argv) > 2:
        checks["the tools are installed, keep their libraries and start"] = partial(tools_install, scratch, *sys.argv[1:])
    return run_checks(checks)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(main(Path(temporary)))
