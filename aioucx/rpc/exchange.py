"""The messages of one call at the client, from its request to its last reply."""

from collections.abc import Callable
from typing import Any

from aioucx.rpc import wire
from aioucx.rpc.calls import Call
from aioucx.rpc.connection import Connection
from aioucx.rpc.errors import ErrorTypes, value_of
from aioucx.rpc.pool import Pool
from aioucx.rpc.request import Request
from aioucx.rpc.upload_senders import UploadSenders

Listen = Callable[[Connection, int], Callable[[bytearray], None]]
"""Is told a stream's connection and number, and gives what takes its items."""


async def exchange(
    pool: Pool,
    call: Call,
    request: Request,
    errors: ErrorTypes,
    listen: Listen | None,
    uploads: UploadSenders | None,
) -> Any:
    """Take a slot, send the request, and give the result. With `listen`, it is a stream."""
    kind = wire.CALL if listen is None else wire.OPEN
    if (connection := pool.try_take_slot(kind, call._loop.time())) is None:
        call._state = "waiting for a server that answers and has room"
        connection = await pool.take_slot(kind)
    call.endpoint = endpoint = connection.endpoint
    call._state = "waiting for its reply"
    number, data = connection.next_number, request.data
    connection.next_number += 1 if uploads is None else 1 + uploads.attach(endpoint, number)
    on_item = None if listen is None else listen(connection, number)
    try:
        header = request.header(call)
        tag = kind | number | (wire.HEADER_BIT if header else 0)
        if len(data) <= wire.LARGEST_INLINE:
            await endpoint.send(data + header, tag)
        else:
            await endpoint.send(header, tag)
            await wire.send_part(endpoint, number, data)
        while True:
            reply = (await endpoint.recv(wire.REPLY | number)).data
            connection.note_answer()
            if reply == wire.RESEND:
                await wire.send_part(endpoint, number, data)
            elif uploads is not None and reply.startswith(wire.GRANTED):
                uploads.grant(reply)
            elif on_item is None or reply.startswith(wire.ENDINGS):
                break
            else:
                on_item(reply)
    except BaseException as error:
        connection.abandon(kind, number)
        if isinstance(error, ConnectionError):
            raise connection.explain(error) from None
        raise
    connection.release_slot(kind)
    return None if listen and reply == wire.END else value_of(reply, errors)
