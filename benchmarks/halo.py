#!/usr/bin/env python3
"""Times the Jacobi example's halo exchange on ucxx and on Open MPI 5, default and tuned, over shared memory.

Needs g++, and micromamba for Open MPI. Prints the median microseconds for writing a block's edges and exchanging
them, and the speed-up over the fastest way with Open MPI.
"""

import argparse
import statistics
import subprocess
from collections import defaultdict

from compare import BUILD, PEER_SETTINGS, compile_if_stale, conda_package
from turns import ENVIRONMENT

COLUMNS = ["ucxx", "datatype", "packed", "datatype tuned", "packed tuned"]


def speedup(ways: dict[str, list[float]], rival: str) -> float:
    """Each batch is compared with ucxx's of the same turn, as the machine's speed changes between turns."""
    ours = ways["ucxx tuned" if rival.endswith(" tuned") else "ucxx"]
    return statistics.median(theirs / own for own, theirs in zip(ours, ways[rival]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sides", nargs="*", type=int, default=[16, 128, 1024, 2048], metavar="SIDE",
                        help="cells along the side of each rank's block (16 128 1024 2048)")
    parser.add_argument("-r", type=int, default=2, dest="ranks", help="ranks, each bound to a core of its own (2)")
    parser.add_argument("-n", type=int, default=2, dest="runs", help="runs of each tuning, of 5 batches each (2)")
    arguments = parser.parse_args()
    if arguments.ranks < 2 or arguments.runs < 1 or min(arguments.sides) < 1:
        parser.error("it takes at least two ranks, one run and one cell")

    BUILD.mkdir(exist_ok=True)
    open_mpi = conda_package("openmpi=5.0.11")
    program = compile_if_stale("halo", "benchmarks/halo.cpp", ["benchmarks", "examples/jacobi", "include"], ["-lmpi"],
                               open_mpi)
    _, btl, _, tuning = PEER_SETTINGS["shm"]
    mpirun = [f"{open_mpi}/bin/mpirun", *f"-n {arguments.ranks} --host localhost:{arguments.ranks}".split(),
              *f"--map-by hwthread --bind-to hwthread --mca pml ob1 --mca btl {btl}".split()]
    samples: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for suffix, flags in [("", ""), (" tuned", tuning)] * arguments.runs:
        command = [*mpirun, *flags.split(), program, *map(str, arguments.sides)]
        for line in subprocess.check_output(command, env=ENVIRONMENT, text=True).splitlines():
            workload, way, seconds = line.split("|")
            samples[workload][way + suffix].append(float(seconds) * 1e6)

    print(f"| {'Halo':24}|" + "".join(f"{name:>15} |" for name in COLUMNS) + " Speed-up |")
    print(f"|{'-' * 25}|" + f"{'-' * 15}:|" * len(COLUMNS) + "---------:|")
    for workload, ways in samples.items():
        times = [statistics.median(ways[name]) for name in COLUMNS]
        least = min(speedup(ways, rival) for rival in COLUMNS[1:])
        print(f"| {workload:24}|" + "".join(f"{time:15.2f} |" for time in times) + f"{least:9.2f} |")


if __name__ == "__main__":
    main()
