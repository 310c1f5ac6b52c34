"""Multicast and one-sided access over RDMA, shared memory and TCP, with no copy and no GIL."""

from ._context import Context
from ._errors import (
    AccessError,
    CancelledError,
    ClosedError,
    Error,
    InvalidError,
    MismatchError,
    PeerError,
    PeerFailedError,
    PeerLeftError,
    RangeError,
    Status,
    TimeoutError,
)
from ._native import VERSION as __version__
from ._native import Group, Handle, Object, Region, Send

__all__ = [
    "AccessError",
    "CancelledError",
    "ClosedError",
    "Context",
    "Error",
    "Group",
    "Handle",
    "InvalidError",
    "MismatchError",
    "Object",
    "PeerError",
    "PeerFailedError",
    "PeerLeftError",
    "RangeError",
    "Region",
    "Send",
    "Status",
    "TimeoutError",
    "__version__",
]
