"""A loopback proxy that adds S3's latency to MinIO, and counts requests."""

import asyncio
import re
from collections import Counter
from contextlib import suppress
from threading import Thread
from urllib.parse import urlsplit

DELAY_SECONDS = 0.020
# No S3 client pipelines, so a request always starts at the start of a read.
REQUEST = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) (/\S*) HTTP/1")

requests: Counter[str] = Counter()


async def forward_stream(
    source: asyncio.StreamReader, sink: asyncio.StreamWriter
) -> None:
    with suppress(ConnectionError):
        while data := await source.read(1 << 18):
            if request := REQUEST.match(data):
                is_listing = re.search(rb"[?&](list-type|prefix)=", request[2])
                requests["LIST" if is_listing else request[1].decode()] += 1
                await asyncio.sleep(DELAY_SECONDS)
            sink.write(data)
            await sink.drain()
    sink.close()


def start_proxy(upstream: str) -> str:
    """Returns the proxy's endpoint. It serves until this process ends."""
    target = urlsplit(upstream)

    async def handle_connection(
        reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        upstream_reader, upstream_writer = await asyncio.open_connection(
            target.hostname, target.port
        )
        await asyncio.gather(
            forward_stream(reader, upstream_writer),
            forward_stream(upstream_reader, writer),
        )

    loop = asyncio.new_event_loop()
    listen = asyncio.start_server(handle_connection, "127.0.0.1", 0, backlog=1024)
    port = loop.run_until_complete(listen).sockets[0].getsockname()[1]
    Thread(target=loop.run_forever, daemon=True).start()
    return f"http://127.0.0.1:{port}"
