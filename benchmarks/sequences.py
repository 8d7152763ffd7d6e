"""Sequence mining beside effspm, rusket and prefixspan.

Each miner runs in its own process, from sequences in its own in-memory form to all its patterns. A peer counts only if
its patterns equal basketui's. effspm reports neither one-item patterns nor counts, so those are not compared.
"""

import math
from functools import partial
from importlib.util import find_spec
from itertools import accumulate, chain

import numpy as np
lazy import effspm
lazy from prefixspan import PrefixSpan
lazy from rusket._rusket import prefixspan_mine_py

import basketui
from basketui.job import Job
from basketui.options.groups import SequenceOptions, Thresholds
from basketui.options.settings import Settings
from basketui.sequences.database import load_sequences
from basketui.sequences.patterns import mine_sequences
from benchmarks.harness import (
    call_in_subprocess,
    compute_geometric_mean,
    find_public_file,
    format_seconds,
    format_verdict,
    is_selected,
    print_table,
    time_function,
)
from benchmarks.peers import to_inexact_support

MIN_COUNTS = {"SIGN": (146, 73), "MSNBC": (1_590, 318), "BMS1_spmf": (60, 40)}
ALGORITHMS = ("prefixspan", "spade", "gsp", "freespan")


def read_sequences(path):
    """Read an SPMF file with one item in each element, the only form that two of the peers can mine."""
    return [[int(token) for token in line.split() if token[0] != "-"] for line in path.read_text().splitlines()]


def time_basketui(path, min_count, algorithm="prefixspan"):
    sequences = load_sequences(basketui.load(path), Settings(), Job())
    thresholds = Thresholds(min_count=min_count)
    options = SequenceOptions(algorithm=algorithm)
    timing = time_function(lambda: mine_sequences(sequences, thresholds, options, "frequent", Job()))
    rows = timing.result.to_table([], Job()).select("sequence", "count").rows()
    return timing.seconds, {tuple(int(item) for (item,) in elements): count for elements, count in rows}


def time_rusket(path, min_count):
    """Time rusket's compiled core, without the pandas frame that its public class builds afterwards."""
    sequences = read_sequences(path)
    offsets = np.array([0, *accumulate(map(len, sequences))], np.uintp)
    items = np.fromiter(chain.from_iterable(sequences), np.uint32)
    timing = time_function(partial(prefixspan_mine_py, offsets, items, min_count, None))
    return timing.seconds, {tuple(pattern): count for count, pattern in zip(*timing.result, strict=True)}


def time_effspm(path, min_count, use_trie):
    sequences = [[-item for item in sequence] for sequence in read_sequences(path)]  # a negative item starts an element
    miner = effspm.BTMiner if use_trie else effspm.PrefixProjection
    timing = time_function(partial(miner, sequences, to_inexact_support(min_count, len(sequences))))
    return timing.seconds, {tuple(map(abs, pattern)) for pattern in timing.result["patterns"]}


def time_prefixspan(path, min_count):
    miner = PrefixSpan(read_sequences(path))
    timing = time_function(lambda: miner.frequent(min_count))
    return timing.seconds, {tuple(pattern): count for count, pattern in timing.result}


PEERS = {
    "rusket": time_rusket,
    "effspm BTMiner": partial(time_effspm, use_trie=True),
    "effspm PrefixProjection": partial(time_effspm, use_trie=False),
    "prefixspan": time_prefixspan,
}


def main():
    peers = {name: time_peer for name, time_peer in PEERS.items() if find_spec(name.split()[0])}
    paths = {
        name: path for name in MIN_COUNTS if is_selected(name) and (path := find_public_file(f"sequences/{name}.txt"))
    }
    speedups = []
    header = ["Data", "Count", "Patterns", "basketui", *peers, "Against the fastest"]
    print_table("Sequential patterns", header, _compare_peers(paths, peers, speedups))
    print(f"\nGeometric mean: {format_verdict(compute_geometric_mean(speedups), at_least=3)}")
    print_table("The four algorithms", ["Data", "Count", *ALGORITHMS], _compare_algorithms(paths))


def _compare_peers(paths, peers, speedups):
    """Yield a table row for each case, and append its ratio to `speedups` if a peer answered correctly."""
    for name, path in paths.items():
        for min_count in MIN_COUNTS[name]:
            our_seconds, expected = call_in_subprocess(time_basketui, path, min_count)
            cells = []
            peer_seconds = math.inf
            for time_peer in peers.values():
                seconds, patterns = call_in_subprocess(time_peer, path, min_count) or (math.inf, expected)
                if patterns in (expected, {pattern for pattern in expected if len(pattern) > 1}):
                    cells.append(format_seconds(seconds))
                    peer_seconds = min(peer_seconds, seconds)
                else:
                    cells.append("wrong")
            if math.isfinite(peer_seconds):
                speedups.append(peer_seconds / our_seconds)
            verdict = format_verdict(peer_seconds / our_seconds, at_least=1)
            yield name, f"{min_count:,}", f"{len(expected):,}", format_seconds(our_seconds), *cells, verdict


def _compare_algorithms(paths):
    for name, path in paths.items():
        min_count = MIN_COUNTS[name][0]
        durations = [time_basketui(path, min_count, algorithm)[0] for algorithm in ALGORITHMS]
        yield name, f"{min_count:,}", *map(format_seconds, durations)
