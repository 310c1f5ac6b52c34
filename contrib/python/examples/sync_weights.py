"""A trainer pushes its model's weights to workers, which go on serving while new ones arrive.

Run with no arguments, it is the trainer and starts three workers on this machine. On the way it
kills one and starts another. A worker anywhere else needs only FANWIRE_ROOT and FANWIRE_KEY.
"""

import os
import secrets
import subprocess
import sys
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy
from numpy.typing import NDArray

import fanwire

Weights = dict[str, NDArray[Any]]

WORKERS = 3
LAYERS = 60
WIDTH = 128
KILL_AT = 5
STEPS_AFTER_REPLACEMENT = 5


def make_weights() -> Weights:
    """Return 302 arrays, from 8 bytes to 4 MiB."""
    weights: Weights = {
        "step": numpy.zeros((), "int64"),
        "embedding": numpy.zeros((8192, WIDTH), "float32"),
    }
    for layer in range(LAYERS):
        weights[f"{layer}.norm"] = numpy.zeros(WIDTH, "float32")
        weights[f"{layer}.attention"] = numpy.zeros((3 * WIDTH, WIDTH), "float16")
        weights[f"{layer}.up"] = numpy.zeros((4 * WIDTH, WIDTH), "int8")
        weights[f"{layer}.bias"] = numpy.zeros(4 * WIDTH, "float32")
        weights[f"{layer}.down"] = numpy.zeros((WIDTH, 4 * WIDTH), "float32")
    return weights


def checksum(weights: Weights) -> int:
    value = 0
    for array in weights.values():
        value = zlib.crc32(array.data, value)
    return value


def say(line: str) -> None:
    os.write(sys.stdout.fileno(), f"{line}\n".encode())


class Worker:
    """Serves from the front set of weights, while a thread receives into the back one."""

    def __init__(self) -> None:
        self.front, self.back = make_weights(), make_weights()
        self.tag = checksum(self.front)
        self.lock = threading.Lock()

    def follow(self, group: fanwire.Group) -> None:
        try:
            while True:
                update = group.receive(self.back)
                with self.lock:
                    self.front, self.back, self.tag = self.back, self.front, update.tag
        except fanwire.PeerLeftError:
            pass  # the trainer has finished

    def serve(self) -> None:
        """Stands for inference, which must never see a mixture of two steps."""
        with self.lock:
            if checksum(self.front) != self.tag:
                raise RuntimeError("the weights are torn")
        time.sleep(0.05)


def work() -> None:
    worker = Worker()
    with ThreadPoolExecutor() as threads, fanwire.Context() as context:
        following = threads.submit(worker.follow, context.group(join=True, latest_only=True))
        while not following.done():
            worker.serve()
        following.result()
        worker.serve()
        say(f"worker {context.rank} ends at step {worker.front['step']}, checksum {worker.tag:08x}")


class Trainer:
    """Keeps two sets of weights too, so that it need not wait for a worker that lags."""

    def __init__(self, group: fanwire.Group) -> None:
        self.group = group
        self.sets = [make_weights(), make_weights()]
        self.sends: dict[int, fanwire.Send] = {}
        self.step = self.tag = 0

    def push(self) -> None:
        self.step += 1
        if earlier := self.sends.pop(self.step - 2, None):
            if lacking := earlier.wait():
                say(f"step {self.step - 2} has not reached {lacking}")
        weights = self.sets[self.step % 2]
        for index, array in enumerate(weights.values()):
            array.fill((self.step + index) % 100)  # stands for training
        weights["step"].fill(self.step)
        self.tag = checksum(weights)
        self.sends[self.step] = self.group.start_send(weights, tag=self.tag)

    def count(self, *states: str) -> int:
        return sum(state in states for member, state in self.group.members().items() if member)


def train() -> None:
    key = secrets.token_hex(16)
    with fanwire.Context(rank=0, size=1, root="127.0.0.1:0", key=key) as context:
        command = [sys.executable, __file__, "worker"]
        environment = {**os.environ, "FANWIRE_ROOT": context.address, "FANWIRE_KEY": key}
        workers = [subprocess.Popen(command, env=environment) for _ in range(WORKERS)]
        with context.group(latest_only=True) as group:
            trainer = Trainer(group)
            while trainer.count("healthy", "lagging") < WORKERS:
                time.sleep(0.01)
            for _ in range(KILL_AT):
                trainer.push()

            victim = workers.pop()
            victim.kill()
            victim.wait()
            say(f"a worker is killed during step {trainer.step}")
            workers.append(subprocess.Popen(command, env=environment))
            while not trainer.count("failed") or trainer.count("healthy", "lagging") < WORKERS:
                trainer.push()
            say(f"another has joined by step {trainer.step}")

            for _ in range(STEPS_AFTER_REPLACEMENT):
                trainer.push()
            say(f"trainer ends at step {trainer.step}, checksum {trainer.tag:08x}")
    if any([worker.wait() for worker in workers]):
        sys.exit("a worker has failed")


if __name__ == "__main__":
    if sys.argv[1:] == ["worker"]:
        work()
    else:
        train()
