#!/usr/bin/env python3
"""Counts the instructions that an 8-byte tagged message takes at each end over shared memory, beside UCX.

Needs valgrind and what compare.py does. The counts include the benchmark's own keeping of requests.
"""

import re
import subprocess
import tempfile
from pathlib import Path

from compare import contenders
from turns import ENVIRONMENT, Contender

MESSAGES = 16_000  # As in workloads.hpp.


def count(library: Contender) -> dict[str, float]:
    *settings, program = library.command
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "meeting").touch()
        callgrind = ["valgrind", "--quiet", "--tool=callgrind", "--collect-atstart=no",
                     "--toggle-collect=*bench::counted_part*", f"--callgrind-out-file={folder}/%p"]
        command = [*settings, *callgrind, program, folder, "counted"]
        processes = [subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True) for _ in range(2)]
        ends = dict(process.communicate()[0].split()[-2:] for process in processes)
        profiles = {end: Path(folder, pid).read_text("utf-8") for end, pid in ends.items()}
    return {end: int(re.findall(r"^totals: (\d+)", text, re.MULTILINE)[0]) / MESSAGES for end, text in profiles.items()}


def main() -> None:
    print("| Library | Send | Receive |\n|---|--:|--:|")
    for library in contenders("shm"):
        if library.copies == 2:  # The others need a launcher.
            counts = count(library)
            print(f"| {library.name} | {counts['send']:.0f} | {counts['receive']:.0f} |", flush=True)


if __name__ == "__main__":
    main()
