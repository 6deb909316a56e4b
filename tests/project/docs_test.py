"""The manual is true to the code: its blocks compile, its links lead somewhere, and it has every public name.

Usage: docs_test.py [PAGE...]. docs/testing.md says how a block is marked.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from checks import ROOT, Check, Skipped, failure_of, run_checks
from installation import Installation, include_lines
from names import public_names
from pages import BLOCK, PAGES, README, Block, blocks_of

STANDARD_HEADERS = "array atomic chrono cstdio cstring iostream map numeric span string thread vector poll.h".split()

# What every block may use without declaring it.
GIVEN = """
using namespace std::chrono_literals;
extern std::span<const std::byte> theirs, key, bytes;
extern std::vector<double> data, buffer;
extern std::size_t offset, size;
extern stack worker;
extern stack::endpoint peer;
extern decltype(ucxx::join(worker, std::declval<launcher&>())) job;
"""
LAUNCHER = """
struct launcher {
  int rank();
  int size();
  std::vector<std::vector<std::byte>> allgather(std::span<const std::byte>);
};
"""
STACKS = {
    "cpp": "namespace asio = boost::asio;\nusing stack = ucxx::worker<ucxx::self, ucxx::shm, ucxx::tcp>;",
    "cuda": "using stack = ucxx::worker<ucxx::self, ucxx::shm>;",
}

INCLUDE = re.compile(r"^#include.*", re.MULTILINE)
DECLARATION = re.compile(r"\s*((?:[^;{]|\{[^}]*\})+);")


def given_for(block: Block) -> str:
    """Variables are made extern, so that they need no constructor."""
    declarations = DECLARATION.findall(block.note.partition("given:")[2])
    whole = re.compile(r"^(using|struct|class|enum|namespace|template|extern)\b|[={]")
    return "".join(f"{'' if whole.search(each) else 'extern '}{each};\n" for each in declarations)


def wrapped(block: Block, number: int) -> str:
    code = f'#line {block.line} "{block.page}"\n{INCLUDE.sub("", block.code)}'
    if "int main(" in code:
        return f"namespace program_{number} {{\n{code}}}\n"
    if block.language == "cpp" and not block.note.startswith("declarations"):
        code = f"void statements() {{\n{code}}}\n"
    return f'#line {block.line - 2} "{block.page}"\nnamespace manual::block_{number} {{\n{given_for(block)}{code}}}\n'


def compile_blocks(language: str, blocks: list[Block], package: Installation, scratch: Path) -> str:
    """All in one translation unit, as the library takes far longer to compile than they do."""
    includes = "".join(f"{line}\n" for block in blocks for line in INCLUDE.findall(block.code))
    if language == "cpp":
        headers = [*package.headers(for_kernels=False), "boost/asio.hpp"]
        compiler = ["g++", "-fsyntax-only", "-Werror=unused-result", *package.flags("--cflags")]
    elif shutil.which("nvcc") and "cuda" in package.components:
        headers = ["ucxx/ucxx.hpp", *package.headers(for_kernels=True)]
        compiler = ["nvcc", "-x", "cu", "-Iinclude", "-arch=sm_80", "--ptx", "-o", str(scratch / "kernels.ptx")]
    else:
        raise Skipped("there is no nvcc")
    source = scratch / f"blocks.{language}"
    source.write_text(
        f"{include_lines([*headers, *STANDARD_HEADERS])}{includes}"
        + f"namespace manual {{\n{LAUNCHER}{STACKS[language]}{GIVEN}}}\n"
        + "".join(wrapped(block, number) for number, block in enumerate(blocks)), "utf-8")
    return failure_of(*compiler, "-std=c++20", source)


def lacking(components: list[str]) -> str:
    raise Skipped(f"it needs {' and '.join(components)}")


def false_excerpts(excerpts: list[Block]) -> str:
    problems = []
    for block in excerpts:
        name = block.note.removeprefix("from:").strip()
        lines = {line.strip() for line in ["", *(ROOT / name).read_text("utf-8").splitlines()]}
        problems += [f"{block.place}: {name} lacks {line}"
                     for line in block.code.splitlines() if line.strip() not in lines]
    return "\n".join(problems)


def prose_of(page: Path) -> str:
    return BLOCK.sub("", page.read_text("utf-8"))


def links_in(page: Path) -> Iterator[tuple[Path, str]]:
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", re.sub(r"`[^`]*`", "", prose_of(page))):
        yield (page.parent / path).resolve() if path else page, anchor


def anchors_in(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(pages: list[Path]) -> str:
    return "\n".join(f"{page.name}: there is no {target.name}{anchor and '#'}{anchor}"
                     for page in pages for target, anchor in links_in(page)
                     if not target.exists() or (anchor and anchor not in anchors_in(target)))


def unlisted_pages() -> str:
    listed = {README, *(target for target, _ in links_in(README))}
    return "\n".join(f"README.md has no link to {page.name}" for page in PAGES if page not in listed)


def stale_plot() -> str:
    drawn = subprocess.check_output([sys.executable, ROOT / "benchmarks/plot.py"])
    return "" if drawn == (ROOT / "docs/speed.svg").read_bytes() else "run benchmarks/plot.py > docs/speed.svg"


def undocumented_names() -> str:
    quoted = " ".join(code for page in PAGES for code in re.findall(r"`([^`]*)`", prose_of(page)))
    documented = set(re.findall(r"\w+", quoted))
    return "\n".join(f"{header}: no page has `{name.word}`"
                     for name, header in public_names().items() if name.word not in documented)


def misordered_settings() -> str:
    """Designated initializers must follow the order of the fields, which the page promises to give."""
    config = (ROOT / "include/ucxx/config.hpp").read_text("utf-8").partition("struct config {")[2]
    fields = re.findall(r"^  [\w:<>]+ (\w+) = ", config, re.MULTILINE)
    cells = re.findall(r"^\|[^|]*\|[^|]*\| (`.*?`) \|", prose_of(ROOT / "docs/settings.md"), re.MULTILINE)
    listed = re.findall(r"\w+", " ".join(cells))
    return "" if listed == fields else f"settings.md has the fields {listed}, and config has {fields}"


def main(pages: list[Path], scratch: Path) -> int:
    package = Installation(ROOT, scratch)
    blocks = [block for page in pages for block in blocks_of(page) if block.language in STACKS]
    excerpts = [block for block in blocks if block.note.startswith("from:")]
    lacks = {block: package.lacks(block.note + block.code) for block in blocks if block not in excerpts}
    checks: dict[str, Check] = {}
    for language in STACKS:
        if usable := [block for block, absent in lacks.items() if block.language == language and not absent]:
            checks[f"the {language} blocks compile"] = partial(compile_blocks, language, usable, package, scratch)
    checks |= {f"{block.place} compiles": partial(lacking, absent) for block, absent in lacks.items() if absent}
    checks["the excerpts are from their files"] = partial(false_excerpts, excerpts)
    checks["the links lead somewhere"] = partial(broken_links, pages)
    checks["the README lists every page"] = unlisted_pages
    checks["the plot shows the committed results"] = stale_plot
    checks["every public name is in the manual"] = undocumented_names
    checks["the settings are listed in the order of config's fields"] = misordered_settings
    return run_checks(checks)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(main([Path(name).resolve() for name in sys.argv[1:]] or PAGES, Path(folder)))
