"""Options, members, barriers and errors."""

import pickle
import re

import pytest
from support import PATIENCE, TOP, blocked, together

import fanwire

KEY = "a key for the tests alone"


def test_options_outrank_the_environment_which_can_be_ignored(monkeypatch, tmp_path):
    monkeypatch.setenv("FANWIRE_TIMEOUT", "soon")
    (tmp_path / "key").write_text(KEY)
    (tmp_path / "key").chmod(0o600)
    with pytest.raises(fanwire.InvalidError, match="FANWIRE_TIMEOUT"):
        fanwire.Context(key=KEY)
    for options in dict(timeout=2.5), dict(timeout=None, environment=False):
        with fanwire.Context(key_file=tmp_path / "key", devices="lo", **options) as context:
            assert (context.rank, context.size) == (0, 1)


def test_progress_is_made_whatever_the_environment_says(job, monkeypatch):
    monkeypatch.setenv("FANWIRE_PROGRESS", "manual")
    a, b = job(2).fill()
    buffer = bytearray(2)
    with b.register(buffer) as region:
        a.register(b"ok", "").put(region.handle)
    assert buffer == b"ok"


@pytest.mark.parametrize(
    "options, words",
    [
        (dict(timeuot=1), "FANWIRE_TIMEOUT"),
        (dict(rank=-1), "FANWIRE_RANK"),
        (dict(transports="pigeon"), "pigeon"),
        (dict(job="a\0b"), "null"),
        (dict(progress="manual"), "progress must be 'thread'"),
    ],
)
def test_a_bad_option_is_named(options, words):
    with pytest.raises(ValueError, match=words):
        fanwire.Context(key=KEY, **options)


def test_an_address_map_has_any_ids_and_can_change():
    def member(rank):
        return fanwire.Context(rank=rank, members={rank: "127.0.0.1:0"}, key=KEY, devices="lo")

    with member(70) as a, member(5) as b:
        a.add_member(5, b.address)
        b.add_member(70, address=a.address)
        together(fanwire.Context.barrier, [a, b])
        with a.group() as receiver, b.group() as sender:
            sender.start_send(b"hello")
            assert receiver.receive().sender == 5 and a.size == 2
        a.remove_member(5)
        assert a.size == 1
        a.barrier()


def test_a_barrier_waits_for_its_members_alone(job):
    a, b, c = job(3).fill()
    together(lambda context: context.barrier([2, 0]), [a, c])
    waiting = [blocked(a.barrier), blocked(b.barrier)]
    c.barrier()
    assert [future.result(PATIENCE) for future in waiting] == [None, None]
    c.close()
    with pytest.raises(fanwire.PeerLeftError, match="member 2"):
        a.barrier([0, 2])
    with pytest.raises(fanwire.Error, match="9"):
        a.barrier([0, 9])


def test_an_absent_member_is_a_timeout(job):
    with pytest.raises(TimeoutError, match="member 1"):
        job(2, start_timeout="50ms").root.barrier()


def test_statuses_are_those_of_the_header():
    header = (TOP / "core/include/fanwire/types.h").read_text()
    declared = {name: int(code) for name, code in re.findall(r"FANWIRE_ERR_(\w+) = (-\d+)", header)}
    assert {status.name: status.value for status in fanwire.Status} == declared


@pytest.mark.parametrize("kind", [fanwire.Error, fanwire.PeerFailedError, fanwire.TimeoutError])
def test_errors_can_pass_between_processes(kind):
    error = pickle.loads(pickle.dumps(kind("the words", fanwire.Status.PEER_FAILED, 3)))
    assert type(error) is kind and str(error) == error.message == "the words"
    assert (error.status, error.member) == (fanwire.Status.PEER_FAILED, 3)
