"""`python -m pilake.stacks.relay HOST PORT...` passes each connection to these ports on to the same port of HOST.

A job's driver runs in the worker's container, which publishes no port, so the pool's stack publishes them for it.
"""

import asyncio
import sys
from contextlib import closing, suppress
from functools import partial


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()


async def _pass_on(host: str, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        answers, questions = await asyncio.open_connection(host, port)
        await asyncio.gather(_copy(reader, questions), _copy(answers, writer))


async def relay(host: str, ports: list[int]) -> None:
    servers = [await asyncio.start_server(partial(_pass_on, host, port), "0.0.0.0", port) for port in ports]
    await asyncio.gather(*(server.serve_forever() for server in servers))


if __name__ == "__main__":
    asyncio.run(relay(sys.argv[1], [int(port) for port in sys.argv[2:]]))
