"""What counts as memory, and what is refused."""

import array
import ctypes
import mmap
import tracemalloc
import weakref

import numpy
import pytest
from support import PATIENCE, background, blocked, is_pinned

import fanwire


def transfer(pair, source, destination):
    sent = background(pair[0].broadcast, source)
    pair[1].broadcast(destination)
    assert sent.result(PATIENCE) == ()


KINDS = {
    "bytearray": lambda: bytearray(4096),
    "memoryview": lambda: memoryview(bytearray(5000))[3:4099],
    "mmap": lambda: mmap.mmap(-1, 4096),
    "array": lambda: array.array("d", bytes(4096)),
    "ctypes": lambda: (ctypes.c_int32 * 1024)(),
    "matrix": lambda: numpy.zeros((32, 32), "float32"),
    "dates": lambda: numpy.zeros(512, "datetime64[ns]"),
    "records": lambda: numpy.zeros(512, [("Offset", "i4"), ("Other", "f4")]),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_is_a_destination_and_a_source(pair, kind):
    data, buffer, back = numpy.random.bytes(4096), KINDS[kind](), bytearray(4096)
    transfer(pair, data, buffer)
    transfer(pair, buffer, back)
    assert back == data


@pytest.mark.parametrize("wrap", [list, tuple, iter, lambda parts: dict(enumerate(parts))])
def test_hundreds_of_buffers_are_cut_as_each_side_likes(pair, wrap):
    random = numpy.random.default_rng(1)
    data = random.integers(0, 256, 3_000_000, "u1")
    source = [part.copy() for part in numpy.split(data, sorted(random.integers(0, data.size, 700)))]
    destination = [numpy.zeros((), "i8"), bytearray(0), bytearray(992)]
    destination += [numpy.zeros(2999, "u1") for _ in range(1000)]
    transfer(pair, wrap(source), wrap(destination))
    assert b"".join(destination) == data.tobytes()


def test_nothing_is_an_object_too(pair):
    transfer(pair, [], bytearray())
    transfer(pair, b"", numpy.zeros((0, 3)))


def test_nothing_is_copied(pair):
    source, destination = numpy.ones(8 << 20, "u1"), numpy.zeros(8 << 20, "u1")
    tracemalloc.start()
    transfer(pair, [source], [destination])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert destination.all() and peak < 1 << 20


class CudaArray:
    shape = (4,)
    __cuda_array_interface__ = {"shape": shape, "typestr": "<f4", "data": (1, False), "version": 3}


class RocmArray:
    def __dlpack_device__(self):
        return 10, 0


def frozen_array():
    return numpy.frombuffer(bytes(8))


@pytest.mark.parametrize(
    "make, error, words",
    [
        (CudaArray, BufferError, "on a GPU"),
        (RocmArray, BufferError, "on a GPU"),
        (lambda: numpy.zeros(8)[::2], BufferError, "not contiguous"),
        (lambda: numpy.zeros((3, 4)).T, BufferError, "not contiguous"),
        (lambda: memoryview(bytearray(8))[::2], BufferError, "not contiguous"),
        (lambda: bytes(8), BufferError, "read-only"),
        (frozen_array, BufferError, "read-only"),
        (lambda: mmap.mmap(-1, 8, access=mmap.ACCESS_READ), BufferError, "read-only"),
        (lambda: numpy.array([None]), BufferError, "Python objects"),
        (lambda: numpy.zeros(1, [("a", "O")]), BufferError, "Python objects"),
        (lambda: (ctypes.py_object * 1)(), BufferError, "Python objects"),
        (lambda: "text", TypeError, "neither a buffer nor a tensor"),
        (lambda: 7, TypeError, "neither a buffer nor a tensor"),
    ],
)
def test_a_refusal_names_the_buffer_and_the_cause(job, make, error, words):
    group, good = job(2).open(1).group(), bytearray(1)
    with pytest.raises(error, match=f"^the .* {words}"):
        group.broadcast(make())
    with pytest.raises(error, match=f"^item 1 .* {words}"):
        group.broadcast([good, make()])
    with pytest.raises(error, match=f"^item 'bad' .* {words}"):
        group.receive({"good": good, "bad": make()})
    assert not is_pinned(good)


def test_a_waiting_call_pins_its_buffers_and_lets_other_threads_run(pair):
    buffer, mapped = bytearray(3), mmap.mmap(-1, 3)
    parts = [buffer, mapped]
    received = blocked(pair[1].broadcast, parts)
    parts.clear()
    assert is_pinned(buffer)
    with pytest.raises(BufferError):
        mapped.close()
    pair[0].broadcast(b"abcdef")
    received.result(PATIENCE)
    assert (buffer, mapped[:]) == (b"abc", b"def") and not is_pinned(buffer)
    mapped.close()


def test_a_send_in_the_background_keeps_its_buffers_alive(pair):
    source = numpy.full(1 << 20, 7, "u1")
    alive = weakref.ref(source)
    pair[0].start_send(source)
    del source
    assert alive() is not None
    assert pair[1].receive().data == b"\7" * (1 << 20)
    pair[0].close()
    assert alive() is None


def test_a_region_pins_its_buffers_until_it_is_closed_or_dropped(job):
    context, buffer = job(1).root, bytearray(8)
    with context.register(buffer):
        assert is_pinned(buffer)
    assert not is_pinned(buffer)
    region = context.register(buffer)
    del region
    assert not is_pinned(buffer)


def test_a_group_that_closes_while_buffers_are_gathered_is_not_used(pair):
    buffer = bytearray(1)

    def buffers():
        yield buffer
        pair[0].close()

    with pytest.raises(fanwire.ClosedError):
        pair[0].send(buffers())
    assert not is_pinned(buffer)
