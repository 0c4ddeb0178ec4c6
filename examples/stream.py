"""Use an endpoint's byte stream: read a preamble of fixed size, then read to the end."""

import asyncio

import aioucx


async def count_lines(endpoint):
    kind = await endpoint.stream_recv(4, exact=True)
    lines = 0
    while chunk := await endpoint.stream_recv(4096):
        lines += chunk.count(b"\n")
    await endpoint.stream_send(f"{kind.decode()}: {lines} lines".encode())


async def main():
    async with (
        await aioucx.listen(count_lines) as listener,
        await aioucx.connect("127.0.0.1", listener.port) as endpoint,
    ):
        await endpoint.stream_send(b"TEXT")
        for number in range(1000):
            await endpoint.stream_send(b"line %d\n" % number)
        await endpoint.send_eof()  # ends the server's reading, and leaves the way back open
        answer = b""
        while chunk := await endpoint.stream_recv(4096):
            answer += chunk
        print(answer.decode())


if __name__ == "__main__":
    asyncio.run(main())
