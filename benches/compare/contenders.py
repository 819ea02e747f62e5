"""One run of each contender. Every run checks its results, and returns messages a second."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path

HERE = Path(__file__).parent
SIZE, OPEN, LINES = 10, 1000, 2_000_000
FLOWS = {"list": "groups.toml", "sum": "sums.toml"}
QUERIES = {"list": "list(line)", "sum": "{'total': sum(number)::BIGINT}"}

JVM = ["-XX:+UseParallelGC", "-XX:+UseTransparentHugePages", "-Xms4g", "-Xmx4g"]
ROCKSDB = [
    "state.backend.type=rocksdb",
    "state.backend.rocksdb.timer-service.factory=HEAP",
    "state.backend.rocksdb.use-bloom-filter=true",
    "taskmanager.memory.managed.size=1g",
    "execution.checkpointing.interval=1s",
    "execution.checkpointing.incremental=true",
]

Run = Callable[[], float]


def output_of(*command: str | Path) -> str:
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    if finished.returncode != 0:
        sys.exit(f"{command[0]} failed:\n{finished.stderr}")
    return finished.stdout


class Contenders:
    def __init__(self, gatherer: Path, flink_jars: Path | None, work: Path) -> None:
        self.gatherer = gatherer
        self.flink_jars = flink_jars
        self.work = work
        self.window_counts: dict[tuple[str, int], str] = {}

    def library(self, flags: str = "", *, synced: bool = False) -> Run:
        state = ["--state", str(self.work)] if synced else []
        command = [str(self.gatherer), "bench", "--json", *state, *flags.split()]
        return lambda: float(json.loads(output_of(*command))["messages_per_second"])

    def flink(self, messages: int, parallelism: int, *, open_groups: int = OPEN, rocksdb: bool = False) -> Run:
        job = ["Groups", str(messages), str(open_groups), str(parallelism)]
        return lambda: float(self.flink_output(job, rocksdb=rocksdb).split()[-1])

    def flink_windows(self, kind: str, messages: int, *, rocksdb: bool = False) -> Run:
        job = ["Windows", kind, str(messages), "2"]
        return lambda: self.window_rate(kind, messages, self.flink_output(job, rocksdb=rocksdb))

    def windows(self, kind: str, messages: int, *, synced: bool = False) -> Run:
        command = ["cargo", "bench", "--quiet", "--bench", "windows", "--", kind, str(messages)]
        state = [str(self.work)] if synced else []
        return lambda: self.window_rate(kind, messages, output_of(*command, *state))

    def window_rate(self, kind: str, messages: int, output: str) -> float:
        windows, rate = output.split()[-2:]
        if self.window_counts.setdefault((kind, messages), windows) != windows:
            sys.exit(f"the contenders disagree on the number of {kind} windows")
        return float(rate)

    def flink_output(self, job: list[str], *, rocksdb: bool) -> str:
        with tempfile.TemporaryDirectory(dir=self.work) as folder:
            settings = [*ROCKSDB, f"execution.checkpointing.dir={Path(folder).as_uri()}"] if rocksdb else []
            return output_of("java", *JVM, f"-Djava.io.tmpdir={folder}", "-cp", self.class_path, *job, *settings)

    def command(self, *, synced: bool, merge: str = "list") -> Run:
        def arguments(output: Path) -> list[str | Path]:
            state: list[str | Path] = ["--state", output.with_name("state")] if synced else []
            return [self.gatherer, "run", HERE / FLOWS[merge], self.lines, "--output", output, *state]

        return lambda: self.time_files(arguments, merge)

    def duckdb(self, merge: str) -> Run:
        """It is timed from its query, and its lists may be in any order."""

        def run() -> float:
            import duckdb  # Only these tables need it.

            query = f'SELECT "group", {QUERIES[merge]} AS body FROM read_ndjson($source) AS line GROUP BY "group"'
            with tempfile.TemporaryDirectory(dir=self.work) as folder, duckdb.connect() as connection:
                output = Path(folder, "out.jsonl")
                files = {"source": str(self.lines), "output": str(output)}
                start = time.perf_counter()
                connection.execute(f"COPY ({query}) TO $output (FORMAT json)", files)
                seconds = time.perf_counter() - start
                if not has_right_groups(output, merge, arrange=sorted):
                    sys.exit("DuckDB wrote the wrong groups")
            return LINES / seconds

        return run

    def one_group(self, size: int) -> Run:
        def run() -> float:
            with tempfile.TemporaryDirectory(dir=self.work) as folder:
                flow, lines, output = (Path(folder, name) for name in ("flow.toml", "in.jsonl", "out.jsonl"))
                flow.write_text(f'[[step]]\nname = "all"\ntype = "batch"\nsize = {size}\n', encoding="utf-8")
                lines.write_text("".join(f'[{n},"{"x" * 100}"]\n' for n in range(size)), encoding="utf-8")
                start = time.perf_counter()
                output_of(self.gatherer, "run", flow, lines, "--output", output, "--state", Path(folder, "state"))
                seconds = time.perf_counter() - start
                if [n for n, _ in json.loads(output.read_bytes())["body"]] != list(range(size)):
                    sys.exit("the group is wrong")
            return size / seconds

        return run

    def peak_megabytes(self, flow: str, lines: Iterable[str], *, synced: bool, seconds: int) -> float:
        """The command's peak resident memory. It is killed after `seconds`, if its output is down."""
        with tempfile.TemporaryDirectory(dir=self.work) as folder, socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            Path(folder, "flow.toml").write_text(flow.replace("PORT", str(closed.getsockname()[1])), encoding="utf-8")
            with Path(folder, "in.jsonl").open("w", encoding="utf-8") as file:
                file.writelines(lines)
            run = [str(self.gatherer.resolve()), "run", "flow.toml", "in.jsonl", *(["--state", "state"] * synced)]
            timed = ["timeout", "--foreground", "--signal=KILL", str(seconds), *run]
            child = subprocess.Popen(timed, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            _, status, usage = os.wait4(child.pid, 0)
        if os.waitstatus_to_exitcode(status) != (137 if "PORT" in flow else 0):
            sys.exit(f"the run ended with {os.waitstatus_to_exitcode(status)}:\n{flow}")
        return usage.ru_maxrss * 1024 / 1e6

    def python_loop(self) -> Run:
        return lambda: self.time_files(lambda output: [sys.executable, HERE / "plain_loop.py", self.lines, output])

    def time_files(self, command_for: Callable[[Path], list[str | Path]], merge: str = "list") -> float:
        with tempfile.TemporaryDirectory(dir=self.work) as folder:
            output = Path(folder, "out.jsonl")
            command = command_for(output)
            start = time.perf_counter()
            output_of(*command)
            seconds = time.perf_counter() - start
            if not has_right_groups(output, merge):
                sys.exit(f"{command[0]} wrote the wrong groups")
        return LINES / seconds

    @cached_property
    def class_path(self) -> str:
        if self.flink_jars is None:
            sys.exit("this table needs --flink-jars")
        class_path = f"{self.work}:{self.flink_jars}/*"
        output_of("javac", "-cp", class_path, "-d", self.work, *HERE.glob("*.java"))
        return class_path

    @cached_property
    def lines(self) -> Path:
        path = self.work / "in.jsonl"
        with path.open("w", encoding="utf-8") as file:
            for number in range(LINES):
                group = number // (OPEN * SIZE) * OPEN + number % OPEN
                file.write(f'{{"group":{group},"number":{number},"payload":"{"x" * 100}"}}\n')
        return path


def has_right_groups(output: Path, merge: str, arrange: Callable[[Iterable[int]], list[int]] = list) -> bool:
    wanted = [numbers_in(group) for group in range(LINES // SIZE)]
    with output.open(encoding="utf-8") as records:
        bodies = (json.loads(record)["body"] for record in records)
        if merge == "sum":
            return sorted(body["total"] for body in bodies) == [sum(numbers) for numbers in wanted]
        return sorted(arrange(item["number"] for item in body) for body in bodies) == wanted


def numbers_in(group: int) -> list[int]:
    first = group // OPEN * OPEN * SIZE + group % OPEN
    return list(range(first, first + OPEN * SIZE, OPEN))
