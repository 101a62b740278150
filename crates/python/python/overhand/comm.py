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

from overhand import _cuda_frames, _native
from overhand._waiting import until, wake

PREFIX = "overhand://"
logger = logging.getLogger("distributed.comm.overhand")
_told: set[str] = set()
_closing: set[asyncio.Task[None]] = set()


class OverhandComm(Comm):
    """Cancelling a read loses no message, and a cancelled write sends all of one or none."""

    def __init__(
        self,
        native: _native.Comm,
        deserialize: bool,
        dialled: str | None = None,
        has_gpu: bool = False,
    ) -> None:
        super().__init__(deserialize=deserialize)
        local, peer, transport, fallback = native.describe()
        self._native = native
        self._local_addr = PREFIX + unparse_host_port(*local)
        self._peer_addr = PREFIX + (dialled or unparse_host_port(*peer))
        self._extra = {"transport": transport, "fallback": fallback}
        self._has_gpu = has_gpu
        device_transport, self._is_direct = native.describe_for_gpu()
        if has_gpu:
            self._extra["device_transport"] = device_transport
        self._cause: str | None = None
        self._unread: list[Any] | asyncio.Future[list[Any]] | None = None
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

    def handshake_info(self) -> dict[str, Any]:
        # A scheduler only passes objects on, and must not take a GPU's memory for that.
        return super().handshake_info() | {"cuda": self._has_gpu and self.deserialize}

    async def read(self, deserializers: Any = None) -> Any:
        if self._unread is None:
            try:
                arrived, cuda_places = await until(self._native.read, self._sleepers)
            except _native.CommError as error:
                raise self._ended(error.args[1]) from None
            if cuda_places:
                # The GPU may be busy for long, and the loop must not wait for it.
                landing = asyncio.to_thread(
                    _cuda_frames.received, arrived, cuda_places, self._has_gpu
                )
                self._unread = asyncio.ensure_future(landing)
            else:
                self._unread = [memoryview(frame) for frame in arrived]
            del arrived
        if not isinstance(self._unread, list) and not self._unread.done():
            await asyncio.wait([self._unread])
        unread, self._unread = self._unread, None
        frames = unread if isinstance(unread, list) else unread.result()
        try:
            return await from_frames(frames, self.deserialize, deserializers, self.allow_offload)
        except asyncio.CancelledError:
            self._unread = frames
            raise
        except EOFError:
            raise self._ended("a message was cut short") from None
        except Exception as error:
            if not any(isinstance(frame, _cuda_frames.HostCopy) for frame in frames):
                raise
            raise RuntimeError(
                f"{self._peer_addr} has sent an object from its GPU, and this process has no GPU to"
                f" make it on; copy it to the host first ({error!r})"
            ) from error

    async def write(self, msg: Any, serializers: Any = None, on_error: Any = "message") -> int:
        if self._cause:
            raise self._ended(self._cause)
        chosen = serializers
        if serializers is None and self._has_gpu:
            takes_cuda = self.remote_info.get("cuda")
            chosen = _cuda_frames.FOR_GPU if takes_cuda else _cuda_frames.FOR_HOST
        try:
            contents = await self._contents(msg, chosen, on_error)
        except _native.OnOtherGpu:
            contents = await self._contents(msg, None, on_error)
        send = partial(self._native.write, contents)
        try:
            async with self._writing:
                return await until(send, self._sleepers)
        except _native.CommError as error:
            if error.args[0] == "too large":
                raise ValueError(error.args[1]) from None
            raise self._ended(error.args[1]) from None

    async def _contents(
        self, msg: Any, serializers: Any, on_error: Any
    ) -> tuple[list[Any], list[int]]:
        """A message's frames, and the places of those that are CUDA's."""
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
        if places := [at for at, frame in enumerate(frames) if _cuda_frames.is_cuda(frame)]:
            return await asyncio.to_thread(_cuda_frames.to_send, frames, self._is_direct), places
        return list(map(ensure_memoryview, frames)), []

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
