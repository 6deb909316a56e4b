"""Pastes C++ files into one, each in a namespace of its own. Usage: combine.py OUTPUT DEPFILE NAME_test.cpp...

Most of the time that a compiler or clang-tidy spends on a file goes to its headers, and this has them read once.
The text is pasted because some warnings and checks look only at the main file.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]

QUOTED_INCLUDE = re.compile(r'^#include "([^"]+)"', re.MULTILINE)
TEST_CASE = re.compile(r"^\w*TEST_CASE\w*\(", re.MULTILINE)
LINE_MARK = re.compile(r'#line (\d+) "(.*)"')
# Inside a namespace, main is an ordinary function.
MAIN = re.compile(r"^int main\(.*", re.MULTILINE)
AS_MAIN = r'_Pragma("GCC diagnostic ignored \\"-Wreturn-type\\"") \g<0>  // NOLINT(misc-use-internal-linkage)'


def locate(name: str, includer: Path) -> Path | None:
    return next((path.resolve() for path in (includer.parent / name, TESTS / name) if path.is_file()), None)


def headers_with_cases(file: Path) -> Iterator[Path]:
    """A long test may keep its cases in headers. Each comes after those that it includes."""
    for name in QUOTED_INCLUDE.findall(file.read_text("utf-8")):
        header = locate(name, file)
        if header and TEST_CASE.search(header.read_text("utf-8")):
            yield from headers_with_cases(header)
            yield header


def pieces_of(source: Path) -> list[Path]:
    return [*dict.fromkeys(headers_with_cases(source)), source]


def length_of_includes(lines: list[str]) -> int:
    """Up to the last #include, or to the #endif that closes its condition."""
    length = depth = 0
    included = False
    for number, line in enumerate(lines, 1):
        depth += line.startswith("#if") - line.startswith("#endif")
        included = included or line.startswith("#include")
        if included and depth == 0:
            length, included = number, False
    return length


def enclose(mark: str, code: str, space: str) -> str:
    if not re.match(r"(\s|//.*)*namespace [\w:]+ \{", code):
        return f"namespace {space} {{\n{mark}\n{MAIN.sub(AS_MAIN, code)}\n}}"
    # It reopens a namespace of its headers, so only what it keeps to itself can move.
    # The empty namespace keeps clang-tidy from asking for the two around it to be joined.
    code = re.sub(r"^namespace \{$", rf"namespace {{}} inline namespace {space} {{ \g<0>", code, flags=re.MULTILINE)
    return mark + "\n" + re.sub(r"^\}  // namespace$", "}}", code, flags=re.MULTILINE)


def paste(file: Path, pieces: list[Path], space: str, case_prefix: str) -> str:
    def from_anywhere(include: re.Match[str]) -> str:
        header = locate(include[1], file)
        return "//" if header in pieces else f'#include "{header or include[1]}"'

    text = QUOTED_INCLUDE.sub(from_anywhere, file.read_text("utf-8")).replace("#pragma once", "")
    lines = TEST_CASE.sub(rf'\g<0>"{case_prefix}" ', text).split("\n")
    length = length_of_includes(lines)
    return "\n".join(
        [
            "#undef UCXX_NEXT_FILE",  # Any #undef makes clang-tidy's search for duplicate includes start afresh.
            f'#line 1 "{file}"',
            *lines[:length],
            "#pragma GCC diagnostic push",
            enclose(f'#line {length + 1} "{file}"', "\n".join(lines[length:]), space),
            "#pragma GCC diagnostic pop\n",
        ]
    )


def combine(sources: list[Path]) -> str:
    """The names of the cases in tests/NAME_test.cpp begin with "NAME: ", by which Meson runs each file's alone."""
    text = ""
    for number, source in enumerate(sources):
        name = source.as_posix().removeprefix(f"{TESTS}/").removesuffix("_test.cpp")
        pieces = pieces_of(source)
        text += "".join(paste(file, pieces, f"part_{number}", f"{name}: ") for file in pieces)
    return text


def origins(text: str) -> list[str]:
    """FILE:LINE for each line of a combined file. clang-tidy does not follow #line itself."""
    found, file, number = [], "", 0
    for line in text.split("\n"):
        found.append(f"{file}:{number}")
        mark = LINE_MARK.fullmatch(line)
        file, number = (mark[2], int(mark[1])) if mark else (file, number + 1)
    return found


def main(output: str, depfile: str, *names: str) -> None:
    sources = [Path(name).resolve() for name in names]
    Path(output).write_text(combine(sources), "utf-8")
    read = (str(file).replace(" ", "\\ ") for source in sources for file in pieces_of(source))
    Path(depfile).write_text(f"{output}: {' '.join(read)}\n", "utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
