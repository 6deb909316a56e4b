#!/usr/bin/env python3
"""Times ucxx beside UCX 1.22, UCX 1.13 and Open MPI 5, default and tuned, over shared memory or TCP on loopback.

Needs g++, Debian's libucx-dev, and micromamba for the other two. A workload is a set's name, or
'KIND BYTES [touch] [allocated] [both] [cold]'. Prints microseconds per operation and the speed-up over the
fastest peer.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import turns
from turns import Contender, Placement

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


def conda_package(spec: str) -> Path:
    prefix = BUILD / spec.replace("=", "-")
    if not prefix.exists():
        subprocess.run(["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", spec], check=True,
                       stdout=subprocess.DEVNULL)
    return prefix


def compile_if_stale(name: str, source: str, folders: list[str], flags: list[str], prefix: Path | None) -> str:
    """`folders` hold the files that the program is made from."""
    program = BUILD / name
    inputs = [file for folder in folders for file in (ROOT / folder).rglob("*.[ch]pp")]
    if not program.exists() or any(file.stat().st_mtime > program.stat().st_mtime for file in inputs):
        paths = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"] if prefix else []
        subprocess.run(["g++", "-std=c++20", "-O3", "-DNDEBUG", f"-I{ROOT}/include", ROOT / source, "-o", program,
                        *paths, *flags], check=True)
    return str(program)


def build(name: str, side: str, flags: list[str], prefix: Path | None = None) -> str:
    folders = ["benchmarks", "include"] if side == "ucxx" else ["benchmarks"]
    return compile_if_stale(name, f"benchmarks/sides/{side}.cpp", folders, flags, prefix)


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


def print_table(everyone: list[Contender], workloads: list[str], placement: Placement) -> None:
    ours, *rivals = everyone
    print(f"\nCores {turns.describe(everyone, placement)}:\n")
    print(f"| {'Workload':32}|" + "".join(f"{each.name:>11} |" for each in everyone) + " Speed-up |")
    print(f"|{'-' * 33}|" + f"{'-' * 11}:|" * len(everyone) + "---------:|")
    for workload in workloads:
        times = [each.time(workload, placement) * 1e6 for each in everyone]
        speedup, _ = ours.least_speedup(rivals, workload, placement)
        cells = "".join(f"{time:11.{1 if time >= 100 else 3}f} |" for time in times)
        print(f"| {workload:32}|{cells}{speedup:9.2f} |".replace("nan", "  -"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"The sets are {', '.join(SETS)}.")
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD")
    parser.add_argument("-t", choices=PEER_SETTINGS, default="shm", dest="transport", help="the transport (shm)")
    parser.add_argument("-n", type=int, default=5, metavar="RUNS", help="runs of each library (5)")
    arguments = parser.parse_args()
    usual = TCP_WORKLOADS if arguments.transport == "tcp" else list(SETS)
    workloads = [workload for wanted in arguments.workloads or usual for workload in SETS.get(wanted, [wanted])]
    everyone = contenders(arguments.transport)
    for run in range(arguments.n):
        print(f"run {run + 1} of {arguments.n}", file=sys.stderr)
        turns.run(everyone, workloads)
    for placement in turns.placements(everyone):
        print_table(everyone, workloads, placement)


if __name__ == "__main__":
    main()
