"""Runs the workloads of workloads.hpp on several libraries in turn, and compares the times of each turn.

The speed of a shared machine changes about once a second, by more than libraries differ. So all of them run at once,
asleep but for a batch of a few milliseconds each, and a batch is compared only with the others of its turn.
"""

import math
import os
import random
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO, NamedTuple, TextIO

ENVIRONMENT = {**os.environ, "UCX_NET_DEVICES": "lo", "UCXX_NET_DEVICES": "lo", "UCX_WARN_UNUSED_ENV_VARS": "n",
               "OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}

TURNS = 8  # For each workload of a run.
LEAST_BATCHES = 3


class Batch(NamedTuple):
    """In seconds."""
    distance: float
    time: float


class Placement(NamedTuple):
    """A range of core distance within which times compare: the two may share a core, a cache, or neither."""
    nearest: float = 0
    farthest: float = math.inf

    def holds(self, batch: Batch) -> bool:
        return self.nearest <= batch.distance < self.farthest


def median(values: Sequence[float]) -> float:
    return statistics.median(values) if len(values) >= LEAST_BATCHES else math.nan


@dataclass
class Contender:
    name: str
    command: list[str]
    copies: int = 2
    # For each workload that it has, one for each turn.
    batches: dict[str, list[Batch]] = field(default_factory=lambda: defaultdict(list))
    # For each workload, the counts per operation of each process that kept any.
    counts: dict[str, list[list[float]]] = field(default_factory=lambda: defaultdict(list))

    def time(self, workload: str, placement: Placement) -> float:
        return median([batch.time for batch in self.batches[workload] if placement.holds(batch)])

    def speedup(self, rival: "Contender", workload: str, placement: Placement) -> float:
        pairs = zip(self.batches[workload], rival.batches[workload])
        return median([theirs.time / ours.time for ours, theirs in pairs
                       if placement.holds(ours) and placement.holds(theirs)])

    def mean_speedup(self, rival: "Contender", workload: str) -> tuple[float, float]:
        """With its standard error. The turns of a run share their processes' luck, so each run counts once."""
        turns = [math.log(theirs.time / ours.time)
                 for ours, theirs in zip(self.batches[workload], rival.batches[workload])]
        runs = [statistics.median(turns[at:at + TURNS]) for at in range(0, len(turns), TURNS)]
        mean = math.exp(statistics.fmean(runs))
        return mean, mean * statistics.stdev(runs) / math.sqrt(len(runs)) if len(runs) > 1 else math.nan

    def least_speedup(self, rivals: list["Contender"], workload: str, placement: Placement) -> tuple[float, str]:
        """With that rival's name. NaN if one was seldom timed in this placement, as it might have been the fastest."""
        each = [(self.speedup(rival, workload, placement), rival.name) for rival in rivals if rival.batches[workload]]
        return min(each) if each and not any(math.isnan(speedup) for speedup, _ in each) else (math.nan, "")


@dataclass
class Pair:
    """A contender's two processes."""
    contender: Contender
    orders: BinaryIO
    output: TextIO

    def order(self, letter: bytes, workload: str) -> None:
        """Returns when both have carried it out."""
        self.orders.write(letter * 2)
        done = 0
        for line in self.output:
            match line.split():
                case ["batch", distance, time]:
                    self.contender.batches[workload].append(Batch(float(distance), float(time)))
                case ["counts", *counts]:
                    self.contender.counts[workload].append([float(count) for count in counts])
                case ["done"] if (done := done + 1) == 2:
                    return
        sys.exit(f"{self.contender.name} failed in '{workload}'")


@contextmanager
def started(contender: Contender, workloads: list[str]) -> Iterator[Pair]:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as ends:
        Path(folder, "meeting").touch()
        os.mkfifo(Path(folder, "orders"))
        # Opened for reading too, or this would wait for ever for processes that fail to start.
        orders = ends.enter_context(open(Path(folder, "orders"), "r+b", buffering=0))
        reading, writing = os.pipe()
        output = ends.enter_context(open(reading, encoding="utf-8"))
        processes = []
        for _ in range(contender.copies):
            processes.append(ends.enter_context(subprocess.Popen(
                [*contender.command, folder, *workloads], env=ENVIRONMENT, stdin=subprocess.DEVNULL, stdout=writing)))
            ends.callback(processes[-1].terminate)
        os.close(writing)
        yield Pair(contender, orders, output)
        if any(statuses := [process.wait() for process in processes]):
            sys.exit(f"{contender.name} failed at its end, with the statuses {statuses}")


def run(everyone: list[Contender], workloads: list[str]) -> None:
    """In new processes, whose memory lies differently each time."""
    with ExitStack() as running:
        pairs = [running.enter_context(started(contender, workloads)) for contender in everyone]
        for workload in workloads:
            for letter in [b"s", *[b"t"] * TURNS, b"e"]:
                # Nobody always finds the caches as the same rival left them.
                for pair in random.sample(pairs, len(pairs)):
                    pair.order(letter, workload)


def distances(everyone: list[Contender], placement: Placement) -> list[float]:
    return [batch.distance for each in everyone for batches in each.batches.values() for batch in batches
            if placement.holds(batch)]


def placements(everyone: list[Contender]) -> list[Placement]:
    steps = statistics.quantiles(distances(everyone, Placement()), n=25)
    edges = [0, *(math.sqrt(low * high) for low, high in pairwise(steps) if high > 1.6 * low), math.inf]
    return [Placement(*each) for each in pairwise(edges)]


def describe(everyone: list[Contender], placement: Placement) -> str:
    return f"{statistics.median(distances(everyone, placement)) * 1e9:.0f} ns apart"
