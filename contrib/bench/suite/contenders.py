"""How each contender is started. Those that broadcast all print the JSON of `fanwire perf`."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT, CalledProcessError, Popen, TimeoutExpired

from .results import Absent
from .stage import CLUSTER, TOP, Stage, Word, need, output


@dataclass(frozen=True)
class Task:
    test: str
    places: Sequence[int]  # the host of each rank
    sizes: Sequence[int]
    runs: int = 3
    count: int = 1  # operations in a run


# Gives the figures for each size.
Runner = Callable[[Stage, Task], list[dict[str, float]]]


def parse(text: str) -> list[dict[str, float]]:
    return list(json.JSONDecoder().raw_decode(text, text.index("{"))[0]["results"])


def perf(*settings: str, test: str = "", options: Sequence[str] = ()) -> Runner:
    def run(stage: Stage, task: Task) -> list[dict[str, float]]:
        sizes = ",".join(map(str, task.sizes))
        command = ["fanwire", "perf", test or task.test, "--json", f"-s{sizes}", f"-n{task.runs}"]
        command += [f"--count={task.count}", *options]
        return parse(stage.job(task.places, "env", *settings, *command))

    return run


def last_words(*command: Word) -> str:
    """Ends the job if it lingers after its results: MPICH 4.0 may hang in MPI_Finalize."""
    words = ["timeout", "--kill-after=5", "100", *map(str, command)]
    with Popen(words, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT, text=True) as job:
        lines = []
        for line in job.stdout or ():
            lines.append(line)
            if line.endswith("]}\n"):
                break
        else:
            raise CalledProcessError(job.wait(), words, stderr="".join(lines))
        try:
            job.communicate(timeout=1)
        except TimeoutExpired:
            job.terminate()
    return line


@dataclass(frozen=True)
class Mpi:
    way: str  # as in tests/mpi/launch.bash
    current: bool = False  # the one that an option names, and not Debian's
    settings: Sequence[str] = ()

    def tuned(self, *settings: str) -> "Mpi":
        return replace(self, settings=settings)

    def program(self, stage: Stage, kind: str, prefix: Path | None) -> Path:
        program = stage.work / f"{kind}{'-current' * self.current}"
        arguments: list[Word] = ["-O2", "-o", program, TOP / "contrib/bench/mpi_bcast.c"]
        if program.exists():
            return program
        if prefix:
            library = prefix / "lib"
            output("cc", f"-I{prefix}/include", *arguments, f"-L{library}", "-lmpi",
                   f"-Wl,-rpath,{library}")
        else:
            output(need(f"mpicc.{kind}"), *arguments)
        output("cc", "-O2", "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", stage.work / "yield.so",
               TOP / "tests/mpi/yield.c")
        return program

    def __call__(self, stage: Stage, task: Task) -> list[dict[str, float]]:
        kind = "mpich" if self.way.endswith("mpich") else "openmpi"
        prefix = getattr(stage.options, kind) if self.current else None
        if self.current and not prefix:
            raise Absent
        by_host = list(task.places) == sorted(task.places)
        variables = [f"libdir={stage.libdir}", f"yield={stage.work}/yield.so", f"cluster={CLUSTER}"]
        variables += [f"hosts={stage.hosts}"] * (stage.hosts > 1)
        variables += [f"map_by={'slot' if by_host else 'node'}", f"prefix={prefix or ''}"]
        script = '. "$0"; mpi_command "$1" "$2"; exec "${mpirun[@]}" -n "$2" "${with[@]}" "${@:3}"'
        command: list[Word] = [CLUSTER, "exec", 0] * (stage.hosts == 1)
        command += ["env", "-C", stage.work, *variables, "bash", "-c", script]
        command += [TOP / "tests/mpi/launch.bash", self.way, len(task.places), *self.settings]
        command += [self.program(stage, kind, prefix), task.test, task.runs, task.count]
        return parse(last_words(*command, *task.sizes))


PIPELINE = [
    f"OMPI_MCA_coll_tuned_{setting}"
    for setting in ("use_dynamic_rules=1", "bcast_algorithm=3", "bcast_algorithm_segmentsize=32768")
]
UCC = ["OMPI_MCA_coll_ucc_enable=1", "OMPI_MCA_coll_ucc_priority=100", "UCX_TLS=tcp,self"]
MPICH_CHAIN = [
    f"MPIR_CVAR_BCAST_{setting}"
    for setting in (
        "INTRA_ALGORITHM=pipelined_tree",
        "TREE_KVAL=1",
        "TREE_PIPELINE_CHUNK_SIZE=32768",
    )
]
# Its pipelines are slower than what it does as shipped.
MPICH_4_BEST = "MPIR_CVAR_BCAST_INTRA_ALGORITHM=scatter_ring_allgather"
OWN_CHOICE = "MPIR_CVAR_DEVICE_COLLECTIVES=none"

SHIPPED: dict[str, Runner] = {
    "Open MPI 4": Mpi("openmpi"),
    "Open MPI 5": Mpi("openmpi", True),
    "MPICH 4": Mpi("mpich"),
    "MPICH 5": Mpi("mpich", True),
}
TUNED: dict[str, Runner] = {
    "Open MPI 4, tuned": Mpi("openmpi").tuned(*PIPELINE),
    "Open MPI 5, tuned": Mpi("openmpi", True).tuned(*PIPELINE),
    "MPICH 4, tuned": Mpi("mpich").tuned(OWN_CHOICE, MPICH_4_BEST),
    "MPICH 5, tuned": Mpi("mpich", True).tuned(OWN_CHOICE, *MPICH_CHAIN),
}
WITH_UCC: dict[str, Runner] = {"UCC": Mpi("openmpi", True).tuned(*UCC)}
THROUGH_MPI: dict[str, Runner] = {
    "Fanwire as Open MPI's component": Mpi("component"),
    "Fanwire preloaded into Open MPI": Mpi("pmpi_openmpi"),
    "Fanwire preloaded into MPICH": Mpi("pmpi_mpich"),
}


def ucx_perftest(stage: Stage, program: Word, transports: str, is_latency: bool,
                 *options: Word) -> float:
    """Seconds for one operation. A mean of latencies would count a slow start against it."""
    command = ["env", f"UCX_TLS={transports}", "UCX_NET_DEVICES=lo", need(program), "-p", "13337"]
    with stage.server(0, 13337, *command):
        lines = stage.on(0, *command, "127.0.0.1", "-f", *options)
    median, rate = re.findall(r"^\s*\d+\s+([\d.]+)\s.*\s([\d.]+)$", lines, re.M)[-1]
    return float(median) / 1e6 if is_latency else 1 / float(rate)


def fi_pingpong(stage: Stage, provider: str, size: int, count: int) -> float:
    """Seconds for one way."""
    command: list[Word] = [need("fi_pingpong"), "-p", provider, "-e", "rdm"]
    command += ["-S", size, "-I", count]
    with stage.server(0, 47592, *command):
        *_, microseconds, _ = stage.on(0, *command, "127.0.0.1").split()
    return float(microseconds) / 1e6


def memcpy(size: int) -> float:
    command = [need("perf"), "bench", "--format", "simple", "mem", "memcpy", "-f", "default"]
    return size / float(output(*command, "--size", size, "--nr_loops", 5).split()[-1])
