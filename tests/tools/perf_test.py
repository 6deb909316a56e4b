#!/usr/bin/env python3
"""Runs ucxx-perf as a user would. Usage: perf_test.py PATH_OF_UCXX_PERF PATH_OF_UCXX_INFO pmix|no-pmix

The program checks the data that arrives, so a run that ends well has moved what it says. No speed is asserted.
"""

import csv
import json
import os
import pathlib
import pty
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import unittest
from typing import Any

Process = subprocess.Popen[str]

TESTS = """tag_lat tag_bw tag_sync_lat tag_sync_bw ucp_am_lat ucp_am_bw stream_lat stream_bw ucp_put_lat ucp_put_bw
ucp_get get_bw add_lat ucp_add ucp_fadd ucp_swap ucp_cswap""".split()
BRIEFLY = "-n 7 -w 1 -O 3 --format json"
ON_TWO_HOSTS = pathlib.Path(__file__).resolve().parents[1] / "tcp" / "on-two-hosts"
LAUNCHERS_VARIABLES = ("PMIX_", "RANK", "WORLD_SIZE", "TORCHELASTIC_", "PMI_", "SLURM_")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class PerfTest(unittest.TestCase):
    program: str
    info: str
    has_pmix: bool

    def start_command(self, command: list[str], errors: int = subprocess.PIPE, **variables: str) -> Process:
        environment = {name: value for name, value in os.environ.items() if not name.startswith(LAUNCHERS_VARIABLES)}
        environment |= {"UCXX_NET_DEVICES": "lo"} | variables
        process = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=errors, text=True)
        self.addCleanup(process.communicate)
        self.addCleanup(process.kill)
        return process

    def start(self, arguments: str, **variables: str) -> Process:
        return self.start_command([self.program, *arguments.split()], subprocess.PIPE, **variables)

    def serve(self, arguments: str = "", **variables: str) -> tuple[Process, str]:
        """A server, and the arguments that reach it."""
        server = self.start(f"--listen 127.0.0.1 -p 0 {arguments}", **variables)
        assert server.stderr
        line = server.stderr.readline()
        self.assertIn("waiting on port", line)
        return server, "127.0.0.1 -p " + line.split()[4]

    def output(self, process: Process) -> str:
        out, errors = process.communicate(timeout=120)
        self.assertEqual(process.returncode, 0, errors)
        return out

    def failure(self, process: Process) -> str:
        errors = process.communicate(timeout=60)[1]
        self.assertEqual(process.returncode, 1, errors)
        return errors

    def rows(self, arguments: str, **variables: str) -> Any:
        return json.loads(self.output(self.start(arguments, **variables)))

    def folder(self) -> pathlib.Path:
        made = tempfile.TemporaryDirectory()
        self.addCleanup(made.cleanup)
        return pathlib.Path(made.name)

    def test_every_test_over_every_path(self) -> None:
        for where, transport in {"--local": "shm", "--local -x tcp": "tcp", "-l": "self"}.items():
            rows = self.rows(f"{where} -t all -s 4,8,400K {BRIEFLY}")
            self.assertEqual([row["test"] for row in rows if row["bytes"] == 8], TESTS)
            self.assertEqual([row["test"] for row in rows if row["bytes"] == 400 << 10], TESTS[:12])
            for row in rows:
                self.assertEqual((row["transport"], row["iterations"]), (transport, 7))
                self.assertEqual(row["window"], 1 if row["test"].endswith("_lat") else 3)
                latency = row["latency_us"]
                ordered = [latency["min"], *latency["percentiles"].values(), latency["max"]]
                self.assertEqual(ordered, sorted(ordered))
                self.assertTrue(0 < latency["min"] <= latency["mean"] <= latency["max"])
                self.assertAlmostEqual(row["operations_per_second"] * latency["mean"] / 1e6, 1, places=4)
                self.assertAlmostEqual(row["bytes_per_second"] / row["operations_per_second"] / row["bytes"], 1, places=4)

    def test_the_flags_that_shape_the_traffic(self) -> None:
        for flags, size, count in [
            ("-t all -s 16,48,1K:20 -D iov -i 2K", 20544, 12),
            ("-t all -s 100,28 -D contig,iov --exposed", 128, 12),
            ("-t all -s 8 --exposed -C -U -H 100", 8, 17),
            ("-t all -s 3M -z -o", 3 << 20, 12),
            ("-t all -s 40K --echo", 40 << 10, 4),
            ("-t all -s 0 -e -I -B -y -6 -T 1 -M single -r recv -m host,host", 0, 6),
        ]:
            with self.subTest(flags):
                self.assertEqual([row["bytes"] for row in self.rows(f"--local {flags} {BRIEFLY}")], [size] * count)
        aliases = "am_lat,am_bw,put_lat,put_bw,get,add_mr,fadd,swap,cswap"
        rows = self.rows(f"-l -t {aliases} {BRIEFLY}")
        self.assertEqual([row["test"] for row in rows], [name for name in TESTS if name.startswith("ucp_")])

    def test_gpu_buffers(self) -> None:
        if not re.search(r"^cuda_copy +usable", self.output(self.start_command([self.info, "transports"])), re.MULTILINE):
            self.assertIn("-m cuda: ", self.failure(self.start("--local -m host,cuda -t tag_bw")))
            self.skipTest("there is no GPU")
        for memory in ("cuda", "host,cuda", "cuda,host"):
            self.assertEqual(len(self.rows(f"--local -m {memory} -t all -s 8,1M {BRIEFLY}")), 22)

    def test_a_sweep_in_each_format(self) -> None:
        sweep = "-l -t tag_bw -s 0..4,100,1K..3K -n 5000 -w 0 -R 25,99.5"
        sizes = ["0", "1", "2", "4", "100", "1024", "2048", "3072"]
        heading, *table = (line.split() for line in self.output(self.start(sweep + " -N")).splitlines())
        self.assertEqual(heading[:7], ["test", "bytes", "iterations", "window", "25%", "us", "99.5%"])
        self.assertEqual([(row[1].replace(",", ""), row[2]) for row in table], [(size, "5,000") for size in sizes])

        file = self.folder() / "results.csv"
        self.assertEqual(self.output(self.start(f"{sweep} -v --output {file}")), "")
        rows = list(csv.DictReader(file.read_text().splitlines()))
        self.assertEqual([row["bytes"] for row in rows], sizes)
        self.assertLessEqual(float(rows[0]["25.0_percentile_lat"]), float(rows[0]["99.5_percentile_lat"]))
        self.assertAlmostEqual(float(rows[5]["overall_mr"]) / float(rows[5]["overall_bw"]), 1024, places=1)

    def test_a_time_instead_of_a_count(self) -> None:
        (row,) = self.rows("-l --time 20ms --format json")
        self.assertGreater(row["iterations"] * row["latency_us"]["mean"], 19_990)

    def test_progress_on_a_terminal(self) -> None:
        for flag, shown in {"-N": True, "-f": False}.items():
            screen, terminal = pty.openpty()
            self.output(self.start_command([self.program, "-l", "-s", "1K,2K", "-n", "9", flag], terminal))
            os.write(terminal, b"end\n")
            text = b""
            while not text.endswith(b"end\r\n"):
                text += os.read(screen, 4096)
            os.close(terminal)
            os.close(screen)
            self.assertEqual(b"[1/2] tag_lat, size 1K: " in text, shown)

    def test_a_batch_file(self) -> None:
        file = self.folder() / "batch"
        file.write_text('# A comment\n\nsmall,"one" -t tag_bw\nlarge -t ucp_get -s 64K -n 3  # Another\n')
        rows = csv.DictReader(self.output(self.start(f"--local -b {file} -n 5 -w 0 -v")).splitlines())
        self.assertEqual(
            [(row["name"], row["test"], row["bytes"], row["iterations"]) for row in rows],
            [('small,"one"', "tag_bw", "8", "5"), ("large", "ucp_get", "65536", "3")],
        )
        file.write_text("größe -t tag_bw\n", encoding="utf-8")
        (row,) = json.loads(self.output(self.start(f"--local -b {file} -n 5 -w 0 --format json")))
        self.assertEqual((row["name"], row["window"]), ("größe", 5))
        file.write_text("good -t tag_bw\nbad -s huge\n")
        self.assertIn(f'{file}:2: -s has "huge"', self.failure(self.start(f"--local -b {file}")))

    def test_bad_flags(self) -> None:
        missing = self.folder() / "missing"
        for flags, words in {
            "-t tag_latt": "did you mean tag_lat?",
            "-s -1": '-s has "-1"',
            "-s 8K..1K": '-s has "1K"',
            "-s 1024:16": "-D iov",
            "-s 8-1024": "FIRST..LAST",
            "-D zcopy": "The size picks the protocol",
            "-c 3-2": '-c has "2"',
            "-s 1T": "of the memory",
            "-n 0": '-n has "0"',
            "-n 5 --time 1s": "excludes",
            "--time inf": "--time has",
            "-O 1000000": "-O has",
            "-R 101": "-R has",
            "-D iov -s 64,64 -i 32": "-i has",
            "-m rocm": "host or cuda",
            "-t ucp_fadd -s 16": "ucp_fadd needs -s 4 or -s 8",
            "-t stream_bw -s 0": "above 0",
            "-t ucp_get -o -x tcp": "-o needs mapped memory",
            "-T 4": "-T is not supported",
            "-g": "-g is not supported",
            "-x pigeon": '"pigeon" is not a transport',
            "-x self": "no transport reaches",
            "-c 1023": "processor 1023",
            "--format xml": "table, csv or json",
            "-l": "excludes",
            "--frobnicate": "--frobnicate",
            f"-b {missing}": "a readable file",
            f"--output {missing}/file": "cannot write",
        }.items():
            with self.subTest(flags):
                self.assertIn(words, self.failure(self.start("--local " + flags)))
        self.assertIn("UCXX_LINGER", self.failure(self.start("--local", UCXX_LINGER="soon")))
        self.assertEqual(self.failure(self.start("-q -l -t nothing")), "")

    def test_both_tools_give_the_packages_version(self) -> None:
        project = (pathlib.Path(__file__).resolve().parents[2] / "meson.build").read_text()
        for program in (self.program, self.info):
            self.assertIn(f"  version: '{self.output(self.start_command([program, '--version'])).strip()}',", project)

    def test_a_server_follows_its_client(self) -> None:
        server, there = self.serve(f"-c {min(os.sched_getaffinity(0))}-{max(os.sched_getaffinity(0))}", UCXX_TLS="shm")
        rows = self.rows(f"{there} -t tag_lat,ucp_add {BRIEFLY}")
        self.assertEqual([(row["test"], row["transport"]) for row in rows], [("tag_lat", "shm"), ("ucp_add", "shm")])
        self.assertEqual(self.output(server), "")

    def test_two_hosts(self) -> None:
        script = f"""nsenter --net="${{TEST_HOSTS%,*}}" timeout 60 "$0" &
            nsenter --net="${{TEST_HOSTS#*,}}" "$0" 10.4.0.1 -t all {BRIEFLY} && wait $!"""
        process = self.start_command([str(ON_TWO_HOSTS), "sh", "-c", script, self.program], UCXX_NET_DEVICES="wire4")
        out, errors = process.communicate(timeout=120)
        if process.returncode == 77:
            self.skipTest(out.strip())
        self.assertEqual(process.returncode, 0, errors)
        self.assertEqual([row["transport"] for row in json.loads(out)], ["tcp"] * len(TESTS))

    def test_sides_that_do_not_match(self) -> None:
        for at_server, at_client, words in [
            ("-t tag_bw", "-t tag_lat", "one was started for tag_bw and the other for tag_lat"),
            ("-x tcp", "-x shm", "no transport reaches"),
            ("-x pigeon", "", "is not a transport"),
        ]:
            server, there = self.serve(at_server)
            self.assertIn(words, self.failure(self.start(f"{there} {at_client}")))
            self.assertIn(words, self.failure(server))

    def test_a_port_that_is_not_a_servers(self) -> None:
        with socket.create_server(("127.0.0.1", 0)) as silent:
            port = silent.getsockname()[1]
            self.assertIn("has not answered", self.failure(self.start(f"127.0.0.1 -p {port} --timeout 200ms")))
            self.assertIn("in use", self.failure(self.start(f"--listen 127.0.0.1 -p {port}")))
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            port = closed.getsockname()[1]
            self.assertIn(f"port {port}", self.failure(self.start(f"127.0.0.1 -p {port} --timeout 200ms")))

    def interrupt(self, test: str, end_server: bool, how: signal.Signals, flags: str = "") -> str:
        """Signals one side after a first row, and returns the other's complaint."""
        file = self.folder() / "batch"
        file.write_text(f"first -n 1\nendless -t {test} -n 1e15\n")
        server, there = self.serve(flags)
        client = self.start(f"{there} -b {file} -w 0 {flags}")
        assert client.stdout
        client.stdout.readline()
        with self.assertRaises(subprocess.TimeoutExpired):
            client.wait(0.05)
        (server if end_server else client).send_signal(how)
        return self.failure(client if end_server else server)

    def test_a_side_that_dies(self) -> None:
        # One test for each way of waiting.
        for test in ("tag_bw -s 1M", "tag_lat -U", "am_lat", "put_lat", "fadd", "stream_lat -s 1K"):
            for end_server in (True, False):
                with self.subTest(test=test, end_server=end_server):
                    self.assertIn("the other side has gone", self.interrupt(test, end_server, signal.SIGKILL))

    def test_a_side_that_stops(self) -> None:
        self.assertIn("within --timeout", self.interrupt("tag_lat", True, signal.SIGSTOP, "--timeout 2s"))

    def test_under_the_variables_of_torchrun(self) -> None:
        job = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "WORLD_SIZE": "2"}
        second = self.start(BRIEFLY, RANK="1", **job)
        self.assertEqual(len(self.rows(BRIEFLY, RANK="0", **job)), 1)
        self.assertEqual(self.output(second), "")
        second = self.start(BRIEFLY, RANK="1", **job)
        for rank in (self.start("-t put_bw -o --exposed", RANK="0", **job), second):
            self.assertIn("ucxx-perf: ", self.failure(rank))
        self.assertIn("rank 1", self.failure(self.start("--timeout 200ms", RANK="0", **job)))
        self.assertIn("takes 2 ranks", self.failure(self.start("", RANK="0", **job | {"WORLD_SIZE": "1"})))

    def test_a_launcher_without_pmix(self) -> None:
        for variable in ("PMI_SIZE", "SLURM_STEP_NUM_TASKS"):
            self.assertIn(f"{variable} shows a launcher", self.failure(self.start("--calibrate", **{variable: "2"})))

    def test_under_mpirun(self) -> None:
        if not self.has_pmix or not shutil.which("mpirun.openmpi"):
            self.skipTest("it needs PMIx and Open MPI's mpirun")
        launcher = "mpirun.openmpi --allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo -n 2".split()
        out = self.output(self.start_command([*launcher, self.program, "-t", "tag_bw", *BRIEFLY.split()]))
        self.assertEqual([row["transport"] for row in json.loads(out)], ["shm"])

    def test_a_calibration_is_read_by_the_library(self) -> None:
        script = self.output(self.start("--calibrate -n 2 -w 0"))
        settings = dict(re.findall(r"^export (\w+)=([\w.,=]+)$", script, re.MULTILINE))
        self.assertEqual(list(settings), ["UCXX_BCOPY_BW", "UCXX_LINK_COSTS", "UCXX_CACHED_SIZE", "UCXX_UNCACHED_BW"])
        self.assertEqual(len(re.findall(r"^[^#]", script, re.MULTILINE)), len(settings))
        tables, warnings = self.start_command([self.info], subprocess.PIPE, **settings).communicate(timeout=60)
        self.assertEqual(warnings, "")
        for transport in ("shm", "tcp"):
            (latency,) = re.findall(transport + r"\.latency=(\d+)ns", settings["UCXX_LINK_COSTS"])
            self.assertIn(f"lane: {transport} (latency {latency} ns", tables)

    def test_a_calibration_leaves_out_what_does_not_reach_the_server(self) -> None:
        server, there = self.serve("-x shm")
        settings = self.rows(f"{there} --calibrate -n 1 -w 0 --format json", UCXX_SHM_CMA="n")
        self.assertRegex(settings["UCXX_LINK_COSTS"], r"^shm.latency=\w+,shm.overhead=\w+,shm.bandwidth=\w+$")
        self.output(server)

    def test_the_transports_flag_replaces_the_whole_variable(self) -> None:
        def copies(flags: str, **variables: str) -> bool:
            settings = self.rows(f"--local --calibrate -n 1 -w 0 --format json {flags}", **variables)
            return "shm.copy" in settings["UCXX_LINK_COSTS"]

        self.assertFalse(copies("", UCXX_TLS="^cma,tcp"))
        self.assertFalse(copies("-x ^cma,tcp"))
        self.assertEqual(copies("-x shm", UCXX_TLS="^cma,tcp"), copies("-x shm"))


if __name__ == "__main__":
    PerfTest.program, PerfTest.info = sys.argv.pop(1), sys.argv.pop(1)
    PerfTest.has_pmix = sys.argv.pop(1) == "pmix"
    unittest.main()
