"""What is measured. Each topic fills in the tables whose names start with its own."""

import json
import os
import random
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

from .contenders import SHIPPED, THROUGH_MPI, TUNED, WITH_UCC, Mpi, Runner, Task
from .contenders import fi_pingpong, memcpy, perf, ucx_perftest
from .results import Absent, Contender, Results, Times
from .stage import CLUSTER, TOP, Stage, output

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
Measures = dict[str, Callable[[], float]]
LOOPBACK = "FANWIRE_ROOT=127.0.0.1:7000"
FANWIRE = {"Fanwire": perf()}


def in_units(size: float) -> str:
    unit, name = next(it for it in [(GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB"), (1, "B")]
                      if size >= it[0])
    return f"{size / unit:.3g} {name}" if size < 999.5 * unit else f"{size / unit:.0f} {name}"


def network(hosts: int, rate: str, ranks: int = 0) -> str:
    speed = rate.replace("mbit", " Mbit/s").replace("gbit", " Gbit/s").replace("none", "unshaped")
    return f"{hosts} hosts, {speed}" if hosts > 1 else f"{ranks} ranks on one host"


def broadcasts(
    stage: Stage, task: Task, case: str, runners: Mapping[str, Runner], **tables: str
) -> dict[str, Contender]:
    """Each keyword is a figure, such as `median`, and names the table that it goes into."""

    def run(runner: Runner) -> Times:
        return {
            (table, f"{case}, {in_units(result['bytes'])}"): result[f"{figure}_seconds"]
            for result in runner(stage, task)
            for figure, table in tables.items()
        }

    def limit() -> Times:
        return {
            (table, f"{case}, {in_units(size)}"): size / stage.wire
            for size in task.sizes
            for figure, table in tables.items()
            if figure != "cpu"
        }

    contenders: dict[str, Contender] = {name: partial(run, it) for name, it in runners.items()}
    return contenders | ({"Limit": limit} if stage.wire else {})


def single(table: str, row: str, measure: Callable[[], float]) -> Contender:
    return lambda: {(table, row): measure()}


def between_hosts(stage: Stage, results: Results) -> None:
    runners = FANWIRE | THROUGH_MPI | SHIPPED | WITH_UCC | TUNED
    for places, rate, size, links, remark in [
        (range(8), "500mbit", 16, 1, ""),
        (range(16), "250mbit", 8, 1, ""),
        (range(16), "250mbit", 1, 1, ""),
        (range(4), "1gbit", 32, 1, ""),
        (sorted([0, 1, 2, 3] * 4), "500mbit", 16, 1, ", 4 ranks each, by host"),
        ([0, 1, 2, 3] * 4, "500mbit", 16, 1, ", 4 ranks each, round-robin"),
        (range(4), "500mbit", 16, 2, ", two links each"),
    ]:
        case = network(max(places) + 1, rate) + remark
        if stage.wants(f"{case}, {size} MiB"):
            stage.make_hosts(max(places) + 1, rate, links)
            task = Task("mcast", places, [size * MIB], runs=3 if size > 1 else 9)
            tables = {"median": "hosts", "first": "hosts-first", "cpu": "hosts-cpu"}
            results.compare(broadcasts(stage, task, case, runners, **tables))


def on_one_host(stage: Stage, results: Results) -> None:
    views = {
        "Fanwire, shared delivery": perf(test="view"),
        "Fanwire, shared, no copy": perf(test="view", options=["--allocate"]),
    }
    stage.make_hosts()
    for ranks in 2, 8:
        if stage.wants(case := network(1, "", ranks)):
            task = Task("mcast", [0] * ranks, [256 * MIB])
            runners = FANWIRE | views | THROUGH_MPI | SHIPPED
            copy = single("host", f"{case}, 256 MiB", partial(memcpy, 256 * MIB))
            contenders = broadcasts(stage, task, case, runners, median="host")
            results.compare(contenders | {"Limit": copy}, rounds=3)


def in_trouble(stage: Stage, results: Results) -> None:
    size = 128 * MIB

    def run(kind: str, victim: int) -> Times:
        """Until the last healthy member holds each object."""
        command = stage.build / "contrib/bench/stamps", size, kind, victim
        output(CLUSTER, "rate", victim, "100mbit" if kind == "slow" else "500mbit")
        lines = stage.job(range(8), *command, check=False)
        output(CLUSTER, "rate", victim, "500mbit")
        stamps = [it for it in map(json.loads, lines.splitlines()) if it["rank"] != victim]
        times = {}
        for number, remark in enumerate(["", ", next object"][: 1 + (kind == "slow")]):
            moments = [it["time"] for it in stamps if it["object"] == number]
            assert len(moments) == 7, "a healthy member has not finished"
            times["trouble", f"member {victim} is {kind}{remark}"] = max(moments) - min(moments)
        return times

    stage.make_hosts(8, "500mbit")
    for kind, victim in product(["slow", "killed"], range(1, 8)):
        if stage.wants(f"member {victim} is {kind}"):
            times = run(kind, victim)
            limits = dict.fromkeys(times, size / stage.wire)
            results.compare({"Fanwire": times.copy, "Limit": limits.copy})


def in_pairs(stage: Stage, results: Results) -> None:
    def ours(transport: str, task: Task, *options: str) -> float:
        runner = perf(f"FANWIRE_TRANSPORTS={transport}", LOOPBACK, options=options)
        return runner(stage, task)[0]["median_seconds"]

    def ucx(current: bool, transport: str, task: Task) -> float:
        if current and not stage.options.openmpi:
            raise Absent
        program = stage.options.openmpi / "bin/ucx_perftest" if current else "ucx_perftest"
        kind, count = "lat" if task.test == "echo" else "bw", task.count * task.runs
        options = "-s", task.sizes[0], "-n", count, "-w", count // 10 + 1
        run = partial(ucx_perftest, stage, program, transport.replace("shm", "sm"), kind == "lat")
        return min(run("-t", test, *options) for test in (f"tag_{kind}", f"ucp_am_{kind}"))

    stage.make_hosts()
    for transport, test, size, count, name in [
        ("shm", "send", 8, 50000, "a stream of messages"),
        ("shm", "echo", 8, 20000, "a message, one way"),
        ("tcp", "send", 8, 3000, "a stream of messages"),
        ("tcp", "echo", 8, 1000, "a message, one way"),
        ("shm", "put", 64 * MIB, 1, "put"),
        ("shm", "get", 64 * MIB, 1, "get"),
        ("tcp", "put", MIB, 64, "put"),
        ("shm", "regions", 4 * KIB, 10000, "10,000 regions, each made, read and freed"),
        ("tcp", "regions", 4 * KIB, 10000, "10,000 regions, each made, read and freed"),
    ]:
        if not stage.wants(row := f"{transport}, {name}, {in_units(size)}"):
            continue
        task = Task(test, [0, 0], [size], 25 if test == "echo" else 9, count)
        measures: Measures = {"Fanwire": partial(ours, transport, task)}
        if test != "regions":
            measures["UCX 1.13"] = partial(ucx, False, transport, task)
            measures["UCX 1.22"] = partial(ucx, True, transport, task)
        if test == "echo":
            waiting = replace(task, test="ping")
            measures["Fanwire, through a wait"] = partial(ours, transport, waiting)
            measures["libfabric 1.17"] = partial(fi_pingpong, stage, transport, size, count * 5)
        elif size == 64 * MIB:
            measures["Fanwire, its own memory"] = partial(ours, transport, task, "--allocate")
            measures["Limit"] = partial(memcpy, size)
        elif size == MIB:
            measures["Limit"] = lambda: MIB / stage.iperf(0, "127.0.0.1", "-n", "2G", "-l", MIB)
        contenders = {name: single("pair", row, it) for name, it in measures.items()}
        results.compare(contenders, rounds=3 if test in ("send", "regions") else 7)


def through_plugins(stage: Stage, results: Results) -> None:
    """direct_compare.c lets the contenders take turns itself."""
    stage.make_hosts()
    for library, device, provider, theirs in [
        ("libfabric", "lo:tcp", "tcp", "lo"),
        ("libfabric", "shm", "shm", "shm"),
        ("ucx", "lo", "tcp", "lo"),
        ("ucx", "memory:sysv", "sysv,cma", "lo"),
    ]:
        if not stage.wants(f"{library}/{device}"):
            continue
        settings = [f"FANWIRE_TRANSPORTS={library}", f"FANWIRE_DEVICES={device},lo", LOOPBACK]
        settings += [f"FI_PROVIDER={provider.replace('tcp', 'tcp,ofi_rxm')}"]
        program = stage.build / f"contrib/bench/direct_{library}"
        for line in stage.job([0, 0], "env", *settings, program, provider, theirs).splitlines():
            row, times = json.loads(line)
            results.compare({name: {("plugins", row): it}.copy for name, it in times.items()})


def make_files(directory: Path, count: int, most: int) -> None:
    chance = random.Random(1)
    for number in range(count):
        path = directory / f"{number // 1000}/{number}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.urandom(most if count == 1 else chance.randrange(most)))


def copying_files(stage: Stage, results: Results) -> None:
    source = stage.work / "copy0"

    def timed(copies: int, copy: Callable[[], object]) -> float:
        start = time.monotonic()
        copy()
        seconds = time.monotonic() - start
        for number in range(1, copies + 1):
            output("diff", "-r", source, target := stage.work / f"copy{number}")
            shutil.rmtree(target)
        return seconds

    tar = 'mkdir "$1" && tar -C "$0" -c . | tar -C "$1" -x'
    for hosts, rate, count, size, what in [
        (8, "500mbit", 1, 128 * MIB, "128 MiB"),
        (1, "none", 1, GIB, "1 GiB"),
        (1, "none", 100000, 8 * KIB, "100,000 files of up to 8 KiB"),
    ]:
        if not stage.wants(row := f"{network(hosts, rate, 2)}, {what}"):
            continue
        stage.make_hosts(hosts, rate)
        make_files(source, count, size)
        places = range(hosts) if hosts > 1 else [0, 0]
        cast = partial(stage.job, places, "fanwire", "cast", source, stage.work / "copy%r")
        measures: Measures = {"Fanwire": partial(timed, len(places) - 1, cast)}
        if hosts > 1:
            measures["Limit"] = partial(float, size / stage.wire)
        else:
            piped = partial(stage.on, 0, "sh", "-c", tar, source, stage.work / "copy1")
            measures["tar through a pipe"] = partial(timed, 1, piped)
        results.compare({name: single("cast", row, it) for name, it in measures.items()}, rounds=3)
        shutil.rmtree(source)


# Hosts, their rate, ranks, and the largest object.
NETWORKS = [
    (1, "none", 2, GIB + 1),
    (1, "none", 7, 100_000_007),
    (1, "none", 32, 1_000_003),
    (2, "none", 2, 100_000_007),
    (5, "none", 5, 100_000_007),
    (3, "100mbit", 3, 1_000_003),
    (6, "500mbit", 6, 10_000_019),
    (32, "100mbit", 32, 1_000_003),
]
ODD_SIZES = [1, 1009, 20_011, 150_001, 1_000_003, 10_000_019, 100_000_007, GIB + 1]


def over_networks(stage: Stage, measure: Callable[[str, Sequence[int], int], None]) -> None:
    for hosts, rate, ranks, most in NETWORKS:
        if stage.wants(case := network(hosts, rate, ranks)):
            stage.make_hosts(hosts, rate)
            measure(case, [rank % hosts for rank in range(ranks)], most)


def tasks_by_length(stage: Stage, places: Sequence[int], sizes: Sequence[int]) -> list[Task]:
    """What is short is run until the scheduler has spread the ranks and a link's burst is spent."""
    long_from = stage.wire / 250 if stage.wire else 4 * MIB / len(places)
    short = [it for it in sizes if it < long_from]
    parts = (short, 4000 // len(places) ** 2 + 50), (sizes[len(short):], 5)
    return [Task("mcast", places, part, min(runs, 1000)) for part, runs in parts if part]


def sweep(stage: Stage, results: Results) -> None:
    runners = FANWIRE | {"Fanwire, manual progress": perf("FANWIRE_PROGRESS=manual")} | SHIPPED
    runners["Open MPI 4, tuned"] = TUNED["Open MPI 4, tuned"]
    for_networks = WITH_UCC | {"MPICH 5, tuned": TUNED["MPICH 5, tuned"]}

    def measure(case: str, places: Sequence[int], most: int) -> None:
        chosen = runners | for_networks if stage.hosts > 1 else runners
        for task in tasks_by_length(stage, places, [size for size in ODD_SIZES if size <= most]):
            results.compare(broadcasts(stage, task, case, chosen, median="sweep"))

    over_networks(stage, measure)


def against_forced(stage: Stage, results: Results) -> None:
    runners = dict(FANWIRE)
    pipelines = product(["chain", "binomial"], ["8k", "64k", "512k"])
    for algorithm, block in [*pipelines, ("tree", "1g")]:
        settings = f"FANWIRE_ALGORITHM={algorithm}", f"FANWIRE_BLOCK_SIZE={block}"
        runners[f"{algorithm}, {block}"] = perf(*settings)

    def measure(case: str, places: Sequence[int], most: int) -> None:
        for task in tasks_by_length(stage, places, [it for it in ODD_SIZES[2:6] if it <= most]):
            contenders = broadcasts(stage, task, case, runners, median="auto")
            results.compare(contenders, rounds=1 if stage.wire else 3)

    over_networks(stage, measure)


def patterns(stage: Stage, results: Results) -> None:
    def start_and_end(places: Sequence[int], runner: Runner) -> float:
        start = time.monotonic()
        runner(stage, Task("mcast", places, [1], runs=1))
        return time.monotonic() - start

    runners = FANWIRE | SHIPPED
    for hosts, rate, ranks in (1, "none", 2), (1, "none", 8), (4, "1gbit", 4):
        if not stage.wants(case := network(hosts, rate, ranks)):
            continue
        stage.make_hosts(hosts, rate)
        places = [rank % hosts for rank in range(ranks)]
        for name, task in [
            ("a stream", Task("stream", places, [8, 1009, 20_011], runs=5, count=1000)),
            ("all send", Task("all", places, [4 * KIB, 16 * MIB], runs=5)),
        ]:
            contenders = broadcasts(stage, task, f"{case}, {name}", runners, median="patterns")
            results.compare({name: it for name, it in contenders.items() if name != "Limit"}, 3)
        row = f"{case}, start to exit"
        results.compare({name: single("patterns", row, partial(start_and_end, places, it))
                         for name, it in runners.items()})


def inside_mpi(stage: Stage, results: Results) -> None:
    """Launches differ by more than is to be shown, so each takes turns with and without Fanwire."""

    def compare(case: str, task: Task) -> None:
        for name, way in ("Open MPI 4", "pmpi_openmpi"), ("MPICH 4", "pmpi_mpich"):
            for result in Mpi(way, settings=["BESIDE=1"])(stage, task):
                place = "mpi", f"{case}, {in_units(result['bytes'])}"
                results.compare({
                    name: {place: result["beside_seconds"]}.copy,
                    f"{name} with Fanwire": {place: result["median_seconds"]}.copy,
                })

    for hosts, rate, ranks, scale in (1, "none", 2, 100), (4, "1gbit", 4, 1):
        if not stage.wants(case := network(hosts, rate, ranks)):
            continue
        stage.make_hosts(hosts, rate)
        places = [rank % hosts for rank in range(ranks)]
        compare(case, Task("stream", places, [1, 1009], 301, 20 * scale))
        compare(case, Task("stream", places, [20_011, 150_001], 301, scale + 3))
        compare(case, Task("stream", places, [1_000_003, 10_000_019], 101, scale // 20 + 1))
        if hosts == 1:
            compare(f"{case}, 1,000 communicators", Task("comms", places, [1, MIB], 31, 1000))


def from_python(stage: Stage, results: Results) -> None:
    """python_member.py lets the contenders take turns itself."""
    # NumPy would otherwise get huge pages, which malloc does not give to `fanwire perf`.
    settings = "NUMPY_MADVISE_HUGEPAGE=0", "OMP_NUM_THREADS=1", "GLOO_SOCKET_IFNAME=eth0"
    for hosts, rate, ranks, rounds, most in [
        (1, "none", 2, 9, 64 * MIB),
        (4, "1gbit", 4, 3, 8 * MIB),
    ]:
        if not stage.wants(case := network(hosts, rate, ranks)):
            continue
        if not stage.options.python:
            results.tables.setdefault("python", {})[case] = {"Fanwire from C": "absent"}
            continue
        stage.make_hosts(hosts, rate)
        cases = [f"{size}:1" for size in (8, 64 * KIB, MIB, most)] + [f"{most}:300"]
        command = stage.options.python, TOP / "contrib/bench/python_member.py", rounds, *cases
        lines = stage.job([rank % hosts for rank in range(ranks)], "env", *settings, *command)
        for line in lines.splitlines():
            if line.startswith("[["):
                (size, arrays), times = json.loads(line)
                row = f"{case}, {in_units(size)}" + f" in {arrays} arrays" * (arrays > 1)
                results.compare({name: {("python", row): it}.copy for name, it in times.items()})


TOPICS: dict[str, Callable[[Stage, Results], None]] = {
    "hosts": between_hosts,
    "trouble": in_trouble,
    "host": on_one_host,
    "pair": in_pairs,
    "plugins": through_plugins,
    "cast": copying_files,
    "sweep": sweep,
    "auto": against_forced,
    "patterns": patterns,
    "mpi": inside_mpi,
    "python": from_python,
}
