"""Dask's Comm over one of Overhand's."""

from __future__ import annotations

import asyncio
import logging
import sys
from collections.abc import Awaitable
from functools import partial
from typing import Any

from distributed.comm.addressing import unparse_host_port
from distributed.comm.core import Comm, CommClosedError
from distributed.comm.utils import from_frames, to_frames
from distributed.utils import ensure_memoryview

from overhand import _native
from overhand._waiting import until, wake

PREFIX = "overhand://"
logger = logging.getLogger("distributed.comm.overhand")
_told: set[str] = set()
_closing: set[asyncio.Task[None]] = set()


class OverhandComm(Comm):
    """Cancelling a read loses no message, and a cancelled write sends all of one or none."""

    def __init__(self, native: _native.Comm, deserialize: bool, dialled: str | None = None) -> None:
        super().__init__(deserialize=deserialize)
        local, peer, transport, fallback = native.describe()
        self._native = native
        self._local_addr = PREFIX + unparse_host_port(*local)
        self._peer_addr = PREFIX + (dialled or unparse_host_port(*peer))
        self._extra = {"transport": transport, "fallback": fallback}
        self._cause: str | None = None
        self._unread: list[memoryview] | None = None
        self._sleepers: set[asyncio.Future[None]] = set()
        self._writing = asyncio.Lock()
        self._closed: asyncio.Task[None] | None = None
        self._aborted = False
        if fallback and fallback not in _told and len(_told) < 64:
            _told.add(fallback)
            # Dask's pools pass the limit of shared-memory comms as a matter of course.
            level = logging.INFO if "shared-memory comms" in fallback else logging.WARNING
            logger.log(level, "Using TCP instead of UCX: %s", fallback)

    @property
    def local_address(self) -> str:
        return self._local_addr

    @property
    def peer_address(self) -> str:
        return self._peer_addr

    @property
    def extra_info(self) -> dict[str, str | None]:
        """What carries the comm, and why, if that is not UCX."""
        return self._extra

    async def read(self, deserializers: Any = None) -> Any:
        if self._unread is None:
            try:
                received = await until(self._native.read, self._sleepers)
                self._unread = [memoryview(frame) for frame in received]
            except _native.CommError as error:
                raise self._ended(error.args[1]) from None
        frames, self._unread = self._unread, None
        try:
            return await from_frames(frames, self.deserialize, deserializers, self.allow_offload)
        except asyncio.CancelledError:
            self._unread = frames
            raise
        except EOFError:
            raise self._ended("a message was cut short") from None

    async def write(self, msg: Any, serializers: Any = None, on_error: Any = "message") -> int:
        if self._cause:
            raise self._ended(self._cause)
        context = {
            "sender": self.local_info,
            "recipient": self.remote_info,
            **self.handshake_options,
        }
        frames = await to_frames(
            msg,
            allow_offload=self.allow_offload,
            serializers=serializers,
            on_error=on_error,
            context=context,
            # Split frames have to be joined by a copy, but codecs take only so much at once.
            frame_split_size=None if context.get("compression") else sys.maxsize,
        )
        send = partial(self._native.write, [ensure_memoryview(frame) for frame in frames])
        try:
            async with self._writing:
                return await until(send, self._sleepers)
        except _native.CommError as error:
            if error.args[0] == "too large":
                raise ValueError(error.args[1]) from None
            raise self._ended(error.args[1]) from None

    def close(self) -> Awaitable[object]:  # type: ignore[override]
        """Starts at once, since Dask does not always wait, and ends once the peer holds all."""
        if self._closed is None:
            pending = None if self._cause else self._native.close()
            self._end("it was closed")
            self._closed = asyncio.ensure_future(self._deliver(pending))
            _closing.add(self._closed)
            self._closed.add_done_callback(_closing.discard)
        # Dask closes the comm of a call that has timed out, and that must not wait for the peer.
        if (caller := asyncio.current_task()) and caller.cancelling():
            return asyncio.gather()
        return asyncio.shield(self._closed)

    async def _deliver(self, pending: _native.Pending[bool] | None) -> None:
        try:
            if pending:
                await until(lambda *bell: self._aborted or pending.poll(*bell), self._sleepers)
        except _native.CommError as error:
            # Dask closes comms whose peers have gone, and expects no error.
            logger.debug("%r may not have delivered everything: %s", self, error.args[1])

    def abort(self) -> None:
        self._aborted = True
        self._end("it was aborted")

    def closed(self) -> bool:
        return self._cause is not None or (self._unread is None and self._native.has_ended())

    def _end(self, cause: str) -> None:
        self._cause = self._cause or cause
        self._native.abort()
        for sleeper in list(self._sleepers):
            if not sleeper.get_loop().is_closed():
                sleeper.get_loop().call_soon_threadsafe(wake, sleeper)

    def _ended(self, cause: str) -> CommClosedError:
        self._end(cause)
        return CommClosedError(f"in {self!r}: {self._cause}")
