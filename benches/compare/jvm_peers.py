"""Compares gatherer with Kafka Streams from topic to topic, and with Camel's aggregator in process.

Maven fetches the peers and a broker. docs/performance.md says how to run this.
"""

import argparse
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from contenders import HERE, JVM, Contenders, Run, output_of
from run import measure

ROOT = HERE.resolve().parent.parent
Command = list[str | Path]


def build() -> str:
    """Compiles the peers, and returns their class path."""
    classes, jars = ROOT / "target/java/classes", ROOT / "target/java/class-path"
    goals = ["compiler:compile", "dependency:build-classpath", f"-Dmdep.outputFile={jars}"]
    output_of("mvn", "--batch-mode", "--quiet", "--file", HERE / "pom.xml", *goals)
    return f"{classes}:{jars.read_text(encoding='utf-8')}"


@contextmanager
def broker(folder: Path) -> Iterator[str]:
    """Runs a private broker, and gives its address."""
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        ports = [str(free.getsockname()[1]) for free in (first, second)]
    log = folder / "broker.log"
    command: Command = [ROOT / ".ci/kafka/broker", folder / "broker", *ports, "log.segment.delete.delay.ms=0"]
    with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            while b"Kafka Server started" not in log.read_bytes():
                if process.poll() is not None:
                    sys.exit(f"the broker failed:\n{log.read_text(encoding='utf-8')}")
                time.sleep(0.1)
            yield f"127.0.0.1:{ports[0]}"
        finally:
            process.kill()


def topics(of: Contenders, class_path: str, messages: int, rounds: int) -> None:
    with broker(of.work) as address:
        ends = ["java", "-cp", class_path, "peers.Topics", address]
        output_of(*ends, "items", str(messages))

        def timed(command_for: Callable[[str, Path], Command]) -> Run:
            def run() -> float:
                topic = f"groups-{uuid.uuid4()}"
                with tempfile.TemporaryDirectory(dir=of.work) as folder:
                    return float(output_of(*ends, topic, str(messages), *command_for(topic, Path(folder))))

            return run

        def streams(store: str) -> Run:
            job = ["java", *JVM, "-cp", class_path, "peers.StreamsGroups", address, "items"]
            return timed(lambda topic, folder: [*job, topic, folder, store])

        def gatherer(topic: str, folder: Path) -> Command:
            flow = (HERE / "topics.toml").read_text(encoding="utf-8")
            (folder / "flow.toml").write_text(flow.replace("BROKER", address).replace("TOPIC", topic), encoding="utf-8")
            return [of.gatherer, "run", folder / "flow.toml", "--state", folder / "state"]

        table = {
            "Kafka Streams, in-memory store": streams("memory"),
            "Kafka Streams, RocksDB": streams("rocksdb"),
            "gatherer run --state": timed(gatherer),
        }
        measure("topics", table, rounds)


def camel(of: Contenders, class_path: str, messages: int, rounds: int) -> None:
    def aggregator(threads: int) -> Run:
        job = ["java", *JVM, "-cp", class_path, "peers.CamelGroups", str(3 * messages), str(threads)]
        return lambda: float(output_of(*job))

    table = {
        "Camel, two aggregators and threads": aggregator(2),
        "Camel, one aggregator": aggregator(1),
        "gatherer, in memory": of.library(f"--messages {3 * messages}"),
        "gatherer, every message synced": of.library(f"--messages {messages}", synced=True),
    }
    measure("camel", table, rounds)


def main() -> None:
    tables = {"topics": topics, "camel": camel}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    parser.add_argument("--gatherer", type=Path, default=Path("target/release/gatherer"), help="the command")
    parser.add_argument("--work", type=Path, default=Path("target"), help="a folder on a real disk")
    parser.add_argument("--messages", type=int, default=3_000_000, help="a multiple of 10,000")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory(dir=arguments.work) as work:
        contenders = Contenders(arguments.gatherer, None, Path(work).resolve())
        tables[arguments.table](contenders, build(), arguments.messages, arguments.rounds)


if __name__ == "__main__":
    main()
