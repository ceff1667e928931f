"""A TCP proxy on loopback that stands for an unreliable network."""

import asyncio
import contextlib
import threading
from collections.abc import Coroutine
from typing import Any

from support import HOST

from .ports import free_port

CHUNK_BYTES = 65536


class Proxy:
    def __init__(self, target_port: int) -> None:
        self.port = free_port()
        self.target_port = target_port
        self.accepted = 0
        self._is_cut = False
        self._writers: set[asyncio.StreamWriter] = set()
        self._requests_flow, self._replies_flow = asyncio.Event(), asyncio.Event()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.resume()
        self._server = self._run(asyncio.start_server(self._serve, HOST, self.port))

    def cut(self) -> None:
        """Drop every connection with whatever is on its way, and each new one until `resume`."""
        self._run(self._set(cut=True, requests=True, replies=True))

    def stall(self, *, requests: bool = True, replies: bool = True) -> None:
        """Keep connections open and hold their bytes, in one direction or both."""
        self._run(self._set(cut=False, requests=not requests, replies=not replies))

    def resume(self) -> None:
        self._run(self._set(cut=False, requests=True, replies=True))

    def close(self) -> None:
        self.cut()
        self._run(self._finish())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run(self, work: Coroutine[Any, Any, Any]) -> Any:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _set(self, *, cut: bool, requests: bool, replies: bool) -> None:
        self._is_cut = cut
        if cut:
            for writer in self._writers:
                writer.transport.abort()
        for flow, is_open in ((self._requests_flow, requests), (self._replies_flow, replies)):
            if is_open:
                flow.set()
            else:
                flow.clear()

    async def _finish(self) -> None:
        self._server.close()
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)

    async def _serve(self, from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        self.accepted += 1
        writers = {to_client}
        with contextlib.suppress(OSError):
            if not self._is_cut:
                from_target, to_target = await asyncio.open_connection(HOST, self.target_port)
                writers.add(to_target)
                self._writers |= writers
                # The cut may have come while connecting.
                if not self._is_cut:
                    await asyncio.gather(
                        _carry(from_client, to_target, self._requests_flow),
                        _carry(from_target, to_client, self._replies_flow),
                    )
        self._writers -= writers
        for writer in writers:
            writer.close()


async def _carry(source: asyncio.StreamReader, sink: asyncio.StreamWriter, flow: asyncio.Event) -> None:
    with contextlib.suppress(OSError):
        while chunk := await source.read(CHUNK_BYTES):
            await flow.wait()
            if sink.is_closing():
                break
            sink.write(chunk)
            await sink.drain()
    await flow.wait()
    sink.close()
