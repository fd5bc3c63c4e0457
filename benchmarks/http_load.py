"""Sending HTTP requests to a loopback port as cheaply as Python can, and timing the answers."""

import asyncio
import itertools
import json
import time
from collections import deque
from collections.abc import Callable
from typing import Any

_CONNECTIONS = 256


def post(path: str, body: Any) -> bytes:
    text = json.dumps(body)
    lines = f"POST {path} HTTP/1.1", "Host: localhost", f"Content-Length: {len(text)}", "", text
    return "\r\n".join(lines).encode()


class _Caller(asyncio.Protocol):
    def __init__(self, answered: Callable[["_Caller", bytes], None]) -> None:
        self._answered, self._received, self.due = answered, b"", 0.0

    def connection_made(self, transport: Any) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        self._received += data
        head, gap, body = self._received.partition(b"\r\n\r\n")
        if gap and len(body) == int(head.partition(b"content-length: ")[2].split(b"\r")[0]):
            reply, self._received = self._received, b""
            self._answered(self, reply)


class Load:
    """Its runs give the seconds that each request took, and fail unless every answer is whole."""

    def __init__(self, port: int, requests: list[bytes]) -> None:
        self._port, self._requests = port, itertools.cycle(requests)

    async def until_answered(self) -> None:
        while True:
            try:
                await self.full(8, 0.3)
                return
            except RuntimeError:
                await asyncio.sleep(0.3)

    async def steady(self, rate: float, seconds: float) -> list[float]:
        """Each request is timed from when it was due, even if it had to wait for a connection."""
        await self._connect(_CONNECTIONS)
        began, count = time.perf_counter(), 0
        while count < rate * seconds:
            await asyncio.sleep(0.001)
            while began + count / rate <= time.perf_counter():
                self._due.append(began + count / rate)
                count += 1
            self._send()
        return await self._finish()

    async def full(self, callers: int, seconds: float) -> list[float]:
        """Each caller asks again as soon as it has its answer."""
        await self._connect(callers)
        self._repeat_until = time.perf_counter() + seconds
        self._due += [time.perf_counter()] * callers
        self._send()
        await asyncio.sleep(seconds)
        return await self._finish()

    async def _connect(self, count: int) -> None:
        connect = asyncio.get_running_loop().create_connection
        self._callers = [
            (await connect(lambda: _Caller(self._note), "127.0.0.1", self._port))[1]
            for _ in range(count)
        ]
        self._free, self._due = list(self._callers), deque[float]()
        self._took, self._faults, self._repeat_until = list[float](), list[bytes](), 0.0

    def _send(self) -> None:
        while self._due and self._free:
            caller = self._free.pop()
            caller.due = self._due.popleft()
            caller.transport.write(next(self._requests))

    def _note(self, caller: _Caller, reply: bytes) -> None:
        now = time.perf_counter()
        self._took.append(now - caller.due)
        if not reply.startswith(b"HTTP/1.1 200") or b'"without_history":true' in reply:
            self._faults.append(reply)
        self._free.append(caller)
        if now < self._repeat_until:
            self._due.append(now)
        self._send()

    async def _finish(self) -> list[float]:
        while len(self._free) < len(self._callers):
            await asyncio.sleep(0.002)
        for caller in self._callers:
            caller.transport.close()
        if self._faults:
            raise RuntimeError(f"{len(self._faults)} answers were like {self._faults[0]!r}")
        return self._took
