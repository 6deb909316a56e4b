#!/usr/bin/env python3
"""Times ucxx's rc or ud beside UCX 1.22's rc_verbs or ud_verbs, and beside perftest, on emulated Soft-RoCE.

Needs g++, perftest, micromamba and what scripts/with-soft-roce does. Prints microseconds per operation, which say
little of real adapters, and what ucxx asks of libibverbs for each operation.
"""

import argparse
import math
import os
import statistics
import subprocess
import sys
import time
from collections import defaultdict

import turns
from compare import BUILD, MIB, ROOT, build, conda_package
from turns import Contender, Placement

WORKLOADS = ["tag_lat 8", "tag_bw 8", "tag_lat 1000", "tag_lat 4096", "tag_lat 8000", "tag_lat 65536", "tag_bw 65536",
             f"tag_bw {MIB}", "put_lat 8", "put_bw 8", "put_lat 23000", "put_lat 23000 allocated", f"put_bw {MIB}",
             f"put_bw {MIB} allocated", "get_lat 8", "get_bw 23000", "atomic_fetch_lat 8"]
COUNTS = ["post_send", "requests", "inline", "signalled", "post_recv", "receives", "poll_cq", "reg_mr"]
PORT = "rxe0:1"
# UCX connects its RC queue pairs through UD.
UCX_TRANSPORTS = {"rc": "rc_verbs,ud_verbs", "ud": "ud_verbs"}

# The tool that does the same with bare verbs, and how many operations it is to time.
PERFTEST = {"tag_lat 8": ("ib_send_lat", 1000), "tag_lat 4096": ("ib_send_lat", 500),
            f"put_bw {MIB}": ("ib_write_bw", 32)}


def perftest(workload: str) -> float:
    """Seconds per operation."""
    tool, count = PERFTEST[workload]
    size = int(workload.split()[1])
    # GID 1 is the IPv4 one, which both libraries choose.
    command = [tool, "--ib-dev=rxe0", "--gid-index=1", "--CPU-freq", f"--size={size}", f"--iters={count}"]
    with subprocess.Popen(["timeout", "60", "taskset", "-c", "0", *command], stdout=subprocess.DEVNULL) as server:
        for _ in range(50):  # Until the server listens.
            time.sleep(0.2)
            client = subprocess.run(["timeout", "60", "taskset", "-c", "1", *command, "127.0.0.1"],
                                    capture_output=True, text=True)
            if client.returncode == 0 or server.poll() is not None:
                break
        server.terminate()
    rows = [words for words in map(str.split, client.stdout.splitlines()) if words[:1] == [str(size)]]
    if not rows:
        sys.exit(f"{tool} failed:\n{client.stdout}{client.stderr}")
    # The typical latency in microseconds, or the average bandwidth in MiB/s.
    return float(rows[0][4]) * 1e-6 if tool.endswith("_lat") else size / (float(rows[0][3]) * MIB)


def print_table(heads: list[str], rows: dict[str, list[float]], digits: int = 2) -> None:
    print(f"\n| {'Workload':25}|" + "".join(f"{head:>10} |" for head in heads))
    print(f"|{'-' * 26}|" + f"{'-' * 10}:|" * len(heads))
    for name, values in rows.items():
        cells = "".join(f"{value:10.{0 if value >= 100 else digits}f} |" for value in values)
        print(f"| {name:25}|{cells}".replace("nan", "  -"))


def contenders(transport: str) -> list[Contender]:
    # Loading its other modules would take the emulator seconds.
    ucx = ["env", f"UCX_NET_DEVICES={PORT}", "UCX_MODULES=ib", f"UCX_TLS={UCX_TRANSPORTS[transport]}"]
    return [
        Contender("ucxx", ["env", f"UCXX_NET_DEVICES={PORT}", f"UCXX_TLS={transport}", str(BUILD / "ucxx-verbs")]),
        Contender("UCX", [*ucx, str(BUILD / "ucx-new")]),
        # Like ucxx, this leaves the allocator alone, and so can keep no cache of registrations.
        Contender("No hooks", [*ucx, "UCX_RCACHE_ENABLE=n", "UCX_MEM_EVENTS=n", str(BUILD / "ucx-new")]),
    ]


def measure(transport: str, workloads: list[str], runs: int, seconds: int) -> None:
    ours, *rivals = everyone = contenders(transport)
    bare: dict[str, list[float]] = defaultdict(list)
    start = time.monotonic()
    for run in range(runs):
        if run > 0 and (time.monotonic() - start) / run * (run + 1) > seconds:
            print(f"Only {run} of the {runs} runs fit into {seconds} seconds.")
            runs = run
            break
        print(f"{time.monotonic() - start:4.0f} s: run {run + 1} of {runs}", file=sys.stderr)
        turns.run(everyone, workloads)
        for workload in PERFTEST.keys() & workloads if transport == "rc" else ():
            bare[workload].append(perftest(workload))

    def times(workload: str) -> list[float]:
        floor = statistics.median(bare[workload] or [math.nan])
        return [time * 1e6 for time in (*(each.time(workload, Placement()) for each in everyone), floor)]

    print(f"\nMicroseconds per operation on {transport}:")
    print_table([*(each.name for each in everyone), "perftest"], {workload: times(workload) for workload in workloads})
    print("\nSpeed-up over each rival, and its standard error:")
    print_table([head for rival in rivals for head in (rival.name, "Error")],
                {workload: [value for rival in rivals for value in ours.mean_speedup(rival, workload)]
                 for workload in workloads}, digits=3)
    print("\nucxx, per operation at both ends together (only polls that found something):")
    print_table(COUNTS, {workload: [sum(column) / runs for column in zip(*counts)]
                         for workload, counts in ours.counts.items()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", default=WORKLOADS, help="as for compare.py")
    parser.add_argument("-t", choices=UCX_TRANSPORTS, default="rc", dest="transport", help="the transport (rc)")
    parser.add_argument("-n", type=int, default=3, metavar="RUNS", help="runs of each library (3)")
    parser.add_argument("--seconds", type=int, default=210, help="start no further run that would end later (210)")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.inside:
        measure(arguments.transport, arguments.workloads, arguments.n, arguments.seconds)
        return
    BUILD.mkdir(exist_ok=True)
    build("ucx-new", "ucx", ["-lucp", "-lucs"], conda_package("ucx=1.22.0"))
    build("ucxx-verbs", "ucxx", ["-DWITH_VERBS", "-DTRANSPORT=ucxx::rc,ucxx::ud", "-libverbs", "-lrdmacm"])
    machine = str(ROOT / "scripts/with-soft-roce")
    os.execv(machine, [machine, "--timeout", "3600", sys.executable, __file__, "--inside", *sys.argv[1:]])


if __name__ == "__main__":
    main()
