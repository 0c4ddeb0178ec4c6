"""Functions that take any bytes, give them to a parser, and raise only if it misbehaves.

Random bytes would never guess a connection id or a cookie, so most targets read theirs as a
script for a peer that knows those, but is otherwise confused.
"""

import contextlib
import io
from functools import partial
from itertools import count

from aioucx.base import address, rma
from aioucx.errors import DecodeError
from aioucx.protocol.rma_initiator import Access
from aioucx.protocol.rma_target import Mapping
from aioucx.wire import datagrams, frames, handshake
from aioucx.wire.datagrams import MalformedError
from tests.fuzz.values import fuzz_objects
from tests.simulation import pools
from tests.simulation.scene import Scene, post, send
from tests.simulation.simulator import Packet

KEY = bytes(frames.KEY_SIZE)
REGION_SIZE = 64
EDGES = (255, 1172, 1200, 4096, 2**16, 2**16 + 1, 2**31, 2**32 - 1, 2**40, 2**63, 2**64 - 1)
MAX_STEPS = 64
MAX_IDLE_EVENTS = 5000


class Script:
    """Reads choices from bytes. When they run out, all choices are zero."""

    def __init__(self, data):
        self._size = len(data)
        self.read = (stream := io.BytesIO(data)).read
        self._tell = stream.tell

    def steps(self):
        for _ in range(MAX_STEPS):
            if self._tell() < self._size:
                yield self.byte()

    def byte(self):
        return int.from_bytes(self.read(1))

    def choice(self, options):
        return options[self.byte() % len(options)]

    def number(self, bits=64):
        """Mostly a small one, so that ids meet."""
        byte = self.byte()
        if byte < 128:
            return byte % 8
        return byte - 128 if byte < 224 else EDGES[byte % len(EDGES)] % 2**bits

    def blob(self):
        return self.read(self.byte())

    def filler(self):
        return bytes(min(self.number(), 4096))


@contextlib.contextmanager
def busy_server(script):
    """A server with work of every kind under way with a client, whose place the script takes.

    Afterwards its other client must be unharmed, and its pools whole.
    """
    flow_control = script.choice(("credit", "window", "none"))
    scene = Scene(flow_control=flow_control, recv_budget=128 * 1024, rx_queue_len=4)
    bystander = scene.connect()
    scene.client.freeze()
    context, far = scene.server.engine._context, scene.far
    memory = bytearray(3 * REGION_SIZE)
    context.domain.mappings[KEY] = Mapping(memoryview(memory)[REGION_SIZE:-REGION_SIZE], True, True)
    send(far, bytes(3000), sync=True)
    send(far, bytes(2000))
    for name in ("put", "get", "add"):
        access = Access(name, KEY, 0, 8)
        access.source = access.target = memoryview(bytearray(8))
        far.session.initiator.start(access)
    scene.run(0.001)
    yield scene
    assert context.pool.free >= 0 and 0 <= context.socket_pool.free <= context.socket_pool.size
    assert not any(memory[:REGION_SIZE] + memory[-REGION_SIZE:]), "a write left its region"
    scene.network.nodes.pop(scene.client.address)
    for connection in scene.server.opened:
        if connection is not bystander[1]:
            connection.abort()
    scene.exchange(*bystander)
    bystander[1].abort()
    pools.check_whole(scene.server)


def _idle(scene, seconds):
    events = count()
    assert not scene.network.run(seconds, lambda: next(events) > MAX_IDLE_EVENTS), "it spins"


def fuzz_datagrams(data):
    script = Script(data)
    with busy_server(script) as scene:
        post(scene.far)
        for step in script.steps():
            if step % 8 == 0:
                scene.deliver(Packet(scene.client.address, scene.server.address, script.blob()))
            elif step % 8 == 1:
                _idle(scene, script.choice((0.001, 0.03, 0.7)))
            else:
                scene.deliver(*_near_misses(script, scene, step % 8))


def _near_misses(script, scene, style):
    epoch = scene.far.epoch
    packet = scene.forge(
        kind=script.byte(),
        psn=epoch.receive_stream.expected + script.number(32),
        ack=epoch.send_stream.window.acked_psn + script.number(32),
        room=script.number(32),
        body=script.blob() + (script.filler() if style % 2 else b""),
        generation=(scene.far.generation + (style == 2) * script.number(32)) & datagrams.WRAP,
    )
    count = script.byte() % 6 + 1 if style >= 5 else 1
    train = [bytearray([index, *packet.data[1:]]) for index in range(count)]
    if style >= 6:
        damaged = script.choice(train)
        damaged[script.byte() % datagrams.HEADER_SIZE] = script.byte()
        del train[-1][len(packet.data) - script.byte() % 32 :]
    return [packet._replace(data=bytes(each)) for each in train]


def fuzz_frames(data):
    script = Script(data)
    with busy_server(script) as scene:
        far, engine, receives = scene.far, scene.server.engine, []
        for step in script.steps():
            match step % 16:
                case 0:
                    _feed(scene, script.blob(), script)
                case 1 | 2:
                    source = script.choice((partial(far.recv, frames.TAG_CHANNEL), engine.recv))
                    size = min(script.number(), 4096)
                    buffer = script.choice((None, memoryview(bytearray(size))))
                    limit = frames.ALL_BITS if buffer is None else size
                    receives.append(source(script.number(), script.number(), limit, buffer))
                case 3 if receives:
                    receive = receives.pop(script.byte() % len(receives))
                    if not (receive.done and script.byte() % 2):
                        receive.cancel()
                    while receive.needs_copy:
                        receive.collect()
                case 4:
                    _idle(scene, script.choice((0.001, 0.3)))
                case 5:
                    far.close() if step > 200 else send(far, script.filler())
                case _:
                    _feed(scene, _frame(script), script)
        for receive in receives:
            receive.cancel()


def _frame(script):
    kind, flags = script.byte() % (frames.HOLD + 2), script.byte()
    if kind == frames.RTS:
        body = frames.ANNOUNCEMENT.pack(script.number(), script.number())
    elif kind == frames.RMA_REQUEST:
        numbers = script.number(), script.number(), script.number(), script.number()
        body = frames.REQUEST.pack(script.number(8), KEY, *numbers)
    elif kind == frames.RMA_REPLY:
        body = frames.REPLY.pack(script.number(8), script.number())
    else:
        body = script.filler()
    code = kind | (flags >> 6) << 8 | (flags & 0x3F) << 16
    length = script.number(32) if script.byte() > 240 else len(body)
    return frames.FRAME.pack(code, length, script.number()) + body


def _feed(scene, stream, script):
    """Append to the client's stream, in up to two datagrams, and acknowledge all."""
    cut, epoch = script.byte(), scene.far.epoch
    for part in filter(None, (stream[:cut], stream[cut:])):
        psn, ack = epoch.receive_stream.expected, epoch.send_stream.window.next_psn
        scene.deliver(scene.forge(datagrams.DATA, psn, ack, room=2**16, body=part))


def fuzz_handshake(data):
    """Speak to a listener that has issued a cookie, and to a client that awaits an answer."""
    script = Script(data)
    with busy_server(script) as scene:
        server, peer = scene.server, scene.client.address
        hello = handshake.pack(datagrams.HELLO, 1, bytes(handshake.HELLO_PADDING))
        scene.deliver(Packet(peer, server.address, hello))
        challenge = next(each for each in scene.sent[::-1] if each.kind == datagrams.CHALLENGE)
        cookie, dial = challenge.data[datagrams.HEADER_SIZE :], server.connect(peer)
        for step in script.steps():
            kind = datagrams.HELLO + step % 5
            client_id = (
                1 if kind in (datagrams.HELLO, datagrams.CONFIRM) else dial.local.connection_id
            )
            body = script.choice((cookie * (kind == datagrams.CONFIRM), b"")) + _parameters(script)
            version = handshake.VERSION if step < 224 else script.number(32)
            datagram = datagrams.pack(kind, version, client_id, handshake.MAGIC, body=body)
            scene.deliver(Packet(peer, server.address, datagram))
        for connection in server.opened[2:]:
            send(connection, script.filler())
        scene.run(0.01)
        dial.fail("the script is over")


def _parameters(script):
    if not script.byte() % 4:
        return script.blob()
    packed = handshake.Parameters(
        connection_id=script.choice((1, 1, 1, 2**64 - 1)),
        first_psn=script.number(),
        max_datagram=script.choice((1472, 1200, 65535, 0)),
        max_eager=script.number(),
        flow_control=script.choice(("credit", "window", "none", "")),
        fc_wnd_size=script.number() or 1,
        tls=script.choice((False, False, False, True, 1)),
    ).pack()
    at = script.byte()
    return packed if at >= len(packed) else packed[:at] + script.blob() + packed[at + 1 :]


def fuzz_packed(data):
    """Handshake parameters, refusals, keys and addresses, with and without their prefixes."""
    with contextlib.suppress(MalformedError):
        parameters = handshake.Parameters.unpack(data)
        assert handshake.Parameters.unpack(parameters.pack()) == parameters
    assert handshake.unpack_reason(data).isprintable()
    for packed in (data, rma.KEY_MAGIC + data):
        with contextlib.suppress(DecodeError):
            assert len(rma._unpack_key(packed)) == frames.KEY_SIZE
    for packed in (data, address.MAGIC + data):
        with contextlib.suppress(DecodeError):
            fields = address.unpack(packed)
            assert address.unpack(address.pack(*fields)) == fields


TARGETS = (fuzz_datagrams, fuzz_frames, fuzz_handshake, fuzz_packed, fuzz_objects)
