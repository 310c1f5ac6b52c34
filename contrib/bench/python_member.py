"""One member of a benchmark:  python_member.py ROUNDS BYTES:ARRAYS...

Each round of a case runs `fanwire perf` as a job of its own, and at once the same in Python, so
that a change in the machine's speed hits both. Ratios are taken within a round.
"""

import json
import os
import socket
import subprocess
import sys
import time
from statistics import median

import numpy
import torch
import torch.distributed

import fanwire

COMMAND = os.path.join(os.path.dirname(fanwire.__file__), "bin", "fanwire")
HOST = os.environ["FANWIRE_ROOT"].rpartition(":")[0]


def free_address(group, rank):
    """Return one of rank 0's, on every rank."""
    with socket.create_server((HOST if rank == 0 else "127.0.0.1", 0)) as probe:
        port = numpy.array(probe.getsockname()[1])
    group.broadcast(port)
    return f"{HOST}:{port}"


def make_arrays(length, count):
    """Their sizes vary by a factor of 1,000, as in a model."""
    shares = numpy.resize([1, 1000, 4, 250, 30], count).cumsum()
    return [numpy.full(n, 255, "u1") for n in numpy.diff(shares * length // shares[-1], prepend=0)]


class Case:
    def __init__(self, context, group, text):
        self.context, self.group = context, group
        self.length, count = map(int, text.split(":"))
        self.arrays = make_arrays(self.length, count)
        self.tensors = [torch.from_numpy(array) for array in self.arrays]
        self.runs = 301 if self.length <= 65536 else 21 if self.length <= 1 << 20 else 3
        self.serial = 0

    def in_c(self):
        command = [COMMAND, "perf", "mcast", f"-s{self.length}", f"-n{self.runs}", "--json"]
        environment = {**os.environ, "FANWIRE_ROOT": free_address(self.group, self.context.rank)}
        report = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
        return json.loads(report)["results"][0]["median_seconds"] if report else 1

    def time(self, run):
        """As `fanwire perf` does: a warm-up, and then runs with fresh data that all check."""
        times = []
        for _ in range(1 + self.runs):
            self.serial += 1
            values = [(self.serial + i) % 255 for i in range(len(self.arrays))]
            if self.context.rank == 0:
                for array, value in zip(self.arrays, values):
                    array.fill(value)
            self.group.broadcast(b"" if self.context.rank == 0 else bytearray())
            times.append(run())
            self.group.broadcast(b"" if self.context.rank == 0 else bytearray())
            for array, value in zip(self.arrays, values):
                assert array.min() == array.max() == value, "wrong data"
        return median(times[1:])

    def broadcast(self, buffers):
        def run(broadcast=self.group.broadcast, clock=time.perf_counter):
            start = clock()
            broadcast(buffers)
            return clock() - start

        return self.time(run)

    def gloo(self):
        """Its sender does not learn when the others finish; but all hosts here have one clock."""

        def run():
            torch.distributed.barrier()
            start = time.perf_counter()
            for work in [torch.distributed.broadcast(t, 0, async_op=True) for t in self.tensors]:
                work.wait()
            end = time.perf_counter()
            span = torch.tensor([0 if self.context.rank else start, end], dtype=torch.float64)
            torch.distributed.all_reduce(span, torch.distributed.ReduceOp.MAX)
            return float(span[1] - span[0])

        runs, self.runs = self.runs, min(self.runs, 21 if self.length < 1 << 20 else 3)
        seconds, self.runs = self.time(run), runs
        return seconds

    def measure(self, rounds):
        one = len(self.arrays) == 1
        ways = {
            "Fanwire from C": self.in_c,
            "Fanwire, NumPy": lambda: self.broadcast(self.arrays[0] if one else self.arrays),
            "Fanwire, tensors": lambda: self.broadcast(self.tensors[0] if one else self.tensors),
            "gloo": self.gloo,
        }
        times = [[way() for way in ways.values()] for _ in range(rounds)]
        base = median(it[0] for it in times)
        return {name: base * median(it[i] / it[0] for it in times) for i, name in enumerate(ways)}


def main(rounds, *cases):
    with fanwire.Context() as context, context.group(strict=True) as group:
        meeting = f"tcp://{free_address(group, context.rank)}"
        torch.distributed.init_process_group(
            "gloo", meeting, rank=context.rank, world_size=context.size
        )
        for text in cases:
            case = Case(context, group, text)
            times = case.measure(int(rounds))
            if context.rank == 0:
                print("\n" + json.dumps([[case.length, len(case.arrays)], times]), flush=True)
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
