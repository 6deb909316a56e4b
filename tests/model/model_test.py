"""Has Spin search every state of each model here. It must find no error, and one in each BROKEN_ variant."""

import re
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "project"))

from checks import Check, run_checks

VIOLATION = re.compile(r"^pan:1: (assertion violated|invalid end state)", re.MULTILINE)


def search(model: Path, *macros: str) -> str:
    """What the verifier prints, or what stopped it from being built."""
    steps = [
        ["spin", "-a", *(f"-D{macro}" for macro in macros), str(model)],
        ["gcc", "-w", "-DSAFETY", "pan.c", "-o", "pan"],
        ["./pan", "-n", "-m1000000", "-w20"],
    ]
    with tempfile.TemporaryDirectory() as folder:
        for step in steps:
            done = subprocess.run(step, cwd=folder, capture_output=True, text=True, timeout=120, check=False)
            if done.returncode != 0:
                break
    return done.stdout + done.stderr


def must_hold(model: Path) -> str:
    report = search(model)
    complete = "max search depth too small" not in report and "Search not completed" not in report
    return "" if complete and "errors: 0" in report else report


def must_be_caught(model: Path, variant: str) -> str:
    report = search(model, variant)
    return "" if VIOLATION.search(report) else report


def main() -> int:
    if not shutil.which("spin"):
        print("spin is not installed")
        return 77
    checks: dict[str, Check] = {}
    for model in sorted(HERE.glob("*.pml")):
        checks[f"{model.name} holds"] = partial(must_hold, model)
        for variant in re.findall(r"^#ifn?def (BROKEN_\w+)", model.read_text("utf-8"), re.MULTILINE):
            checks[f"{model.name} fails with {variant}"] = partial(must_be_caught, model, variant)
    return run_checks(checks)


if __name__ == "__main__":
    sys.exit(main())
