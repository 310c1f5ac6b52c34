"""Closing: before use, from another thread, from a signal handler, by a fork and by exit."""

import contextlib
import gc
import os
import random
import signal
import sys
import threading
import time
import tracemalloc

import pytest
from support import PATIENCE, PROMPT, background, blocked, is_pinned, together

import fanwire


def test_use_after_close(job):
    with job(1).root as context:
        group, region = context.group(), context.allocate(8)
        handle, send = region.handle, group.start_send(b"")
    assert context.closed and group.closed and region.closed and send.wait() == ()
    for call in [
        context.group,
        context.barrier,
        context.__enter__,
        lambda: context.exchange(None),
        lambda: context.allocate(1),
        lambda: context.register(bytearray(1)),
        lambda: context.add_member(1),
        lambda: context.remove_member(1),
        group.members,
        lambda: group.broadcast(b""),
        lambda: group.start_send(b""),
        region.flush,
        lambda: region.handle,
        lambda: region.put(handle),
        lambda: region.get_list([]),
        lambda: memoryview(region),
    ]:
        with pytest.raises(fanwire.ClosedError, match="is closed"):
            call()
    for closed in region, group, context:
        closed.close()


WAITS = {
    "receive": lambda context, group, buffer: group.receive(buffer),
    "send": lambda context, group, buffer: group.send(buffer),
    "members": lambda context, group, buffer: group.members(),
    "barrier": lambda context, group, buffer: context.barrier(),
    "exchange": lambda context, group, buffer: context.exchange(context.register(buffer)),
}


@pytest.mark.parametrize("wait", WAITS)
def test_another_thread_closes_the_context(job, wait):
    context, buffer = job(2, start_timeout=2 * PATIENCE).root, bytearray(8)
    waiting = blocked(WAITS[wait], context, context.group(any_sender=True), buffer)
    background(context.close).result(PROMPT)
    assert not is_pinned(buffer)
    with pytest.raises(fanwire.ClosedError):
        waiting.result(PROMPT)


@pytest.mark.parametrize("wait", WAITS)
def test_a_signal_handler_closes_the_context(job, wait):
    context = job(2).root
    group = context.group(any_sender=True)
    before = signal.signal(signal.SIGALRM, lambda *_: context.close())
    with pytest.raises(fanwire.ClosedError):
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        WAITS[wait](context, group, bytearray(8))
    signal.signal(signal.SIGALRM, before)


def test_a_region_closes_under_a_call_that_waits_with_it(job):
    a, b = job(2).fill()
    sender, receiver, region = a.group(), b.group(), b.allocate(4)
    waiting = blocked(receiver.receive, region)
    region.close()
    with pytest.raises(fanwire.ClosedError, match="region"):
        waiting.result(PROMPT)
    sender.start_send(b"next")
    assert receiver.receive().data == b"next"


@pytest.mark.parametrize("seed", range(8))
def test_everything_closes_at_once_in_full_flow(job, seed):
    def repeat(function, *args):
        with pytest.raises(fanwire.Error):
            while True:
                function(*args)

    def close(closed):
        with contextlib.suppress(fanwire.PeerError):  # of a send in the background
            closed.close()

    chance = random.Random(seed)
    a, b = job(2, transports=chance.choice(["shm", "tcp"])).fill()
    sender, receiver = a.group(strict=True), b.group(strict=True)
    buffers = [bytearray(chance.choice([100, 1 << 20]))]
    buffers += [bytearray(buffers[0]) for _ in range(3)]
    local, remote = a.register(buffers[0]), b.register(buffers[1])
    together(fanwire.Group.members, [sender, receiver])
    running = [
        background(repeat, sender.send, buffers[2]),
        background(repeat, sender.start_send, local),
        background(repeat, receiver.receive, buffers[3]),
        background(repeat, receiver.receive, remote),
        background(repeat, local.get, remote.handle),
        background(repeat, lambda: a.allocate(1).close()),
    ]
    time.sleep(chance.random() / 30)
    everything = [a, b, a, sender, receiver, local, remote]
    chance.shuffle(everything)
    together(close, everything)
    for future in running:
        future.result(PATIENCE)
    assert not any(map(is_pinned, buffers))


def test_leaving_a_block_waits_for_sends_unless_by_an_exception(job):
    a, b = job(2).fill()
    receiver, sender = b.group(), a.group()
    sender.start_send(bytes(1 << 20))
    closing = blocked(sender.close)
    assert receiver.receive().length == 1 << 20
    closing.result(PATIENCE)
    with pytest.raises(KeyError), a.group(number=1) as sender:
        send = sender.start_send(bytes(1 << 20))
        raise KeyError
    with pytest.raises(fanwire.CancelledError):
        send.wait()


def test_nothing_leaks(job):
    def use():
        made = job(2)
        a, b = made.fill()
        made.contexts.clear()
        del made.root
        sender, receiver, region = a.group(), b.group(), b.allocate(100)
        for _ in range(100):
            sender.start_send([bytes(50), bytearray(50)])
            receiver.receive(lambda announced: {"all": region})
            a.allocate(100).get_list([(region.handle, 0, 0, 100)])
            with pytest.raises(BufferError):
                receiver.receive([bytearray(1), b""])

    def census():
        gc.collect()
        getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()
        counts = [len(os.listdir(f"/proc/self/{what}")) for what in ("fd", "task")]
        with open("/proc/self/maps") as maps:
            return counts + [maps.read().count("memfd:fanwire")]

    use()
    before = census()
    tracemalloc.start()
    use()
    after = census()
    grown = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert all(now <= then for now, then in zip(after, before)) and grown < 3000


def test_a_child_can_neither_use_nor_disturb_what_it_inherits(job):
    def parent(context):
        import warnings

        warnings.simplefilter("ignore", DeprecationWarning)
        group, region = context.group(), context.allocate(8)
        group.members()
        thread = threading.Thread(target=lambda: print(group.receive().data.decode()))
        thread.start()
        if not (child := os.fork()):
            for call in group.receive, context.barrier, region.flush:
                try:
                    call()
                except fanwire.ClosedError as error:
                    print(error)
            group.close()
            with fanwire.Context(key="k" * 16, devices="lo") as own:
                print(own.group().send(b"alone"))
            sys.exit(7)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        thread.join()

    made = job(2)
    group, process = made.root.group(), made.spawn(1, parent)
    for name in "group", "context", "region":
        assert process.line().startswith(f"the {name} belongs to the parent process")
    assert [process.line(), process.line()] == ["()", "7"]
    assert group.send(b"still there") == ()
    assert process.finish() == ("still there\n", 0)


def test_exit_with_everything_open_is_a_clean_departure(job):
    def forgetful(context):
        def listen():
            try:
                idle.receive(bytearray(8))
            except fanwire.ClosedError:
                pass

        global kept
        idle, group = context.group(number=1), context.group([1, 0])
        kept = context, group, context.register(bytearray(8))
        threading.Thread(target=listen, daemon=True).start()
        group.start_send(b"last words" * 100_000)

    made = job(2)
    group, process = made.root.group([1, 0]), made.spawn(1, forgetful)
    assert group.receive().data == b"last words" * 100_000
    with pytest.raises(fanwire.PeerLeftError):
        group.receive()
    assert process.finish() == ("", 0)
