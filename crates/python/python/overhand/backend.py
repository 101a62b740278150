"""What Dask looks up for ``overhand://``: its Backend, Connector and Listener."""

from __future__ import annotations

import asyncio
import errno
import functools
import inspect
import os
import re
import time
from collections import deque
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

import dask.config
from distributed.comm.addressing import parse_host_port, unparse_host_port
from distributed.comm.core import BaseListener, CommClosedError, Connector, FatalCommClosedError
from distributed.comm.registry import Backend
from distributed.comm.utils import ensure_concrete_host
from distributed.utils import ensure_ip, get_ip

from overhand import _native
from overhand._waiting import finish
from overhand.comm import PREFIX, OverhandComm, logger

_made = functools.cache(_native.Network)
_first_user = functools.cache(os.getpid)
# A stopped listener's socket is closed on another thread, a moment later.
_stopped_ports: deque[int] = deque(maxlen=64)
_PORT_PATIENCE_S = 2


def _setting(name: str, default: object) -> Any:
    return dask.config.get(f"distributed.comm.overhand.{name}", default)


def _network() -> _native.Network:
    if _first_user() != os.getpid():
        raise RuntimeError(
            f"{PREFIX} cannot be used after a fork from a process that has used it;"
            " start processes with 'spawn'"
        )
    defaults = {"ucx": True, "fallback": True, "max-shm-comms": None, "token-file": None}
    settings = [_setting(name, default) for name, default in defaults.items()]
    limit = _setting("device-memory-limit", None)
    cuda = (_setting("cuda", True), _setting("create-cuda-context", False), limit and str(limit))
    return _made(*settings, cuda, Path(__file__).parent / "lib" / "overhand")


def _refuse_encryption(address: str, connection_args: dict[str, Any]) -> None:
    if connection_args.get("require_encryption"):
        raise RuntimeError(
            f"encryption required by Dask configuration, and {PREFIX}{address} is not encrypted;"
            " use tls://"
        )


class OverhandConnector(Connector):
    async def connect(
        self, address: str, deserialize: bool = True, **connection_args: Any
    ) -> OverhandComm:
        _refuse_encryption(address, connection_args)
        host, port = parse_host_port(address)
        network = _network()
        try:
            native = await finish(network.connect(host or "127.0.0.1", port))
        except _native.CommError as error:
            kind, cause = error.args
            # Dask tries again after any other error.
            raised = FatalCommClosedError if kind == "refused" else CommClosedError
            raise raised(f"cannot connect to {PREFIX}{address}: {cause}") from None
        return OverhandComm(native, deserialize, address, network.has_gpu)


class OverhandListener(BaseListener):
    prefix = PREFIX

    def __init__(
        self,
        address: str,
        comm_handler: Callable[[OverhandComm], Any],
        deserialize: bool = True,
        allow_offload: bool = True,
        default_host: str | None = None,
        default_port: int = 0,
        **connection_args: Any,
    ) -> None:
        super().__init__()
        _refuse_encryption(address, connection_args)
        self.ip, self.port = parse_host_port(address, default_port)
        self.comm_handler, self.default_host = comm_handler, default_host
        self.deserialize, self.allow_offload = deserialize, allow_offload
        self._bound: tuple[str, int] | None = None
        self._listener: _native.Listener | None = None
        self._accepting: _native.Pending[_native.Comm] | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    async def start(self) -> None:
        patience = _PORT_PATIENCE_S if self.port in _stopped_ports else 0
        deadline = time.monotonic() + patience
        while True:
            try:
                return await self._start_once()
            except OSError as error:
                if error.errno != errno.EADDRINUSE or time.monotonic() >= deadline:
                    raise
            await asyncio.sleep(0.005)

    async def _start_once(self) -> None:
        network = _network()
        self._has_gpu = network.has_gpu
        try:
            self._listener = await finish(network.listen(self.ip or "0.0.0.0", self.port))
        except _native.CommError as error:
            # Dask goes on to the next port of a range by the error's number.
            number = re.search(r"os error (\d+)", error.args[1])
            raise OSError(*([int(number[1])] if number else []), error.args[1]) from None
        self._bound = self._listener.bound()
        self._serving = self._spawn(self._serve())

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.ensure_future(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _serve(self) -> None:
        while self._listener:
            self._accepting = self._listener.accept()
            native = await finish(self._accepting)
            comm = OverhandComm(native, self.deserialize, has_gpu=self._has_gpu)
            comm.allow_offload = self.allow_offload
            self._spawn(self._handle(comm))

    async def _handle(self, comm: OverhandComm) -> None:
        try:
            await self.on_connection(comm)
        except CommClosedError as error:
            logger.debug("A connection ended before Dask's handshake did: %s", error)
            return
        if inspect.isawaitable(handled := self.comm_handler(comm)):
            await handled

    def stop(self) -> None:
        listener, self._listener = self._listener, None
        if listener:
            _stopped_ports.append(listener.bound()[1])
        if listener and not self._serving.get_loop().is_closed():
            self._serving.cancel()
        if self._accepting:
            self._accepting.cancel()

    def get_host_port(self) -> tuple[str, int]:
        if self._bound is None:
            raise ValueError("the listener has not been started")
        return self._bound

    @property
    def listen_address(self) -> str:
        return PREFIX + unparse_host_port(*self.get_host_port())

    @property
    def contact_address(self) -> str:
        host, port = self.get_host_port()
        return PREFIX + unparse_host_port(ensure_concrete_host(host, self.default_host), port)


class OverhandBackend(Backend):
    def get_connector(self) -> OverhandConnector:
        return OverhandConnector()

    def get_listener(
        self, loc: str, handle_comm: Any, deserialize: bool, **connection_args: Any
    ) -> OverhandListener:
        return OverhandListener(loc, handle_comm, deserialize, **connection_args)

    def get_address_host(self, loc: str) -> str:
        return parse_host_port(loc)[0]

    def get_address_host_port(self, loc: str) -> tuple[str, int]:
        return parse_host_port(loc)

    def resolve_address(self, loc: str) -> str:
        host, port = parse_host_port(loc)
        return unparse_host_port(ensure_ip(host), port)

    def get_local_address_for(self, loc: str) -> str:
        return unparse_host_port(get_ip(ensure_ip(parse_host_port(loc)[0])), None)
