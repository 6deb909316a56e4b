#!/usr/bin/env python3
"""Prints the README's plot as SVG, from the output of compare.py that is kept in benchmarks/results."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

RESULTS = Path(__file__).resolve().parent / "results"
MACHINE = "Two virtual cores of an AMD EPYC (Zen 5) that share a cache. The libraries take turns every few milliseconds."
SIBLING_THREADS = 45  # Two threads of one core are no more nanoseconds apart.

# For each transport, its heading and the labels of the workloads that are drawn.
SECTIONS = {
    "shm": ("Shared memory", {
        "tag_lat 8": "8 B latency",
        "tag_bw 8": "8 B stream",
        "tag_lat 4096 touch": "4 KiB latency",
        "tag_lat 65536 touch": "64 KiB latency",
        "tag_lat 1048576 touch": "1 MiB latency",
        "tag_bw 1048576": "1 MiB stream",
        "tag_bw 1048576 allocated": "1 MiB stream, allocated",
        "am_lat 8": "8 B active message",
        "am_lat 4096 touch": "4 KiB active message",
        "put_lat 8 allocated": "8 B put, allocated",
        "get_bw 1048576 allocated": "1 MiB gets, allocated",
    }),
    "tcp": ("TCP on loopback", {
        "tag_lat 8": "8 B latency",
        "tag_bw 8": "8 B stream",
        "tag_lat 65536": "64 KiB latency",
        "tag_bw 1048576": "1 MiB stream",
    }),
}

# For each column of compare.py: its name here, its outline and its filling.
BLUE, TEAL, AMBER, RED, INK, GREY = "#1f5fa8", "#62b6cb", "#d98e04", "#b3261e", "#1f2328", "#656d76"
PEERS = {
    "UCX 1.22": ("UCX 1.22", BLUE, BLUE),
    "UCX tuned": ("UCX 1.22, tuned", BLUE, "none"),
    "UCX 1.13": ("UCX 1.13", TEAL, TEAL),
    "OMPI 5": ("Open MPI 5", AMBER, AMBER),
    "OMPI tuned": ("Open MPI 5, tuned", AMBER, "none"),
}

LEAST_RATIO, MOST_RATIO = 0.5, 24.0
WIDTH, LABELS, AXIS, TOP, ROW = 760, 176, 460, 100, 20

# The columns of one workload: each library's time, and the speed-up.
Times = dict[str, float]


def read_results(transport: str) -> dict[str, Times]:
    """By workload. These are from the nearest placement of the two on cores of their own."""
    tables = re.findall(r"Cores (\d+) ns apart:\s+((?:\|.*\n)+)", (RESULTS / f"{transport}.txt").read_text("utf-8"))
    table = next(rows for distance, rows in tables if int(distance) > SIBLING_THREADS)
    head, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.strip().splitlines())
    return {workload: {name: float(cell) for name, cell in zip(head[1:], cells) if cell != "-"}
            for workload, *cells in rows}


def text(x: float, y: float, words: str, anchor: str = "start", colour: str = INK, bold: bool = False) -> str:
    weight = ' font-weight="bold"' if bold else ""
    return f'<text x="{x:.0f}" y="{y + 4:.0f}" text-anchor="{anchor}" fill="{colour}"{weight}>{words}</text>'


def line(x1: float, y1: float, x2: float, y2: float, colour: str) -> str:
    return f'<path d="M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}" stroke="{colour}"/>'


def dot(x: float, y: float, peer: str) -> str:
    _, outline, filling = PEERS[peer]
    return f'<circle cx="{x:.1f}" cy="{y:.0f}" r="3.6" stroke="{outline}" stroke-width="1.5" fill="{filling}"/>'


def along(ratio: float) -> float:
    return AXIS * math.log(min(max(ratio, LEAST_RATIO), MOST_RATIO) / LEAST_RATIO) / math.log(MOST_RATIO / LEAST_RATIO)


def axes(left: int, bottom: int) -> Iterator[str]:
    yield f'<rect x="{left}" y="{TOP - 6}" width="{along(1):.1f}" height="{bottom - TOP + 6}" fill="#fbe9e7"/>'
    for ratio in 0.5, 1, 2, 4, 8, 16:
        yield line(left + along(ratio), TOP - 6, left + along(ratio), bottom, INK if ratio == 1 else "#e1e4e8")
        yield text(left + along(ratio), TOP - 16, "ucxx" if ratio == 1 else f"{ratio}×", "middle", GREY)
    yield text(left + AXIS + 38, TOP - 16, "µs", "end", GREY)
    yield text(left + AXIS + 104, TOP - 16, "speed-up", "end", GREY)


def row(left: int, y: int, times: Times) -> Iterator[str]:
    ratios = {peer: times[peer] / times["ucxx"] for peer in PEERS if peer in times}
    speedup = times["Speed-up"]
    yield line(left + along(min(ratios.values())), y, left + along(max(ratios.values())), y, "#c4c9cf")
    # The hollow ones go on top, where they hide nothing.
    for peer in sorted(ratios, key=lambda name: PEERS[name][2] == "none"):
        yield dot(left + along(ratios[peer]), y, peer)
    yield text(left + AXIS + 38, y, f"{times['ucxx']:.{3 if times['ucxx'] < 1 else 1}f}", "end", GREY)
    yield text(left + AXIS + 104, y, f"{speedup:.2f}", "end", RED if speedup < 1 else INK, bold=True)


def picture() -> Iterator[str]:
    bottom = TOP + ROW * sum(1 + len(labels) for _, labels in SECTIONS.values())
    yield (f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 32}" '
           f'viewBox="0 0 {WIDTH} {bottom + 32}" font-family="Helvetica, Arial, sans-serif" font-size="12">')
    yield '<rect width="100%" height="100%" fill="white"/>'
    yield text(12, 16, "Each peer's time as a multiple of ucxx's. In the shaded band, the peer is faster.", bold=True)
    yield text(12, 34, "The figures are ucxx's time for one operation, and its speed-up over the fastest peer.",
               colour=GREY)
    for index, peer in enumerate(PEERS):
        yield dot(17 + 136 * index, 56, peer) + text(27 + 136 * index, 56, PEERS[peer][0])
    yield from axes(LABELS, bottom)
    y = TOP + ROW // 2
    for transport, (heading, labels) in SECTIONS.items():
        results = read_results(transport)
        yield text(12, y, heading, bold=True)
        for workload, label in labels.items():
            y += ROW
            yield text(20, y, label)
            yield "".join(row(LABELS, y, results[workload]))
        y += ROW
    yield text(12, bottom + 18, MACHINE, colour=GREY)
    yield "</svg>"


if __name__ == "__main__":
    print("\n".join(picture()))
