"""Turns the native calls, which never wait, into coroutines."""

from __future__ import annotations

import asyncio
import itertools
import weakref
from collections.abc import Callable
from typing import TypeVar

from overhand._native import Bell, Pending

T = TypeVar("T")
_tickets = itertools.count(1)


class _Room:
    """The calls that wait on one event loop. That loop alone keeps it alive."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.bell = Bell()
        self.waiting: dict[int, asyncio.Future[None]] = {}
        loop.add_reader(self.bell.fileno(), self.answer)

    def answer(self) -> None:
        for ticket in self.bell.take():
            if ticket in self.waiting:
                wake(self.waiting[ticket])


_rooms: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, weakref.ref[_Room]]
_rooms = weakref.WeakKeyDictionary()


def wake(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


async def until(
    attempt: Callable[[Bell, int], T | None], sleepers: set[asyncio.Future[None]] | None = None
) -> T:
    """Tries a call until it gives something. Whoever has `sleepers` can have it tried early."""
    loop, ticket = asyncio.get_running_loop(), next(_tickets)
    known = _rooms.get(loop)
    if (room := known() if known else None) is None:
        room = _Room(loop)
        _rooms[loop] = weakref.ref(room)
    sleepers = set() if sleepers is None else sleepers
    while (result := attempt(room.bell, ticket)) is None:
        sleepers.add(future := room.waiting.setdefault(ticket, loop.create_future()))
        try:
            await future
        finally:
            sleepers.discard(room.waiting.pop(ticket))
    return result


async def finish(pending: Pending[T]) -> T:
    """Cancelling this abandons the work."""
    try:
        return await until(pending.poll)
    finally:
        pending.cancel()
