"""Jobs for the tests: contexts in this process, and members in processes of their own."""

import inspect
import os
import re
import secrets
import signal
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import Future
from pathlib import Path

import pytest

import fanwire

TOP = Path(__file__).resolve().parents[2]
PATIENCE = 60  # seconds after which a test gives up; also the time until a frozen peer is dead
PROMPT = 10  # far below that, and yet enough on a loaded machine


def background(function, *args, **keywords):
    """Call a function on a thread of its own, and return a future."""
    future = Future()

    def run():
        try:
            future.set_result(function(*args, **keywords))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def blocked(function, *args, **keywords):
    """The same for a call that must still be waiting a moment later."""
    future = background(function, *args, **keywords)
    time.sleep(0.06)
    assert not future.done(), future.result()
    return future


def together(function, items):
    futures = [background(function, item) for item in items]
    return [future.result(PATIENCE) for future in futures]


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def is_pinned(buffer):
    try:
        buffer.append(0)
    except BufferError:
        return True
    buffer.pop()
    return False


def snippets(with_torch):
    """Return the manual's programs, as parameters."""
    manual = (TOP / "docs/python.md").read_text()
    programs = re.findall(r"^```python\n(.*?)^```", manual, re.MULTILINE | re.DOTALL)
    chosen = [program for program in programs if ("import torch" in program) == with_torch]
    assert chosen
    return [pytest.param(program, id=str(programs.index(program))) for program in chosen]


def run_snippet(program):
    """Run it on three members. Lines that end in a comment `# prints: TEXT` must do so."""
    command = [sys.executable, "-m", "fanwire", "run", "-n", "3", sys.executable, "-c", program]
    whole_lines = {**os.environ, "PYTHONUNBUFFERED": ""}
    done = subprocess.run(
        command, env=whole_lines, capture_output=True, text=True, timeout=PATIENCE
    )
    assert (done.returncode, done.stderr) == (0, ""), done
    assert set(done.stdout.splitlines()) == set(re.findall("# prints: (.*)", program)), done


class Process(subprocess.Popen):
    def line(self):
        return background(self.stdout.readline).result(PATIENCE).strip()

    def freeze(self):
        self.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED)

    def thaw(self):
        self.send_signal(signal.SIGCONT)

    def finish(self):
        """Return the rest of its output, and its status."""
        return self.communicate(timeout=PATIENCE)[0], self.returncode


class Job:
    """Its rank 0 is in this process."""

    def __init__(self, size, **options):
        self.options = dict(size=size, key=secrets.token_hex(16), devices="lo", timeout=PATIENCE)
        self.options.update(options)
        self.contexts, self.processes = [], []
        self.root = self.open(0, root="127.0.0.1:0")
        self.options["root"] = self.root.address

    def open(self, rank, **options):
        self.contexts.append(fanwire.Context(**{**self.options, "rank": rank, **options}))
        return self.contexts[-1]

    def fill(self):
        """Open the other ranks here too, and return all."""
        return [self.root] + [self.open(rank) for rank in range(1, self.options["size"])]

    def spawn(self, rank, function):
        """Run the source of a function, which takes the context, in a new interpreter."""
        program = "import os, signal, sys, threading, time\nimport fanwire\n"
        program += "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        program += textwrap.dedent(inspect.getsource(function))
        program += f"{function.__name__}(fanwire.Context(rank={rank}, **{self.options!r}))\n"
        pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        self.processes.append(Process([sys.executable, "-uc", program], text=True, **pipes))
        return self.processes[-1]

    def end(self):
        for process in self.processes:
            with process:
                process.kill()
        together(lambda context: context.__exit__(KeyboardInterrupt, None, None), self.contexts)
