"""Runs clang-tidy on many files as one translation unit."""

import json
import re
import shlex
from pathlib import Path

from checks import failure_of
from combine import combine, origins

# Not --config-file: the naming check, the costliest, would then examine the system's headers too.
TIDY = ["clang-tidy-19", "--quiet"]
USING = re.compile(r"^using (?:\w*::)+(\w+);", re.MULTILINE)


def options_in(build: Path) -> list[str]:
    """Every include path and macro that Meson gives to any file."""
    options: dict[str, None] = {}
    for entry in json.loads((build / "compile_commands.json").read_text("utf-8")):
        for word in shlex.split(entry["command"]):
            if word.startswith("-I"):
                options[f"-I{(build / word[2:]).resolve()}"] = None
            elif word.startswith(("-isystem/", "-D", "-fsanitize=address")):
                options[word] = None
    return [option for option in options if not option.startswith(f"-I{build}")]


def tidy(sources: list[Path], unit: Path, options: list[str], *own_options: str) -> str:
    text = combine(sources)
    unit.write_text(text, "utf-8")
    problems = failure_of(*TIDY, *own_options, unit, "--", *options, timeout=1500)
    places = origins(text)
    return re.sub(rf"{re.escape(str(unit))}:(\d+)", lambda place: places[int(place[1]) - 1], problems)


def unused_usings(sources: list[Path]) -> str:
    """In a combined file, clang-tidy takes one file's use of a name for every file's."""
    found = []
    for source in sources:
        text = source.read_text("utf-8")
        code = re.sub(r'"(?:\\.|[^"\\\n])*"|//.*|#include.*', "", USING.sub("", text))
        unused = (name for name in USING.findall(text) if not re.search(rf"(?<!::)(?<!\.)\b{name}\b", code))
        found += [f"{source}: the using-declaration of {name} is unused" for name in unused]
    return "\n".join(found)
