"""Contexts: their options and defaults, and their end with the interpreter's."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import weakref
from collections.abc import Iterable, Mapping
from typing import Literal

from . import _native
from ._buffers import Buffers
from ._native import Group, Handle, Region

Access = Literal["rw", "r", "w", ""]
Algorithm = Literal["auto", "binomial", "chain", "sequential", "tree"]

_RIGHTS = {"": 0, "r": 1, "w": 2, "rw": 3}
_contexts: weakref.WeakSet[Context] = weakref.WeakSet()


def _rights(access: str) -> int:
    if access not in _RIGHTS:
        raise ValueError(f"access is {access!r}; expected 'rw', 'r', 'w' or ''")
    return _RIGHTS[access]


def _option_text(value: object) -> bytes:
    return os.fsencode(value if isinstance(value, (bytes, os.PathLike)) else str(value))


class Context(_native.Context):
    """This process as a member of a job. It does not wait for the other members.

    Each option is a FANWIRE_* variable in lower case, and outranks it: Context(rank=1, size=4,
    root="host:7000", timeout="30s"). `members` maps ids to "host:port", instead of a rendezvous.
    With environment=False the variables are ignored.
    """

    def __init__(
        self,
        *,
        members: Mapping[int, str] | None = None,
        environment: bool = True,
        **options: str | bytes | float | os.PathLike[str] | None,
    ) -> None:
        if options.get("progress") not in (None, "thread"):
            raise ValueError("progress must be 'thread': nothing else would make it between calls")
        options["progress"] = "thread"
        texts = {name: _option_text(value) for name, value in options.items() if value is not None}
        self._open(texts, dict(members or {}), environment)
        _contexts.add(self)

    @property
    def size(self) -> int:
        """How many members the job has."""
        return len(self._job)

    def _or_job(self, members: Iterable[int] | None) -> Iterable[int]:
        return sorted(self._job) if members is None else members

    def group(
        self,
        members: Iterable[int] | None = None,
        *,
        number: int = 0,
        any_sender: bool = False,
        strict: bool = False,
        latest_only: bool = False,
        join: bool = False,
        depth: int | None = None,
        algorithm: Algorithm = "auto",
        block_size: int | None = None,
    ) -> Group:
        """Make a group of `members`, by default the whole job. The first is the root, and sends.

        Every member calls this with the same arguments, in any order; it does not wait. `number`
        tells the group from the others of its members.

        any_sender: every member may send.
        strict: the group stops when a member fails.
        latest_only: a member that lags skips to the newest object.
        join: this member joins a running group. Only the root need be in `members`; 0 by default.
        depth: how many objects of one sender may be under way.
        """
        ids = [0] if join and members is None else self._or_job(members)
        return self._group(
            ids, number, any_sender, strict, latest_only, join, depth, algorithm, block_size
        )

    def register(self, buffers: Buffers, access: Access = "rw") -> Region:
        """Make one region of `buffers`, laid end to end. `access` says what peers may do."""
        return self._register(buffers, _rights(access))

    def allocate(self, length: int, access: Access = "rw") -> Region:
        """Make a region of zeroed memory that peers on this host map. It is a buffer itself."""
        return self._allocate(length, _rights(access))

    def barrier(self, members: Iterable[int] | None = None) -> None:
        """Wait until all of `members`, by default the whole job, have called this."""
        self._barrier(self._or_job(members))

    def exchange(
        self, region: Region | None, members: Iterable[int] | None = None
    ) -> dict[int, Handle]:
        """Like a barrier, and return the handle of each member that has passed a region."""
        return {handle.owner: handle for handle in self._exchange(region, self._or_job(members))}


@atexit.register
def _close_all() -> None:
    """Leave in good order, before the interpreter frees memory that the library may be using."""
    uncaught = getattr(sys, "last_type", None)
    with contextlib.ExitStack() as stack:
        for context in list(_contexts):
            stack.callback(context.__exit__, uncaught, None, None)
