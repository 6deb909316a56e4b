#!/usr/bin/env python3
"""Runs `ucxx-info decode` as a user would. Usage: info_test.py PATH_OF_UCXX_INFO"""

import json
import pathlib
import subprocess
import sys
import unittest
from typing import Any, NoReturn

VECTOR_FILE = pathlib.Path(__file__).resolve().parents[1] / "address" / "vectors" / "addresses.jsonl"
VECTORS: dict[str, Any] = {v["id"]: v for v in map(json.loads, VECTOR_FILE.read_text().splitlines())}

UCXX = (
    "6103efcdab8967452301066e6f64653a310004010203042f204465430080009b03880102030405060708018601020304"
    "0506cf19fb123a0100048300820102fe756378780100a0a1a2a3a4a5a6a7a8a9aaabacadaeaff2a51b00"
)
UCXX_UNIFIED = (
    "6103efcdab8967452301066e6f64653a310004010203042f208077ccabb301020304050607080186010203040506cf19"
    "81acc527370102fe756378780101a0a1a2a3a4a5a6a7a8a9aaabacadaeaf0ab01b00"
)
TOKEN = bytes(range(0xA0, 0xB0)).hex()


def local_arguments(vector: dict[str, Any]) -> list[str]:
    arguments = []
    for interface in vector.get("local_ifaces", []):
        arguments += ["--local", ",".join(f"{key}={value}" for key, value in interface.items())]
    return arguments


def reject_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


class DecodeTest(unittest.TestCase):
    program: str

    def run_decode(self, *arguments: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
        command = [self.program, "decode", *arguments]
        return subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=60, check=False)

    def output(self, *arguments: str, stdin: str = "") -> str:
        result = self.run_decode(*arguments, stdin=stdin)
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        return result.stdout

    def decoded(self, *arguments: str, stdin: str = "") -> Any:
        return json.loads(self.output("--json", *arguments, stdin=stdin), parse_constant=reject_constant)

    def failure(self, *arguments: str) -> str:
        result = self.run_decode(*arguments)
        self.assertGreater(result.returncode, 0)
        self.assertEqual(result.stdout, "")
        return result.stderr

    def test_every_vector(self) -> None:
        self.assertEqual(len(VECTORS), 67)
        for name, vector in VECTORS.items():
            with self.subTest(name):
                flags = str(vector["pack_flags"])
                arguments = ["--pack-flags", flags, *local_arguments(vector), vector["hex"]]
                self.assertEqual(self.decoded(*arguments), vector["decoded"])
                text = self.output(*arguments)
                for device in vector["decoded"]["devices"]:
                    for interface in device["ifaces"]:
                        self.assertIn(interface["transport"], text)
                        self.assertIn(interface["iface_addr"], text)

    def test_worker_addresses_need_no_flags(self) -> None:
        for vector in VECTORS.values():
            if vector["kind"] == "worker" and not vector["unified"]:
                self.assertEqual(self.decoded(vector["hex"]), vector["decoded"])

    def test_hex_as_people_paste_it(self) -> None:
        digits, expected = VECTORS["a32"]["hex"], VECTORS["a32"]["decoded"]
        pairs = bytes.fromhex(digits).hex(" ").split()
        wrapped = f"{digits[:31]}\r\n{digits[31:]}\n"
        listed = ", ".join("0x" + pair for pair in pairs)
        for text in ("0x" + digits, "0X" + digits.upper(), " ".join(pairs), ":".join(pairs), wrapped, listed):
            self.assertEqual(self.decoded(text), expected)
        self.assertEqual(self.decoded(*pairs), expected)
        self.assertEqual(self.decoded("-", stdin=wrapped), expected)

    def test_pack_flags_in_hex(self) -> None:
        vector = VECTORS["a40"]
        self.assertEqual(self.decoded("--pack-flags", "0x27F", vector["hex"]), vector["decoded"])

    def test_bad_arguments(self) -> None:
        digits = VECTORS["a32"]["hex"]
        self.assertIn("HEX", self.failure())
        self.assertIn("odd number", self.failure(digits + "0"))
        self.assertIn("character 3", self.failure("20zz"))
        self.assertIn("empty", self.failure("-"))
        for flags in ("many", "0x", "12x", "1024", "99999999999999999999"):
            self.assertIn("--pack-flags takes", self.failure("--pack-flags", flags, digits))
        self.assertIn("no key 'size'", self.failure("--local", "size=2", digits))
        self.assertIn("KEY=VALUE", self.failure("--local", "tcp", digits))
        self.assertIn("takes a number", self.failure("--local", "bandwidth=fast", digits))
        self.assertIn("needs iface_addr_len", self.failure("--local", "rsc_index=0,transport=tcp", digits))

    def test_errors_name_offset_and_reason(self) -> None:
        digits = VECTORS["a32"]["hex"]
        self.assertIn("at offset 2, the worker id is cut short", self.failure(digits[:10]))
        self.assertIn(f"at offset {len(digits) // 2}, more bytes follow", self.failure(digits + "00"))

    def test_hints_lead_to_the_right_reading(self) -> None:
        for name in ("a24", "a28", "a39", "a40", "a42"):
            vector = VECTORS[name]
            flags = self.failure(vector["hex"]).split("it decodes with --pack-flags ")[1].strip()
            self.assertEqual(self.decoded("--pack-flags", flags, vector["hex"]), vector["decoded"])
        self.assertIn("UCX_UNIFIED_MODE", self.failure(VECTORS["a15"]["hex"]))

    def test_any_name_is_safe_to_print(self) -> None:
        for start in range(0, 256, 16):
            name = bytes(range(start, start + 16))
            digits = "30" + "00" * 8 + "10" + name.hex() + "ff"
            self.assertEqual(self.decoded(digits)["name"].encode("latin-1"), name)
            self.assertTrue(self.output(digits).replace("\n", "").isprintable())

    def test_infinity_nan_and_an_unknown_transport(self) -> None:
        digits = "6100" + "0080" + "3412" + "0f8f01" + "0000000000" + "80"
        interface = self.decoded(digits)["devices"][0]["ifaces"][0]
        self.assertEqual((interface["overhead"], interface["bandwidth"]), ("inf", "nan"))
        self.assertIsNone(interface["transport"])
        self.assertIn("unknown transport (checksum 0x1234)", self.output(digits))

    def test_ucxx_address(self) -> None:
        decoded = self.decoded(UCXX)
        self.assertEqual(decoded["ucxx"], {"wire_version": 1, "unified": False})
        self.assertEqual([d["ifaces"][0]["transport"] for d in decoded["devices"]], ["ucxx_shm", "tcp"])
        self.assertIn(TOKEN, UCXX)
        self.assertNotIn(TOKEN, self.output(UCXX) + self.output("--json", UCXX))
        self.assertIn("CRC", self.failure(UCXX.replace(TOKEN, "00" * 16)))
        self.assertIn("trailer is cut short", self.failure(UCXX[:-2]))

    def test_unified_ucxx_address(self) -> None:
        self.assertIn("this address is unified", self.failure(UCXX_UNIFIED))
        shm = "rsc_index=0,transport=ucxx_shm,iface_addr_len=8"
        tcp = "rsc_index=1,transport=tcp,iface_addr_len=2"
        self.assertTrue(self.decoded("--local", shm, "--local", tcp, UCXX_UNIFIED)["ucxx"]["unified"])


if __name__ == "__main__":
    DecodeTest.program = sys.argv.pop(1)
    unittest.main()
