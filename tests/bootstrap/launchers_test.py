"""The bootstraps under real launchers, on this host and on two.

Usage: launchers_test.py JACOBI LAUNCHED [unittest's arguments]. LAUNCHED is empty if there is no MPI or no PMIx.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import unittest
from pathlib import Path

JACOBI, LAUNCHED = (path and os.path.abspath(path) for path in sys.argv[1:3])
LIMIT = 100
SOLVED = r"(\d+) sweeps; 0 cells differ from a serial run of \1\n"

# The network namespaces of tcp/on-two-hosts, by paths that other processes can open too.
HOSTS = [path.replace("self", str(os.getpid())) for path in os.environ.get("TEST_HOSTS", "").split(",") if path]


def start(command: list[str], **variables: str) -> subprocess.Popen[str]:
    return subprocess.Popen(command, env={**os.environ, **variables}, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                            stderr=subprocess.STDOUT, text=True)


def stop(process: subprocess.Popen[str]) -> None:
    process.terminate()
    try:
        process.wait(timeout=5)
    except subprocess.TimeoutExpired:
        # Open MPI 4's mpirun can deadlock as it ends a job, with all its ranks gone.
        process.kill()


def outcome(process: subprocess.Popen[str]) -> tuple[int, str]:
    try:
        output = process.communicate(timeout=LIMIT)[0]
    except subprocess.TimeoutExpired:
        stop(process)
        output = process.communicate(timeout=LIMIT)[0]
    return process.returncode, output


def on_host(index: int) -> list[str]:
    return ["nsenter", f"--net={HOSTS[index]}"]


class Launching(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def mpirun(self, ranks: int, device: str = "lo") -> list[str]:
        if not LAUNCHED or not shutil.which("mpirun"):
            self.skipTest("it needs mpirun, and the headers of MPI and PMIx")
        if not re.search(r"\(Open ?(MPI|RTE)\) 4\.", outcome(start(["mpirun", "--version"]))[1]):
            self.skipTest("its options are those of Open MPI 4's mpirun")
        settings = {"pml": "ob1", "btl": "self,tcp", "btl_tcp_if_include": device, "oob_tcp_if_include": device,
                    "orte_tmpdir_base": str(self.folder), "mpi_yield_when_idle": "1", "odls_base_sigkill_timeout": "0"}
        return ["mpirun", "-n", str(ranks), "--oversubscribe", "--bind-to", "none",
                *(["--allow-run-as-root"] if os.geteuid() == 0 else []),
                *(word for name, value in settings.items() for word in ("--mca", name, value))]

    def succeeds(self, process: subprocess.Popen[str]) -> str:
        status, output = outcome(process)
        self.assertEqual(status, 0, output)
        return output

    def all_name_rank_1(self, command: list[str]) -> None:
        """Of three ranks. The job is ended once the other two have reported."""
        output = ""
        with start(command) as process:
            watchdog = threading.Timer(LIMIT, stop, [process])
            watchdog.start()
            assert process.stdout
            while len(re.findall(r"^rank \d: ", output, re.MULTILINE)) < 2 and (line := process.stdout.readline()):
                output += line
            watchdog.cancel()
            stop(process)
            process.communicate()
        for rank in (0, 2):
            self.assertIn(f"rank {rank}: rank 1 of 3 did not arrive", output)


class Healthy(Launching):
    def test_jacobi_matches_a_serial_run(self) -> None:
        for bootstrap in ("mpi", "pmix"):
            self.assertRegex(self.succeeds(start([*self.mpirun(4), JACOBI, bootstrap])), "2 x 2 ranks: " + SOLVED)

    def test_allgather(self) -> None:
        for bootstrap in ("mpi", "pmix"):
            output = self.succeeds(start([*self.mpirun(3), LAUNCHED, bootstrap, "healthy"]))
            self.assertCountEqual(re.findall(r"rank (\d): ok", output), "012")

    def test_pmix_without_a_launcher_says_so(self) -> None:
        if not LAUNCHED:
            self.skipTest("it needs the headers of MPI and PMIx")
        self.assertIn("no PMIx launcher started", outcome(start([LAUNCHED, "pmix", "healthy"], PMIX_NAMESPACE=""))[1])


class Mpi(Launching):
    bootstrap = "mpi"

    def test_a_stalled_rank_is_named(self) -> None:
        self.all_name_rank_1([*self.mpirun(3), LAUNCHED, self.bootstrap, "stall"])

    def test_a_crashed_rank_is_named(self) -> None:
        self.all_name_rank_1([*self.mpirun(3), "--enable-recovery", LAUNCHED, self.bootstrap, "crash"])


class Pmix(Mpi):
    bootstrap = "pmix"


class TwoHosts(Launching):
    """The namespaces are this test's own, and so is every port in them."""

    def setUp(self) -> None:
        super().setUp()
        self.assertEqual(len(HOSTS), 2, "run it under tcp/on-two-hosts")

    def rank(self, rank: int, size: int, address: str, **variables: str) -> subprocess.Popen[str]:
        return start([*on_host(rank % 2), JACOBI, "tcp"], MASTER_ADDR=address, MASTER_PORT="29500", RANK=str(rank),
                     WORLD_SIZE=str(size), UCXX_NET_DEVICES="wire6" if ":" in address else "wire4", **variables)

    def mpirun_on_both(self, ranks: int) -> list[str]:
        agent = self.folder / "agent"
        agent.write_text(f'#!/bin/sh\nshift\nexec {" ".join(on_host(1))} unshare -u sh -c "hostname second; $*"\n')
        agent.chmod(0o700)
        return [*self.mpirun(ranks, "wire4"), "--mca", "plm_rsh_agent", str(agent), "--host", "10.4.0.1:2,10.4.0.2:2",
                "--map-by", "node", "--mca", "rtc", "^hwloc", "-x", "UCXX_NET_DEVICES=wire4"]

    def test_jacobi_meets_over_ipv4_and_ipv6(self) -> None:
        for address in ("10.4.0.1", "fd06::1"):
            ranks = [self.rank(rank, 4, address) for rank in (3, 2, 1, 0)]
            self.assertRegex("".join(map(self.succeeds, ranks)), SOLVED)

    def test_a_missing_rank_is_named_on_both(self) -> None:
        ranks = [self.rank(0, 3, "10.4.0.1"), self.rank(1, 3, "10.4.0.1", UCXX_BOOTSTRAP_TIMEOUT="1s")]
        for status, output in map(outcome, ranks):
            self.assertEqual(status, 1)
            self.assertIn("rank 2 of 3 did not arrive at 10.4.0.1:29500", output)

    def test_a_link_that_drops_everything_names_rank_0(self) -> None:
        output = outcome(self.rank(1, 2, "10.8.0.1", UCXX_BOOTSTRAP_TIMEOUT="0.1"))[1]
        self.assertIn("rank 0 of 2 did not arrive at 10.8.0.1:29500", output)

    def test_jacobi_under_mpirun(self) -> None:
        for bootstrap in ("mpi", "pmix"):
            self.assertRegex(self.succeeds(start([*self.mpirun_on_both(4), JACOBI, bootstrap])), SOLVED)

    def test_pmix_gathers_again_and_again_and_names_a_stalled_rank(self) -> None:
        self.all_name_rank_1([*self.mpirun_on_both(3), LAUNCHED, "pmix", "stall"])


if __name__ == "__main__":
    unittest.main(argv=[sys.argv[0], *sys.argv[3:]])
