"""Regions, put and get."""

import pickle
import sys

import numpy
import pytest
from support import PATIENCE, blocked, together

import fanwire


@pytest.mark.parametrize("allocated", [False, True])
def test_put_and_get(job, transport, allocated):
    a, b = job(2, transports=transport).fill()
    data = numpy.random.bytes(3_000_000)
    memory = b.allocate(len(data)) if allocated else bytearray(len(data))
    remote = memory if allocated else b.register(memory)
    a.register(data, "").put(remote.handle)
    assert bytes(memory) == data

    parts = [bytearray(2), bytearray(4)]
    local = a.register(parts)
    local.get(remote.handle, offset=1, remote_offset=1000, length=3)
    assert b"".join(parts) == b"\0" + data[1000:1003] + b"\0\0"
    local.get(remote.handle, numpy.int64(4))
    assert parts[1][2:] == data[:2]


def test_lists_reach_several_owners(job):
    a, b, c = job(3).fill()
    buffers = [bytearray(b"abcdef"), bytearray(b"...."), bytearray(b"....")]
    local, *remote = [context.register(buffer) for context, buffer in zip((a, b, c), buffers)]
    one, two = [region.handle for region in remote]
    local.put_list([(one, 0, 2, 2), (one, 2, 0, 1), (two, 3, 1, 3)])
    assert buffers[1:] == [b"c.ab", b".def"]
    local.get_list(((handle, 3 * i, 1, 3) for i, handle in enumerate([two, one])), wait=False)
    local.flush()
    assert buffers[0] == b"def.ab"
    local.put_list([])
    with pytest.raises(TypeError, match="part 1 is not a tuple"):
        local.put_list([(one, 0, 0, 1), (one, 0, 0)])


def test_flush_waits_and_reports_the_first_error_once(job):
    a, b = job(2).fill()
    source, destination = bytearray(numpy.random.bytes(1000)), bytearray(1000)
    local, remote = a.register(source), b.register(destination)
    handle = remote.handle
    for at in range(1000):
        local.put(handle, at, at, 1, wait=False)
    local.flush()
    assert destination == source
    remote.close()
    for report in local.flush, local.close:
        local.put(handle, wait=False)
        with pytest.raises(fanwire.AccessError, match="member 1 has freed the region") as raised:
            report()
        assert raised.value.member == 1
        report()


def test_bounds_rights_and_handles_are_checked(job):
    a, b = job(2).fill()
    local, readable = a.register(bytearray(8)), b.register(bytes(4), "r")
    handle = readable.handle
    for call, error, words in [
        (lambda: local.put(handle, length=4), fanwire.AccessError, "WRITE"),
        (lambda: local.get(handle), fanwire.RangeError, "8 bytes do not fit"),
        (lambda: local.get(handle, 9), ValueError, "offset must be from 0 to 8"),
        (lambda: local.get(handle, length=-1), ValueError, "length must be from 0"),
        (lambda: local.get(bytes(40)), fanwire.InvalidError, "not the handle"),
        (lambda: local.get(handle[1:]), ValueError, "40 bytes"),
        (lambda: local.get(readable), TypeError, "expected the handle"),
        (lambda: readable.get(local.handle), BufferError, "read-only"),
        (lambda: a.register(bytes(4)), BufferError, "read-only"),
        (lambda: a.register(bytearray(4), "x"), ValueError, "expected 'rw'"),
        (lambda: a.allocate(0), fanwire.InvalidError, "needs a length"),
        (lambda: a.exchange(readable, [0]), fanwire.InvalidError, "region of its context"),
        (lambda: a.exchange(bytearray(4)), TypeError, "expected a Region"),
        (lambda: memoryview(local), BufferError, "no buffer itself"),
    ]:
        with pytest.raises(error, match=words):
            call()


def test_exchange_gives_handles_that_can_be_carried(job):
    contexts = job(3).fill()
    regions = [contexts[0].allocate(10), None, contexts[2].allocate(30)]
    for handles in together(lambda rank: contexts[rank].exchange(regions[rank]), range(3)):
        assert handles == {0: regions[0].handle, 2: regions[2].handle}
    for carried in pickle.loads(pickle.dumps(handles[2])), fanwire.Handle(bytes(handles[2])):
        assert (carried.owner, carried.length) == (2, 30)


def test_an_array_in_allocated_memory_outlives_the_region_and_the_context(job):
    context = job(1).root
    region = context.allocate(1 << 20)
    array = numpy.frombuffer(region, "u1")
    array[:] = 1
    context.close()
    assert region.closed
    del region
    array += 1
    assert array.sum() == 2 << 20


def test_an_access_fails_when_the_owner_dies(job):
    def owner(context):
        region = context.register(bytearray(8))
        context.exchange(region)
        sys.stdin.readline()

    made = job(2)
    process, handle = made.spawn(1, owner), made.root.exchange(None)[1]
    process.freeze()
    got = blocked(made.root.allocate(8).get, handle)
    process.kill()
    with pytest.raises(fanwire.PeerFailedError, match="member 1"):
        got.result(PATIENCE)
