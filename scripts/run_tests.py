"""Builds and runs the tests of a Meson build directory, and counts their cases.

A test program prints "passed: CASE", "failed: CASE" or "skipped: CASE: WHY" for each of its cases, or is
Python's unittest with --verbose. Any other, such as an example, is a single case, and skips itself by exiting
with status 77.
"""

import argparse
import json
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

CASE_LINE = re.compile(r"^(passed|failed|skipped): (.*)$", re.MULTILINE)
UNITTEST_LINE = re.compile(r"^(.*) \.\.\. (ok|FAIL|ERROR|skipped)\b(.*)$", re.MULTILINE)
UNITTEST_OUTCOMES = {"ok": "passed", "FAIL": "failed", "ERROR": "failed", "skipped": "skipped"}


def cases_of(result: str, output: str) -> list[tuple[str, str]]:
    """The outcome and the name of each case in one program, given Meson's verdict on the whole."""
    cases: list[tuple[str, str]] = CASE_LINE.findall(output)
    cases += [(UNITTEST_OUTCOMES[word], name + why) for name, word, why in UNITTEST_LINE.findall(output)]
    if result == "OK":
        return cases or [("passed", "")]
    if result == "SKIP":
        return cases or [("skipped", output.strip())]
    if all(outcome != "failed" for outcome, _ in cases):
        cases.append(("failed", f"the program as a whole ({result})"))
    return cases


def select(build: Path, wanted: list[str], without_suite: str) -> list[str]:
    tests = json.loads((build / "meson-info/intro-tests.json").read_text())
    names = [test["name"] for test in tests if f"ucxx-hpp:{without_suite}" not in test["suite"]]
    for part in wanted:
        if not any(part in name for name in names):
            sys.exit(f"No test has {part!r} in its name. The tests are:\n  " + "\n  ".join(names))
    return [name for name in names if not wanted or any(part in name for part in wanted)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--without-suite", default="", help="a Meson suite to leave out")
    parser.add_argument("--build-only", action="store_true", help="build everything, and run nothing")
    parser.add_argument("build", type=Path, help="a configured build directory")
    parser.add_argument("names", nargs="*", help="run only the tests whose name contains one of these")
    args = parser.parse_intermixed_args()

    # For a subset, Meson builds just what the chosen tests need.
    everything = ["ninja", "-C", args.build, "-k0", f"-j{len(os.sched_getaffinity(0))}", "all", "meson-test-prereq"]
    if not args.names and subprocess.call(everything) != 0:
        print("failed: the build\n0 passed, 1 failed, 0 skipped")
        return 1
    if args.build_only:
        return 0
    log = args.build / "meson-logs/testlog-clean.json"
    log.unlink(missing_ok=True)
    names = select(args.build, args.names, args.without_suite)
    status = subprocess.call(["meson", "test", "-C", args.build, "--setup=clean", "--print-errorlogs", *names])

    counts: Counter[str] = Counter()
    for line in log.read_text().splitlines() if log.exists() else []:
        program = json.loads(line)
        for outcome, case in cases_of(program["result"], program["stdout"] + program.get("stderr", "")):
            counts[outcome] += 1
            if outcome != "passed":
                print(f"{outcome}: {program['name']}: {case}")
    if (status != 0 or not counts) and not counts["failed"]:
        print("failed: building or starting the tests")
        counts["failed"] = 1
    print(f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped")
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
