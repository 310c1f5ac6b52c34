"""Ctrl-C, in each kind of wait. A frozen peer would hold any of them for far longer than PROMPT."""

import contextlib
import os
import signal
import socket
import sys
import threading
import time

import pytest
from support import PROMPT, background, is_pinned, until

import fanwire

LARGE = 48 << 20  # more than any ring or socket holds


@contextlib.contextmanager
def ctrl_c(when=lambda: time.sleep(0.06)):
    def press():
        when()
        os.kill(os.getpid(), signal.SIGINT)
        return time.monotonic()

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        pressed = background(press)
        yield
    signal.signal(signal.SIGINT, before)
    assert time.monotonic() - pressed.result() < PROMPT


@pytest.mark.parametrize("call", ["broadcast", "receive"])
def test_waiting_for_an_object_leaves_the_group_usable(pair, call):
    abandoned = bytearray(4)
    with ctrl_c():
        getattr(pair[1], call)(abandoned)
    pair[0].start_send(b"next")
    assert pair[1].receive().data == b"next"
    assert abandoned == bytes(4) and not is_pinned(abandoned)


def test_waiting_for_a_group_or_a_send(job):
    group = job(2).root.group(depth=1)
    send = group.start_send(b"first")
    for wait in group.members, send.wait, send.wait_delivered, lambda: group.start_send(b"second"):
        with ctrl_c():
            wait()
    assert not send.done
    with ctrl_c():
        group.close()
    assert group.closed and send.done


def test_sending_to_a_frozen_member(job, transport):
    def receiver(context):
        def freeze_when_begun():
            while not buffer[0]:
                time.sleep(0)
            os.kill(os.getpid(), signal.SIGSTOP)

        buffer = bytearray(48 << 20)
        threading.Thread(target=freeze_when_begun, daemon=True).start()
        group = context.group()
        while group.receive(buffer).tag != 1:
            pass
        print(buffer[:4].decode())

    made = job(2, transports=transport)
    group, process = made.root.group(), made.spawn(1, receiver)
    source = bytearray(b"\1") * LARGE
    with ctrl_c(lambda: os.waitid(os.P_PID, process.pid, os.WSTOPPED)):
        while True:
            group.send(source)
    assert not is_pinned(source)
    process.thaw()
    assert group.send(b"next", tag=1) == ()
    assert process.finish() == ("next\n", 0)


def test_receiving_from_a_sender_that_freezes_in_mid_object(job, transport):
    def sender(context):
        group = context.group([1, 0])
        group.members()
        send = group.start_send(b"\1" * (48 << 20))
        os.kill(os.getpid(), signal.SIGSTOP)
        print(send.wait())
        while group.members()[0] == "left":
            time.sleep(0.01)
        group.send(b"again")

    made = job(2, transports=transport)
    group, process = made.root.group([1, 0]), made.spawn(1, sender)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED)
    buffer = bytearray(LARGE)
    with ctrl_c():
        group.broadcast(buffer)
    assert group.closed and not is_pinned(buffer)
    buffer[:] = bytes(LARGE)
    process.thaw()
    assert process.line() == "(0,)"
    assert made.root.group([1], join=True).receive().data == b"again"
    assert process.finish() == ("", 0)
    assert 1 not in buffer


@pytest.mark.parametrize("how", ["get", "put", "flush", "close", "with"])
def test_an_access_to_a_frozen_owner(job, transport, how):
    def owner(context):
        region = context.register(bytearray(b"\1") * (48 << 20))
        context.exchange(region)
        sys.stdin.readline()

    made = job(2, transports=transport)
    process, handle = made.spawn(1, owner), made.root.exchange(None)[1]
    buffer = bytearray(LARGE)
    region = made.root.register(buffer)
    region.get(handle, length=0)
    process.freeze()
    with ctrl_c():
        if how in ("get", "put"):
            getattr(region, how)(handle)
        region.get(handle, wait=False)
        if how == "with":
            with region:
                time.sleep(2 * PROMPT)
        getattr(region, how)()
    process.thaw()
    assert process.finish() == ("", 0)
    assert 1 not in buffer


@pytest.mark.parametrize("other", ["absent", "elsewhere"])
@pytest.mark.parametrize("call", ["barrier", "exchange"])
def test_meeting(job, call, other):
    made = job(2)
    if other == "elsewhere":
        made.open(1)
    with ctrl_c(), made.root as context:
        context.barrier() if call == "barrier" else context.exchange(context.allocate(1))


def test_closing_a_region_that_is_being_sent(job):
    a, b = job(2).fill()
    sender, receiver, buffer = a.group(), b.group(), bytearray(1 << 20)
    region = a.register(buffer)
    sender.start_send(region)
    with ctrl_c():
        region.close()
    assert sender.closed and not receiver.closed and not is_pinned(buffer)


def test_opening_while_nobody_gives_out_ids():
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        root = "127.0.0.1:%d" % unanswered.getsockname()[1]
        threads = len(os.listdir("/proc/self/task"))
        with ctrl_c():
            fanwire.Context(root=root, key="k" * 16, devices="lo", start_timeout="500ms")
        until(lambda: len(os.listdir("/proc/self/task")) <= threads)


def test_a_program_ends_at_once_though_its_peers_are_absent(job):
    def member(context):
        group = context.group([1, 0, 2])
        group.start_send(bytes(1 << 20))
        print("waiting")
        context.barrier()

    process = job(3).spawn(1, member)
    assert process.line() == "waiting"
    process.send_signal(signal.SIGINT)
    assert process.wait(PROMPT) == -signal.SIGINT
    assert process.finish()[0].endswith("KeyboardInterrupt\n")


def test_a_handler_that_raises_nothing_does_not_end_a_wait(pair):
    before = signal.signal(signal.SIGALRM, lambda *_: pair[0].start_send(b"from the handler"))
    signal.setitimer(signal.ITIMER_REAL, 0.02)
    assert pair[1].receive().data == b"from the handler"
    signal.signal(signal.SIGALRM, before)
