#!/usr/bin/env python3
"""Runs what ucxx-info says of this machine, as a user would. Usage: survey_test.py PATH_OF_UCXX_INFO"""

import os
import pathlib
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from xml.etree import ElementTree

SETTINGS_PAGE = pathlib.Path(__file__).resolve().parents[2] / "docs" / "settings.md"
SVG = "{http://www.w3.org/2000/svg}"


class SurveyTest(unittest.TestCase):
    program: str

    def run_info(self, *arguments: str, **variables: str) -> subprocess.CompletedProcess[str]:
        environment = os.environ | {"UCXX_NET_DEVICES": "lo"} | variables
        command = [self.program, *arguments]
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60, check=False)

    def output(self, *arguments: str, **variables: str) -> str:
        result = self.run_info(*arguments, **variables)
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        return result.stdout

    def failure(self, *arguments: str, **variables: str) -> str:
        result = self.run_info(*arguments, **variables)
        self.assertGreater(result.returncode, 0)
        return result.stderr

    def table(self, transport: str, **variables: str) -> list[tuple[str, ...]]:
        """The first size, the last and the protocol, for each range of a tagged send."""
        section = self.output(**variables).split(f"\ntransport {transport}:")[1]
        ranges = section.split("tagged send, bytes\n")[1].split("synchronous")[0]
        return re.findall(r"(\d+) \.\. (\w+) +(.*)", ranges)

    def verdicts(self, **variables: str) -> dict[str, str]:
        return dict(re.findall(r"^(\w+) +(.*)$", self.output("transports", **variables), re.MULTILINE))

    def test_the_settings_are_those_of_the_manual(self) -> None:
        documented = dict(re.findall(r"^\| `(UCXX_\w+)` \| `([^`]*)`", SETTINGS_PAGE.read_text(), re.MULTILINE))
        listed = self.output("settings", UCXX_LINGER="5s")
        self.assertGreater(len(documented), 20)
        self.assertEqual(dict(re.findall(r"^(UCXX_\w+)=(\S*)", listed, re.MULTILINE)), documented)
        self.assertIn("UCXX_LINGER=30s  (set here to 5s)", listed)

    def test_a_wrong_setting_is_named(self) -> None:
        for variable, value in {"UCXX_LINGER": "soon", "UCXX_TLS": "smh", "UCXX_LINK_COSTS": "shm.speed=1"}.items():
            for command in ("settings", "transports", "costs"):
                self.assertIn(variable, self.failure(command, **{variable: value}))
        self.assertIn("expected all, self, shm, tcp", self.failure("transports", UCXX_TLS="shm tcp"))

    def test_every_transport_gets_a_verdict_and_a_reason(self) -> None:
        verdicts = self.verdicts()
        self.assertEqual(set(verdicts), {"self", "shm", "tcp", "rc", "ud", "cuda_copy", "cuda_ipc"})
        for name, verdict in verdicts.items():
            self.assertRegex(verdict, r"^usable: \w" if name in ("self", "shm", "tcp") else r"^(not )?usable: \w")
        self.assertEqual(self.verdicts(UCXX_TLS="rc")["shm"], "not usable: UCXX_TLS leaves it out")
        self.assertRegex(self.verdicts(UCXX_NET_DEVICES="nosuch0")["tcp"], "^not usable: .*nosuch0")

    def test_the_tables_say_why_a_transport_has_none(self) -> None:
        self.assertRegex(self.output(UCXX_TLS="^shm"), r"transport shm: .*\n  UCXX_TLS leaves it out\n")

    def test_each_measured_figure_moves_a_threshold(self) -> None:
        usual = self.table("shm")
        for figure in ("latency=1us", "overhead=200ns", "bandwidth=4GBs"):
            self.assertNotEqual(self.table("shm", UCXX_LINK_COSTS="shm." + figure), usual, figure)
        self.assertEqual(self.table("shm", UCXX_LINK_COSTS="tcp.latency=1ms"), usual)
        # A worker may always copy from itself, whatever the kernel allows between processes.
        usual = self.table("self")
        for figure in ("copy_overhead=1ms", "copy_bandwidth=1GBs"):
            self.assertNotEqual(self.table("self", UCXX_LINK_COSTS="self." + figure), usual, figure)
        slow = {"UCXX_LINK_COSTS": "self.copy_bandwidth=12GBs"}
        self.assertEqual(self.table("self", UCXX_CACHED_SIZE="5M", **slow)[-1], ("5242881", "inf", "rendezvous (get)"))
        self.assertNotIn("get", self.table("self", UCXX_UNCACHED_BW="1TBs", **slow)[-1][2])

    def test_the_pictures_show_the_table(self) -> None:
        for variables in (dict[str, str](), {"UCXX_RNDV_THRESH": "3G"}):
            table = self.table("shm", **variables)
            chart = ElementTree.fromstring(self.output("costs", **variables))
            words = [each.text for each in chart.iter(SVG + "text")]
            graph = self.output("costs", "--format", "dot", **variables)
            for first, last, protocol in table:
                self.assertIn(f"{first} .. {last} bytes", words)
                self.assertIn(protocol, words)
                self.assertIn(f'"{first} .. {last} bytes"', graph)
                self.assertIn(f'"{protocol}\\n', graph)
            marks = {each.get("x1") for each in chart.iter(SVG + "line") if each.get("class") == "threshold"}
            self.assertEqual(len(marks), len(table) - 1)

    def test_every_kind_of_picture_has_curves(self) -> None:
        for options in ("-x tcp --burst", "-x self --operation sync", "--operation am --fast-completion",
                        "--operation receive --buffer allocated --burst", "--buffer packed"):
            paths = list(ElementTree.fromstring(self.output("costs", *options.split())).iter(SVG + "path"))
            self.assertTrue(paths)
            for path in paths:
                self.assertRegex(path.get("d", ""), r"^M[-\d. ML]+$")

    def test_graphviz_reads_the_graph(self) -> None:
        if not shutil.which("dot"):
            self.skipTest("Graphviz is not installed")
        with tempfile.TemporaryDirectory() as folder:
            self.assertEqual(self.output("costs", "-o", f"{folder}/costs.dot"), "")
            drawn = subprocess.run(["dot", "-Tplain", f"{folder}/costs.dot"], capture_output=True, timeout=60, check=True)
        self.assertIn(b"edge range0 bid0", drawn.stdout)

    def test_bad_requests_for_a_picture(self) -> None:
        self.assertIn("expected one of self, shm, tcp", self.failure("costs", "-x", "pigeon"))
        self.assertIn("UCXX_TLS leaves it out", self.failure("costs", UCXX_TLS="tcp"))
        self.assertIn("--format", self.failure("costs", "--format", "png"))
        with tempfile.TemporaryDirectory() as folder:
            self.assertIn("cannot write", self.failure("costs", "-o", f"{folder}/missing/costs.svg"))


if __name__ == "__main__":
    SurveyTest.program = sys.argv.pop(1)
    unittest.main()
