"""Multicast, also with members that lag, die and join."""

import os
import signal
import sys

import numpy
import pytest
from support import PATIENCE, PROMPT, background, blocked, is_pinned, together, until

import fanwire


@pytest.mark.parametrize("length", [1, 100_000, 5_000_001])
def test_broadcast_reaches_all(job, transport, length):
    groups = [context.group() for context in job(4, transports=transport).fill()]
    data = numpy.random.bytes(length)
    buffers = [data] + [bytearray(length) for _ in range(3)]
    assert together(lambda rank: groups[rank].broadcast(buffers[rank]), range(4)) == [()] * 4
    assert buffers == [data] * 4


def test_groups_overlap_and_have_their_own_roots(job):
    a, b, c = job(3).fill()
    options = dict(number=7, algorithm="chain", block_size=4096, depth=2)
    first = [context.group([2, 0], **options) for context in (c, a)]
    second = [context.group([1, 2]) for context in (b, c)]
    sends = [first[0].start_send(b"first" * 9999), second[0].start_send(b"second")]
    assert second[1].receive() == (1, 0, 0, 6, b"second")
    assert first[1].receive().data == b"first" * 9999
    assert [send.wait() for send in sends] == [(), ()] and first[1].root == 2


def test_length_and_tag_need_not_be_known(pair):
    for number, length in enumerate([0, 5, 1 << 20]):
        data = numpy.random.bytes(length)
        pair[0].start_send(data, tag=2**64 - 1 - number)
        got = pair[1].receive()
        assert (got.sender, got.id, got.tag, got.length) == (0, number, 2**64 - 1 - number, length)
        assert got.data == data


def test_a_function_chooses_the_destination_or_declines(pair):
    sends = [pair[0].start_send(numpy.arange(10.0 * tag), tag) for tag in (1, 2)]
    with pytest.raises(ZeroDivisionError):
        pair[1].receive(lambda announced: 1 / 0)
    seen = []

    def choose(announced):
        seen.append((announced.tag, announced.data))
        return numpy.empty(announced.length // 8) if announced.tag == 2 else None

    assert list(pair[1].receive(choose).data) == list(range(20))
    assert seen == [(1, None), (2, None)] and [send.wait() for send in sends] == [(), ()]


def test_an_object_waits_for_a_destination_that_is_long_enough(pair):
    pair[0].start_send(b"abcd")
    with pytest.raises(fanwire.RangeError, match="4 bytes, but the destination only 3"):
        pair[1].receive(bytearray(3))
    buffer = bytearray(b"......")
    got = pair[1].receive(buffer)
    assert got.length == 4 and got.data is buffer and buffer == b"abcd.."


def test_a_broadcast_of_another_length_is_declined(pair):
    for data in b"abcd", b"ef":
        pair[0].start_send(data)
    buffer = bytearray(2)
    with pytest.raises(fanwire.MismatchError, match="sent 4 bytes, but this one expected 2"):
        pair[1].broadcast(buffer)
    pair[1].broadcast(buffer)
    assert buffer == b"ef"


def test_waits_time_out_and_can_be_repeated(job):
    made = job(2)
    sender = made.root.group()
    send = sender.start_send(b"late")
    for wait in sender.members, send.wait, send.wait_delivered:
        with pytest.raises(TimeoutError) as raised:
            wait(timeout=0.01)
        assert raised.value.status == fanwire.Status.TIMEOUT
    assert not send.done
    receiver = made.open(1).group()
    assert receiver.receive(timeout=PATIENCE).data == b"late"
    assert send.wait() == () and send.done
    for into in None, bytearray(1):
        with pytest.raises(fanwire.TimeoutError):
            receiver.receive(into, timeout=0)


def test_sends_wait_for_room_and_keep_their_order(job):
    sender, receiver = [context.group(depth=2) for context in job(2).fill()]
    sent = blocked(lambda: [sender.start_send(bytes([i]) * 50_000, i) for i in range(40)])
    assert [receiver.receive()[2:] for _ in range(40)] == [
        (i, 50_000, bytes([i]) * 50_000) for i in range(40)
    ]
    assert sent.result(PATIENCE)[-1].wait() == ()


def test_threads_share_a_group(pair):
    sent = background(together, lambda n: [pair[0].send(b"x", n + i) for i in range(50)], [0, 50])
    destinations = [None, bytearray(1)]
    got = together(lambda into: [pair[1].receive(into).tag for _ in range(50)], destinations)
    assert sorted(got[0] + got[1]) == list(range(100))
    sent.result(PATIENCE)


def test_a_cancelled_object_fails_its_broadcast_and_the_group_goes_on(pair):
    buffer = bytearray(1 << 20)
    send = pair[0].start_send(buffer)
    with pytest.raises(fanwire.RangeError):  # so it has been announced
        pair[1].receive(bytearray(1))
    send.cancel()
    assert send.done and not is_pinned(buffer)
    with pytest.raises(fanwire.CancelledError):
        send.wait()
    with pytest.raises(fanwire.CancelledError):
        pair[1].broadcast(buffer)
    pair[0].start_send(b"next")
    assert pair[1].receive().data == b"next"


def test_any_member_sends(job):
    groups = [context.group(any_sender=True) for context in job(3).fill()]

    def run(rank):
        buffers = [bytearray([rank]) for _ in range(3)]
        for sender in 2, 0, 1:
            groups[rank].broadcast(buffers[sender], sender=sender)
        return b"".join(buffers)

    assert together(run, range(3)) == [b"\0\1\2"] * 3
    with pytest.raises(fanwire.InvalidError, match="no member 9"):
        groups[0].broadcast(bytearray(1), sender=9)


@pytest.mark.parametrize("fate", ["killed", "leaves"])
def test_nobody_waits_for_one_of_many_senders_that_is_gone(job, fate):
    def member(context):
        with context.group(any_sender=True) as group:
            print(len(group.members()))
            sys.stdin.readline()
        sys.stdin.readline()

    made = job(6)
    sender = made.spawn(5, member)
    groups = [c.group(any_sender=True) for c in [made.root, *map(made.open, range(1, 5))]]
    assert sender.line() == "6"
    waiting = [background(group.broadcast, bytearray(1), sender=5) for group in groups]
    if fate == "killed":
        sender.kill()
    else:
        print(file=sender.stdin, flush=True)
    for future in waiting:
        with pytest.raises(fanwire.PeerError, match="member 5"):
            future.result(PROMPT)


def test_only_the_root_sends(pair):
    for call in lambda: pair[1].send(b""), lambda: pair[0].broadcast(bytearray(1), sender=1):
        with pytest.raises(fanwire.InvalidError, match="only member 0") as raised:
            call()
        assert raised.value.status == fanwire.Status.NOT_SENDER
    with pytest.raises(fanwire.InvalidError, match="nothing to receive"):
        pair[0].receive()


def idle(context):
    group = context.group()
    print(len(group.members()))
    sys.stdin.readline()


def test_the_sender_learns_who_lacks_an_object_and_the_member_can_come_back(job):
    def reborn(context):
        group = context.group()
        group.members()
        print(group.receive().data.decode())

    made = job(3)
    sender, survivor, victim = made.root.group(), made.open(1).group(), made.spawn(2, idle)
    assert victim.line() == "3"
    send = sender.start_send(bytes(1 << 20))
    received = background(survivor.receive)
    victim.kill()
    assert send.wait() == (2,) and received.result(PATIENCE).length == 1 << 20
    assert sender.members() == {0: "healthy", 1: "healthy", 2: "failed"}

    successor = made.spawn(2, reborn)
    until(lambda: sender.members()[2] != "failed")
    send = sender.start_send(b"again")
    assert survivor.receive().data == b"again" and send.wait() == ()
    assert successor.finish() == ("again\n", 0)


def test_a_strict_group_stops_and_names_the_member(job):
    made = job(2)
    sender, victim = made.root.group(strict=True), made.spawn(1, idle)
    assert victim.line() == "2"
    sent = blocked(sender.send, bytes(1 << 20))
    victim.kill()
    with pytest.raises(fanwire.PeerFailedError, match="member 1") as raised:
        sent.result(PATIENCE)
    assert raised.value.member == 1 and isinstance(raised.value, ConnectionError)


def test_closing_raises_the_error_of_a_send_that_nobody_waited_for(job):
    sender, receiver = [context.group(strict=True) for context in job(2).fill()]
    with pytest.raises(fanwire.PeerLeftError, match="member 1"), sender:
        sender.start_send(bytes(1 << 20))
        with pytest.raises(fanwire.RangeError), receiver:
            receiver.receive(bytearray(1))


def test_a_receiver_learns_that_the_sender_has_left(pair):
    pair[1].members()
    received = blocked(pair[1].receive)
    pair[0].close()
    with pytest.raises(fanwire.PeerLeftError, match="member 0"):
        received.result(PATIENCE)


def test_a_receiver_learns_that_the_sender_has_died(job):
    def sender(context):
        context.group([1, 0]).send(b"")
        os.kill(os.getpid(), signal.SIGKILL)

    made = job(2)
    group = made.root.group([1, 0])
    made.spawn(1, sender)
    with pytest.raises(fanwire.PeerError, match="member 1"):
        while True:
            group.receive()


def test_a_laggard_skips_to_the_latest(job, transport):
    contexts = job(3, patience="20ms", transports=transport).fill()
    sender, quick, slow = [context.group(latest_only=True) for context in contexts]
    for version in range(5):
        send = sender.start_send(bytes([version]) * 300_000, version)
        assert quick.receive().tag == version
        send.wait_delivered()
    assert sender.members()[2] == "lagging" and not send.done
    tags = [slow.receive().tag]
    while tags[-1] != 4:
        tags.append(slow.receive().tag)
    assert len(tags) < 5 and send.wait() == ()


def test_a_newcomer_gets_an_id_and_joins(job):
    made = job(1)
    sender = made.root.group()
    assert sender.send(b"before") == ()
    newcomer = made.open(None, size=None)
    group = newcomer.group(join=True)
    assert set(group.members()) == {0, newcomer.rank}
    send = sender.start_send(b"after")
    assert group.receive().data == b"after" and send.wait() == ()


def test_regions_are_sources_and_destinations(job):
    a, b = job(2).fill()
    sender, receiver = a.group(), b.group()
    parts = [bytearray(100_000), bytearray(3)]
    data = numpy.random.bytes(100_003)
    with a.register(data, "r") as source, b.register(parts) as destination:
        sender.start_send(source)
        receiver.broadcast(destination)
        assert b"".join(parts) == data
        with pytest.raises(ValueError, match="another context"):
            sender.send(destination)
    with pytest.raises(BufferError, match="read-only"):
        receiver.receive(b.register(data, "r"))


@pytest.mark.parametrize(
    "arguments, error, words",
    [
        (dict(members=[1]), fanwire.InvalidError, "no member 1"),
        (dict(members=[]), fanwire.InvalidError, "members"),
        (dict(members=[0, -1]), ValueError, "id must be from 0"),
        (dict(members=[0, None]), TypeError, "id must be an integer"),
        (dict(members="01"), TypeError, "id must be an integer"),
        (dict(number=2**32), ValueError, "number must be from 0 to 4294967295"),
        (dict(depth=2000), ValueError, "depth must be from 0 to 1024"),
        (dict(block_size=10), fanwire.InvalidError, "1KiB to 1GiB"),
        (dict(algorithm="ring"), ValueError, "expected auto, binomial"),
    ],
)
def test_bad_groups_are_refused(job, arguments, error, words):
    with pytest.raises(error, match=words):
        job(1).root.group(**arguments)


def test_bad_arguments_are_refused(pair):
    for call, error, words in [
        (lambda: pair[0].send(), TypeError, "'buffers' is missing"),
        (lambda: pair[0].send(b"", 1, 2), TypeError, "at most 2"),
        (lambda: pair[0].send(b"", 1, tag=2), TypeError, "'tag' is given twice"),
        (lambda: pair[0].send(b"", label=2), TypeError, "'label' is unknown"),
        (lambda: pair[0].send(b"", -1), ValueError, "tag must be from 0"),
        (lambda: pair[0].send(b"", 2**64), ValueError, "tag must be from 0"),
        (lambda: pair[0].send(b"", 1.5), TypeError, "tag must be an integer"),
        (lambda: pair[1].receive(timeout=float("nan")), ValueError, "timeout"),
        (fanwire.Group, TypeError, "cannot create"),
    ]:
        with pytest.raises(error, match=words):
            call()
