"""The liveness probe for worker processes."""

from __future__ import annotations

import asyncio
import contextlib
import errno
import itertools
from concurrent.futures import ThreadPoolExecutor

Endpoint = tuple[str, int]
_HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"


def find_unresponsive_endpoints(endpoints: list[Endpoint], timeout_seconds: float) -> list[Endpoint]:
    """Return the endpoints whose process is suspended or unreachable. Ray's health check takes a minute for this.

    A worker's gRPC server completes the HTTP/2 handshake without the GIL, so it also responds during an evaluation.
    """

    async def send_preface(endpoint: Endpoint) -> None:
        reader, writer = await asyncio.open_connection(*endpoint)
        with contextlib.closing(writer):
            writer.write(_HTTP2_PREFACE)
            await reader.read(1)

    async def is_unresponsive(endpoint: Endpoint) -> bool:
        try:
            await asyncio.wait_for(send_preface(endpoint), timeout_seconds)
        except ConnectionError:  # A TLS server closes the connection, and Ray itself reports a crashed one.
            return False
        except OSError as error:
            return error.errno != errno.EMFILE
        return False

    async def probe_endpoints() -> list[bool]:
        return await asyncio.gather(*map(is_unresponsive, endpoints))

    with ThreadPoolExecutor(1) as executor:  # A notebook's main thread already runs an event loop.
        return list(itertools.compress(endpoints, executor.submit(asyncio.run, probe_endpoints()).result()))
