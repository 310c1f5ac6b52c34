"""The library's statuses as exceptions."""

from __future__ import annotations

import builtins
import enum
import os


class Status(enum.IntEnum):
    """The errors of fanwire_status, without their prefix."""

    INVALID = -1
    NO_MEMORY = -2
    SYSTEM = -3
    UNSUPPORTED = -4
    LIMIT = -5
    BUSY = -6
    TIMEOUT = -7
    UNREACHABLE = -8
    AUTH = -9
    PEER_FAILED = -10
    PEER_LEFT = -11
    ACCESS = -12
    RANGE = -13
    ABORTED = -14
    CANCELLED = -15
    NOT_SENDER = -16
    MISMATCH = -17
    PROTOCOL = -18
    STATE = -19
    REFUSED = -20
    NOT_FOUND = -21


class Error(Exception):
    """Something has failed. `member` is the id of the one that caused it, where that is known."""

    def __init__(
        self, message: str, status: Status = Status.STATE, member: int | None = None
    ) -> None:
        super().__init__(message)
        self.message = message
        self.status = status
        self.member = member


class ClosedError(Error, ValueError):
    """The context, group or region is closed, or was inherited through a fork."""


class InvalidError(Error, ValueError):
    """An argument or option is bad, or past a limit."""


class RangeError(Error, ValueError):
    """The bytes lie outside the region, or do not fit the destination."""


class MismatchError(Error):
    """Members disagree about a collective call."""


class AccessError(Error):
    """The remote region is gone, or does not grant the right."""


class CancelledError(Error):
    """The sender has given the object up, or the peer has been removed."""


class TimeoutError(Error, builtins.TimeoutError):
    """A wait has run out, or a member has never appeared."""


class PeerError(Error, ConnectionError):
    """A member cannot be reached."""


class PeerFailedError(PeerError):
    """A member has died or fallen silent."""


class PeerLeftError(PeerError):
    """A member has left in good order."""


_CLASSES: dict[Status, type[Error]] = {
    Status.INVALID: InvalidError,
    Status.LIMIT: InvalidError,
    Status.NOT_SENDER: InvalidError,
    Status.RANGE: RangeError,
    Status.MISMATCH: MismatchError,
    Status.ACCESS: AccessError,
    Status.CANCELLED: CancelledError,
    Status.TIMEOUT: TimeoutError,
    Status.UNREACHABLE: PeerError,
    Status.AUTH: PeerError,
    Status.PEER_FAILED: PeerFailedError,
    Status.PEER_LEFT: PeerLeftError,
}


def from_library(code: int, message: bytes, member: int | None) -> Error:
    status = Status(code)
    return _CLASSES.get(status, Error)(os.fsdecode(message), status, member)
