"""Runs named checks on every core, and prints a line for each as scripts/run_tests.py expects."""

import os
import subprocess
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# Returns what is wrong, or nothing.
Check = Callable[[], str]


class Skipped(Exception):
    """Raised, with the reason, by a check that cannot run on this machine."""


def failure_of(*command: str | Path, timeout: float = 600, cwd: Path = ROOT) -> str:
    """Runs a command, by default in the project's root. Returns its output if it fails, and nothing if it succeeds."""
    shown = " ".join(map(str, command))
    try:
        done = subprocess.run(
            command,
            cwd=cwd,
            env={**os.environ, "LC_ALL": "C"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            timeout=timeout,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return f"{shown}\nwas still running after {timeout} s"
    return f"{shown}\nended with status {done.returncode}:\n{done.stdout}" if done.returncode else ""


def run_checks(checks: Mapping[str, Check]) -> int:
    """Returns the exit status."""
    failed = skipped = 0
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        running = {name: pool.submit(check) for name, check in checks.items()}
        for name, future in running.items():
            try:
                problem = future.result()
            except Skipped as reason:
                skipped += 1
                print(f"skipped: {name}: {reason}", flush=True)
                continue
            failed += bool(problem)
            print(f"failed: {name}\n{problem}" if problem else f"passed: {name}", flush=True)
    print(f"{len(checks) - failed - skipped} passed, {failed} failed, {skipped} skipped")
    return 1 if failed or not checks else 0
