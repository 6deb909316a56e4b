#!/usr/bin/env python3
"""Sweeps tagged messages from 1 B to 64 MiB beside the peers of compare.py, or beside ucxx's own forced protocols.

Prints a table of speed-ups over the fastest rival, with a column for each pattern, and lists the shortfalls.
"""

import argparse
import math
import sys

import turns
from compare import PEER_SETTINGS, build, contenders
from turns import Contender, Placement

PATTERNS = ["tag_lat {}", "tag_lat {} touch", "tag_bw {}", "tag_bw {} touch", "tag_lat {} both touch", "tag_bw {} both"]
FULL_STACK = ["-DTRANSPORT=ucxx::self,ucxx::shm,ucxx::tcp,ucxx::rc,ucxx::ud", "-DWITH_TCP", "-DWITH_VERBS",
              "-libverbs", "-lrdmacm"]
CLOSE = 1.03
RENDEZVOUS = "UCXX_RNDV_THRESH=1 UCXX_RNDV_SCHEME="
FORCED = {
    "shm": {"eager": "UCXX_RNDV_THRESH=inf"} | {name: RENDEZVOUS + name for name in ("messages", "get", "put", "split")},
    "tcp": {"eager": "UCXX_RNDV_THRESH=inf", "messages": RENDEZVOUS + "messages"},
}


def sizes(step: int) -> list[int]:
    """The powers of two, and an odd size between each and the next."""
    every = sorted({size for power in range(27) for size in (1 << power, (1 << power) * 7 // 10 | 1)})
    return every[::-step][::-1]


def field(transport: str, against: str) -> tuple[list[Contender], list[Contender]]:
    """Ours, and their rivals."""
    ours, *peers = contenders(transport)
    if against == "forced":
        return [ours], [Contender(name, ["env", *words.split(), *ours.command]) for name, words in FORCED[transport].items()]
    # Over TCP the others stay in the stack, and only shm must be kept from winning.
    chosen = "UCXX_TLS=all" if transport == "shm" else "UCXX_TLS=^shm"
    return [ours, Contender("the full stack", ["env", chosen, build("ucxx-full", "ucxx", FULL_STACK)])], peers


def recheck(ours: list[Contender], rivals: list[Contender], workloads: list[str], runs: int) -> None:
    """One run is often 10% out, so the close cases are timed anew. The batches that picked them would bias them."""
    placements = turns.placements(ours + rivals)
    close = [workload for workload in workloads
             if any(own.least_speedup(rivals, workload, placement)[0] < CLOSE for own in ours for placement in placements)]
    for each in ours + rivals:
        for workload in close:
            each.batches[workload].clear()
    for run in range(runs if close else 0):
        print(f"recheck {run + 1} of {runs}: {len(close)} cases", file=sys.stderr)
        turns.run(ours + rivals, close)


def report(own: Contender, rivals: list[Contender], chosen: list[int], tolerance: float, placement: Placement) -> None:
    """Leaves out the workloads for which a contender had too few batches in that placement."""
    print(f"\nSpeed-up of {own.name} over the fastest rival, with cores {turns.describe([own, *rivals], placement)}:\n")
    print("| Bytes | " + " | ".join(pattern.replace(" {}", "") for pattern in PATTERNS) + " |")
    print("|--:" * (len(PATTERNS) + 1) + "|")
    short, compared = [], 0
    for size in chosen:
        cells = []
        for workload in (pattern.format(size) for pattern in PATTERNS):
            speedup, best = own.least_speedup(rivals, workload, placement)
            cells.append(f"{speedup:.2f}".replace("nan", "-"))
            compared += not math.isnan(speedup)
            if speedup < 1 / (1 + tolerance):
                short.append(f"- {workload}: {own.time(workload, placement) * 1e6:.3f} us, {speedup:.2f} of {best}")
        print(f"| {size} | " + " | ".join(cells) + " |")
    print(f"\n{len(short)} of {compared} are more than {tolerance:.0%} slower.", *short, sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, metavar="BYTES", help="only these sizes")
    parser.add_argument("-t", choices=PEER_SETTINGS, default="shm", dest="transport", help="the transport (shm)")
    parser.add_argument("-n", type=int, default=3, metavar="RUNS", help="runs of each library (3)")
    parser.add_argument("--recheck", type=int, default=0, metavar="RUNS",
                        help=f"time the cases with a speed-up below {CLOSE} anew, in that many runs")
    parser.add_argument("--against", choices=["peers", "forced"], default="peers", help="the rivals (peers)")
    parser.add_argument("--step", type=int, default=1, help="take every STEP-th size; an odd STEP keeps both kinds (1)")
    arguments = parser.parse_args()
    chosen = arguments.sizes or sizes(arguments.step)
    ours, rivals = field(arguments.transport, arguments.against)
    for run in range(arguments.n):
        for size in chosen:
            print(f"run {run + 1} of {arguments.n}: {size} bytes", file=sys.stderr)
            turns.run(ours + rivals, [pattern.format(size) for pattern in PATTERNS])
    if arguments.recheck > 0:
        recheck(ours, rivals, [pattern.format(size) for size in chosen for pattern in PATTERNS], arguments.recheck)
    for placement in turns.placements(ours + rivals):
        for own in ours:
            report(own, rivals, chosen, 0.05 if arguments.against == "peers" else 0.1, placement)


if __name__ == "__main__":
    main()
