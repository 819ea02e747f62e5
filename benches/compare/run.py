"""Compares gatherer with Flink, DuckDB and a Python loop, and with itself on other workloads.

The rows of a table take turns, round after round. A ratio is the median of the rounds' ratios to
the first row. docs/performance.md says how to run this.
"""

import argparse
import tempfile
from pathlib import Path
from statistics import median

from chart import bar_chart
from contenders import Contenders, Run

Table = dict[str, Run]


def tables(of: Contenders) -> dict[str, Table]:
    many = "--messages 10000000"
    return {
        "memory": {
            "Flink, heap state": of.flink(30_000_000, 2),
            "gatherer, in memory": of.library(many),
            "gatherer, in memory, one shard": of.library(f"{many} --shards 1"),
            "gatherer, in memory, closed keys expiring": of.library(f"{many} --eviction 200ms"),
        },
        "memory-long-open": {
            "Flink, heap state, 100,000 open": of.flink(15_000_000, 2, open_groups=100_000),
            "gatherer, in memory, 100,000 open": of.library("--open-groups 100000"),
        },
        "synced": {
            "Flink, RocksDB": of.flink(3_000_000, 2, rocksdb=True),
            "gatherer, every message synced": of.library(synced=True),
            "gatherer, synced, closed keys expiring": of.library("--eviction 200ms", synced=True),
        },
        "long-open": {
            "Flink, RocksDB, 100,000 open": of.flink(3_000_000, 2, open_groups=100_000, rocksdb=True),
            "gatherer, synced, 100,000 open": of.library("--messages 3000000 --open-groups 100000", synced=True),
        },
        "tumbling": windows(of, "tumbling", 30_000_000, synced=False),
        "tumbling-synced": windows(of, "tumbling", 6_000_000, synced=True),
        "sessions": windows(of, "sessions", 15_000_000, synced=False),
        "sessions-synced": windows(of, "sessions", 2_000_000, synced=True),
        "command": {
            "Python loop, in memory": of.python_loop(),
            "gatherer run --state": of.command(synced=True),
            "gatherer run": of.command(synced=False),
        },
        "lists": beside_duckdb(of, "list"),
        "sums": beside_duckdb(of, "sum"),
        "one-group": {
            "one group of 50,000": of.one_group(50_000),
            "one group of 500,000": of.one_group(500_000),
        },
        "scaling": workloads(of, synced=False),
        "scaling-synced": workloads(of, synced=True),
    }


def beside_duckdb(of: Contenders, merge: str) -> Table:
    return {
        f"DuckDB, `{merge}`": of.duckdb(merge),
        f"gatherer run, `{merge}`": of.command(synced=False, merge=merge),
        f"gatherer run --state, `{merge}`": of.command(synced=True, merge=merge),
    }


def windows(of: Contenders, kind: str, messages: int, *, synced: bool) -> Table:
    return {
        f"Flink, {'RocksDB' if synced else 'heap state'}": of.flink_windows(kind, messages, rocksdb=synced),
        f"gatherer, {'every message synced' if synced else 'in memory'}": of.windows(kind, messages, synced=synced),
    }


def workloads(of: Contenders, *, synced: bool) -> Table:
    flags = {
        "standard": "--messages 3000000",
        "groups of 100": "--messages 3000000 --group-size 100",
        "10,000 open": "--messages 3000000 --open-groups 10000",
        "100,000 open": "--messages 3000000 --open-groups 100000",
        "10 times the remembered keys": "--messages 30000000",
        "random UUID keys": "--messages 3000000 --keys uuid",
        "one hot key": "--messages 3000000 --keys hot",
    }
    return {name: of.library(flags, synced=synced) for name, flags in flags.items()}


def measure(name: str, table: Table, rounds: int) -> dict[str, float]:
    """Prints the table, and returns each row's median."""
    turns = [[run() for run in table.values()] for _ in range(rounds)]
    print(f"\n| {name} | messages a second | lowest to highest | ratio |\n|---|---|---|---|")
    medians = {}
    for place, row in enumerate(table):
        rates = [turn[place] for turn in turns]
        ratio = median(turn[place] / turn[0] for turn in turns)
        medians[row] = median(rates)
        spread = f"{min(rates) / 1e6:.2f} to {max(rates) / 1e6:.2f}"
        print(f"| {row} | {medians[row] / 1e6:.2f} M | {spread} | {ratio:.2f} |", flush=True)
    return medians


def print_peaks(of: Contenders) -> None:
    def texts(count: int, length: int) -> list[str]:
        return [f'"{"x" * length}"\n'] * count

    step = '[[step]]\nname = "all"\ntype = '
    split = '[[step]]\nname = "parts"\ntype = "split"\njson = "$[*]"\n'
    total = 'merge = { fields = { total = { sum = "body" } } }\n'
    down = '[output.down]\nhttp = "http://127.0.0.1:PORT"\n'
    cases = {
        "10,000 lines of 1,000 numbers, split and summed": (
            f'{split}{step}"group"\n{total}', [f"[{','.join('7' * 1000)}]\n"] * 10_000, 300),
        "one group of 4,000 items, with `incremental`": (
            f'{step}"batch"\nsize = 4000\nroute.incremental = "output"\n', texts(4000, 100), 300),
        "2,000 messages of 1 MB for an output that is down": (
            f'{step}"batch"\nsize = 1\nroute.done = "down"\n{down}', texts(2000, 1_000_000), 10),
        "releasing one group of 600 MB": (f'{step}"batch"\nsize = 600\n', texts(600, 1_000_000), 300),
    }
    print("\n| peak MB | in memory | with --state |\n|---|---|---|")
    for name, (flow, lines, seconds) in cases.items():
        peaks = (of.peak_megabytes(flow, lines, synced=synced, seconds=seconds) for synced in (False, True))
        print(f"| {name} | {' | '.join(f'{peak:.0f}' for peak in peaks)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help="the tables to run (default: all)")
    parser.add_argument("--gatherer", type=Path, default=Path("target/release/gatherer"), help="the command")
    parser.add_argument("--flink-jars", type=Path, help="the folder that holds Flink's jars")
    parser.add_argument("--work", type=Path, default=Path("target"), help="a folder on a real disk")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--chart", type=Path, help="draw the tables `memory` and `synced` in this SVG file")
    parser.add_argument("--peaks", action="store_true", help="measure peak memory in place of speed")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory(dir=arguments.work) as work:
        contenders = Contenders(arguments.gatherer, arguments.flink_jars, Path(work).resolve())
        if arguments.peaks:
            return print_peaks(contenders)
        known = tables(contenders)
        names: list[str] = arguments.tables or list(known)
        if not set(names) <= set(known):
            parser.error(f"the tables are {', '.join(known)}")
        if arguments.chart and not {"memory", "synced"} <= set(names):
            parser.error("--chart needs the tables `memory` and `synced`")
        medians = {name: measure(name, known[name], arguments.rounds) for name in names}
    if arguments.chart:
        title = "Groups of 10, 1,000 open, 100-byte items: million messages a second"
        arguments.chart.write_text(bar_chart(title, medians["memory"] | medians["synced"]), encoding="utf-8")


if __name__ == "__main__":
    main()
