#!/usr/bin/env python3
"""Times ucxx beside UCX 1.22, UCX 1.13 and Open MPI 5, default and tuned, over shared memory or TCP on loopback.

Needs g++, Debian's libucx-dev, and micromamba for the other two. A workload is a set's name, or
'KIND BYTES [touch] [allocated]'. Prints microseconds per operation and the speed-up over the fastest peer.
"""

import argparse
import math
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build-compare"
MIB = 1 << 20

SETS = {
    "tagged": ["tag_lat 8", "tag_bw 8", "tag_lat 256 touch", "tag_lat 4096 touch", "tag_lat 65536 touch",
               f"tag_lat {MIB} touch", f"tag_bw {MIB}", f"tag_bw {16 * MIB}",
               f"tag_lat {MIB} touch allocated", f"tag_bw {MIB} allocated"],
    "active": ["am_lat 8", "am_bw 8", "am_lat 4096 touch", "am_lat 65536 touch", f"am_bw {MIB}"],
    "remote": [f"{access}{memory}" for memory in (" allocated", "") for access in (
        "put_lat 8", "put_bw 8", "put_bw 4096", f"put_bw {MIB}", "get_lat 8", "get_bw 4096", f"get_bw {MIB}",
        "atomic_add_bw 8", "atomic_fetch_lat 8", "atomic_cswap_lat 8")],
}

TCP_WORKLOADS = ["tag_lat 8", "tag_bw 8", "tag_lat 4096", "tag_lat 65536", f"tag_lat {MIB}", f"tag_bw {MIB}",
                 f"tag_bw {16 * MIB}", "am_lat 8", "put_lat 8", f"put_bw {MIB}", f"get_bw {MIB}", "atomic_fetch_lat 8"]

# UCX's transports and Open MPI's, and the best tuning found for each.
PEER_SETTINGS = {
    "shm": ("UCX_TLS=sm,self", "sm,self", "UCX_TLS=posix,self", "--mca smsc ^cma --mca btl_sm_eager_limit 8192"),
    "tcp": ("UCX_TLS=tcp", "tcp,self", "UCX_TLS=tcp UCX_TCP_TX_SEG_SIZE=256k UCX_TCP_RX_SEG_SIZE=256k",
            "--mca btl_tcp_eager_limit 131072"),
}

ENVIRONMENT = {**os.environ, "UCX_NET_DEVICES": "lo", "UCXX_NET_DEVICES": "lo", "UCX_WARN_UNUSED_ENV_VARS": "n",
               "OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


@dataclass
class Contender:
    name: str
    command: list[str]
    copies: int = 2
    # For each workload, the (core distance, time) of each batch.
    samples: dict[str, list[tuple[float, float]]] = field(default_factory=lambda: defaultdict(list))
    # For each workload, the counts per operation of each process that kept any.
    counts: dict[str, list[list[float]]] = field(default_factory=lambda: defaultdict(list))

    def run(self, workloads: list[str]) -> None:
        with tempfile.NamedTemporaryFile() as meeting, ExitStack() as files:
            command = [*self.command, meeting.name, *workloads]
            outputs = [files.enter_context(tempfile.TemporaryFile("w+")) for _ in range(self.copies)]
            processes = [subprocess.Popen(command, env=ENVIRONMENT, stdout=output) for output in outputs]
            if any([process.wait() for process in processes]):
                sys.exit(f"{self.name} failed")
            for output in outputs:
                output.seek(0)
                for line in output:
                    self.note(line, workloads)

    def note(self, line: str, workloads: list[str]) -> None:
        if line[0].isdigit():
            index, distance, time = line.split()
            self.samples[workloads[int(index)]].append((float(distance), float(time)))
        elif line.startswith("counts "):
            _, index, *counts = line.split()
            self.counts[workloads[int(index)]].append([float(count) for count in counts])

    def median(self, workload: str, nearest: float, farthest: float) -> float:
        times = [time for distance, time in self.samples[workload] if nearest <= distance < farthest]
        return statistics.median(times) if len(times) >= 3 else math.nan


def conda_package(spec: str) -> Path:
    prefix = BUILD / spec.replace("=", "-")
    if not prefix.exists():
        subprocess.run(["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", spec], check=True,
                       stdout=subprocess.DEVNULL)
    return prefix


def build(name: str, side: str, flags: list[str], prefix: Path | None = None) -> str:
    program = BUILD / name
    sources = [*ROOT.glob("benchmarks/**/*.[ch]pp"), *(ROOT.glob("include/**/*.hpp") if side == "ucxx" else [])]
    if not program.exists() or any(source.stat().st_mtime > program.stat().st_mtime for source in sources):
        paths = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"] if prefix else []
        subprocess.run(["g++", "-std=c++20", "-O3", "-DNDEBUG", f"-I{ROOT}/include",
                        ROOT / f"benchmarks/sides/{side}.cpp", "-o", program, *paths, *flags], check=True)
    return str(program)


def contenders(transport: str) -> list[Contender]:
    BUILD.mkdir(exist_ok=True)
    new_ucx = build("ucx-new", "ucx", ["-lucp", "-lucs"], conda_package("ucx=1.22.0"))
    old_ucx = build("ucx-system", "ucx", ["-lucp", "-lucs"])
    open_mpi = conda_package("openmpi=5.0.11")
    mpi = build("mpi", "mpi", ["-lmpi"], open_mpi)
    tls, btl, ucx_tuning, mpi_tuning = PEER_SETTINGS[transport]
    mpirun = [f"{open_mpi}/bin/mpirun", *"-n 2 --host localhost:2 --bind-to none --mca pml ob1".split(),
              *f"--mca btl {btl} --mca btl_tcp_if_include lo".split()]
    return [
        Contender("ucxx", [build(f"ucxx-{transport}", "ucxx", [f"-DTRANSPORT=ucxx::{transport}", f"-DWITH_{transport.upper()}"])]),
        Contender("UCX 1.22", ["env", tls, new_ucx]),
        Contender("UCX 1.13", ["env", tls, old_ucx]),
        Contender("OMPI 5", [*mpirun, mpi], copies=1),
        Contender("UCX tuned", ["env", *ucx_tuning.split(), new_ucx]),
        Contender("OMPI tuned", [*mpirun, *mpi_tuning.split(), mpi], copies=1),
    ]


def placements(everyone: list[Contender]) -> list[tuple[float, float]]:
    """Ranges of core distance within which times compare: the two may share a core, a cache, or neither."""
    distances = [distance for each in everyone for batches in each.samples.values() for distance, _ in batches]
    steps = statistics.quantiles(distances, n=25)
    edges = [0, *(math.sqrt(low * high) for low, high in pairwise(steps) if high > 1.6 * low), math.inf]
    return list(pairwise(edges))


def typical_distance(everyone: list[Contender], nearest: float, farthest: float) -> float:
    return statistics.median(distance for each in everyone for batches in each.samples.values()
                             for distance, _ in batches if nearest <= distance < farthest)


def print_table(everyone: list[Contender], workloads: list[str], nearest: float, farthest: float) -> None:
    print(f"\nCores {typical_distance(everyone, nearest, farthest) * 1e9:.0f} ns apart:\n")
    print(f"| {'Workload':32}|" + "".join(f"{each.name:>11} |" for each in everyone) + " Speed-up |")
    print(f"|{'-' * 33}|" + f"{'-' * 11}:|" * len(everyone) + "---------:|")
    for workload in workloads:
        times = [each.median(workload, nearest, farthest) * 1e6 for each in everyone]
        rivals = [time for each, time in zip(everyone[1:], times[1:]) if each.samples[workload]]
        # A rival that was never timed at this distance might have been the fastest.
        speedup = math.nan if any(map(math.isnan, rivals)) else min(rivals, default=math.nan) / times[0]
        cells = "".join(f"{time:11.{1 if time >= 100 else 3}f} |" for time in times)
        print(f"| {workload:32}|{cells}{speedup:9.2f} |".replace("nan", "  -"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"The sets are {', '.join(SETS)}.")
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD")
    parser.add_argument("-t", choices=PEER_SETTINGS, default="shm", dest="transport", help="the transport (shm)")
    parser.add_argument("-n", type=int, default=5, metavar="RUNS", help="runs of each library, interleaved (5)")
    arguments = parser.parse_args()
    usual = TCP_WORKLOADS if arguments.transport == "tcp" else list(SETS)
    workloads = [workload for wanted in arguments.workloads or usual for workload in SETS.get(wanted, [wanted])]
    everyone = contenders(arguments.transport)
    for run in range(arguments.n):
        print(f"run {run + 1} of {arguments.n}", file=sys.stderr)
        for each in everyone:
            each.run(workloads)
    for nearest, farthest in placements(everyone):
        print_table(everyone, workloads, nearest, farthest)


if __name__ == "__main__":
    main()
