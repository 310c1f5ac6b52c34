"""Where benchmarks run: an installed Fanwire, test hosts, and a directory in memory."""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

from .results import Absent

TOP = Path(__file__).resolve().parents[3]
CLUSTER = TOP / "tests/tools/cluster"
Word = str | int | Path


def output(*command: Word, check: bool = True) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(
        words, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120, check=check
    )
    return done.stdout


def need(program: Word) -> str:
    if path := shutil.which(str(program)):
        return path
    raise Absent


class Stage(ExitStack):
    def __init__(self, options: argparse.Namespace) -> None:
        super().__init__()
        self.options = options
        self.build: Path = options.build.resolve()
        self.hosts = 0
        self.wire = 0.0  # bytes a second on one link, if it is limited

    def __enter__(self) -> Self:
        self.work = Path(self.enter_context(tempfile.TemporaryDirectory(dir="/run")))
        output("mount", "-t", "tmpfs", "bench", self.work)
        self.callback(output, "umount", "--lazy", self.work)
        self.callback(output, CLUSTER, "down")
        root = self.work / "root"
        targets = "contrib/bench/stamps", "install-exec", "install-data"
        output("make", "-C", self.build, *targets, f"DESTDIR={root}")
        self.libdir = next(root.rglob("libfanwire.so")).parent
        for setting in [name for name in os.environ if name.startswith("FANWIRE_")]:
            del os.environ[setting]
        os.environ.update(
            CLUSTER=f"bench{os.getpid()}",
            PATH=f"{next(root.rglob('bin/fanwire')).parent}:{os.environ['PATH']}",
            LD_LIBRARY_PATH=str(self.libdir),
            FANWIRE_START_TIMEOUT="20s",
            UCX_LOG_LEVEL="error",
        )
        return self

    def wants(self, case: str) -> bool:
        wanted = bool(re.search(self.options.cases, case))
        if wanted:
            print(time.strftime("%T"), case, file=sys.stderr)
        return wanted

    def make_hosts(self, count: int = 1, rate: str = "none", links: int = 1) -> None:
        output(CLUSTER, "up", count, rate, links)
        self.hosts, self.wire = count, 0
        if rate != "none":
            self.wire = self.iperf(1, "198.18.0.2", "--time", 1, "--omit", 1)
        else:  # on a link this fast, BBR halves the rate by chance
            for host in range(count):
                self.on(host, "sysctl", "net.ipv4.tcp_congestion_control=reno")

    def on(self, host: int, *command: Word) -> str:
        return output(CLUSTER, "exec", host, *command)

    def job(self, places: Sequence[int], *command: Word, check: bool = True) -> str:
        """Runs a rank on each host listed."""
        return output(CLUSTER, "job", " ".join(map(str, places)), *command, check=check)

    @contextmanager
    def server(self, host: int, port: int, *command: Word) -> Iterator[None]:
        words = [str(word) for word in (CLUSTER, "exec", host, *command)]
        with subprocess.Popen(words, stdout=subprocess.DEVNULL) as process:
            try:
                while process.poll() is None and f":{port} " not in self.on(host, "ss", "-Hltn"):
                    time.sleep(0.01)
                yield
            finally:
                process.kill()

    def iperf(self, host: int, address: str, *options: Word) -> float:
        """Bytes a second, from host 0."""
        with self.server(host, 5201, need("iperf3"), "--server", "--one-off"):
            report = json.loads(self.on(0, "iperf3", "--client", address, "--json", *options))
        return float(report["end"]["sum_received"]["bits_per_second"]) / 8
