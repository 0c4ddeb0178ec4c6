"""Bytes that a peer sends and expects. A change to any of them needs a new version."""

import pytest

from aioucx.wire import datagrams, frames, handshake
from aioucx.wire.handshake import Parameters
from tests.simulation.scene import Scene, send

ID = 0x0807060504030201
PARAMETERS = Parameters(
    connection_id=ID,
    first_psn=1,
    max_datagram=1472,
    max_eager=65536,
    flow_control="credit",
    fc_wnd_size=512,
)
PACKED_PARAMETERS = (
    b"\x8a"
    b"\xadconnection_id\xcf\x08\x07\x06\x05\x04\x03\x02\x01"
    b"\xa9first_psn\x01"
    b"\xacmax_datagram\xcd\x05\xc0"
    b"\xa9max_eager\xce\x00\x01\x00\x00"
    b"\xacflow_control\xa6credit"
    b"\xabfc_wnd_size\xcd\x02\x00"
    b"\xa9worker_id\xc4\x00"
    b"\xa3tag\xc4\x00"
    b"\xa3tls\xc2\xa8declines\xc2"
)


def values(module, names):
    return [getattr(module, name) for name in names.split()]


def test_a_datagram_keeps_its_layout():
    datagram = datagrams.pack(datagrams.DATA, 2, ID, psn=3, ack=4, room=5, body=b"hi")
    assert datagram == bytes.fromhex(
        "00 1e00 01 02000000 0102030405060708 03000000 04000000 05000000 6869"
    )


def test_a_refusal_keeps_its_layout():
    datagram = handshake.Refusal(handshake.RefusalCode.CLOSING, "no").pack(ID)
    assert datagram == bytes.fromhex(
        "00 1e00 0e 02000000 0102030405060708 61554358 03000000 00000000 6e6f"
    )


def test_parameters_keep_their_layout():
    assert PARAMETERS.pack() == PACKED_PARAMETERS
    assert Parameters.unpack(PACKED_PARAMETERS) == PARAMETERS


def test_a_parameter_of_a_later_release_is_ignored():
    assert Parameters.unpack(b"\x8b" + PACKED_PARAMETERS[1:] + b"\xa3new\x01") == PARAMETERS


def test_kinds_and_flags_of_datagrams_keep_their_numbers():
    stream = "DATA PIECE ACK PING RELEASE RESET RESET_ACK ABORT UNKNOWN"
    assert values(datagrams, f"{stream} HELLO CHALLENGE CONFIRM ACCEPT REJECT") == [*range(1, 15)]
    assert values(datagrams, "ACK_NOW WANT_LEASE CONTENDED") == [0x10, 0x20, 0x40]


def test_kinds_channels_and_flags_of_frames_keep_their_numbers():
    kinds = """EAGER RTS RTR DECLINE WITHDRAW CHUNK PUT_CHUNK GET_CHUNK GRANT RECALL RETURN
        TAKEN RNR_NAK RESUME PURE_GRANT RMA_REQUEST RMA_REPLY STOP END HOLD
        EOF SHUTDOWN COMMIT BLOCKED"""
    channels = "TAG_CHANNEL STREAM_CHANNEL AM_CHANNEL AM_DATA_CHANNEL"
    flags = "PUSHED DEFERRED SLOT SOFT_REQUEST HARD_REQUEST CARRIES_GRANT"
    assert values(frames, kinds) == [*range(1, 25)]
    assert values(frames, channels) == [0x000, 0x100, 0x200, 0x300]
    assert values(frames, flags) == [1 << bit for bit in range(16, 22)]
    assert values(frames, "OK UNKNOWN_KEY OUT_OF_BOUNDS NO_RIGHT") == [0, 1, 2, 3]
    assert " ".join(frames.RMA_OPERATIONS) == "put get add and or xor swap cswap"


@pytest.mark.parametrize(
    ("layout", "fields", "expected"),
    [
        (datagrams.PIECE_HEADER, (1, 2), "01 02"),
        (frames.REPLY, (1, 2), "01 0200000000000000"),
        (frames.AM_PREFIX, (1, 2), "0100 0200000000000000"),
        (
            frames.REQUEST,
            (1, b"\xaa" * 16, 2, 3, 4, 5),
            f"01 {'aa' * 16} 0200000000000000 0300000000000000 0400000000000000 0500000000000000",
        ),
    ],
)
def test_a_body_keeps_its_layout(layout, fields, expected):
    assert layout.pack(*fields) == bytes.fromhex(expected)


@pytest.mark.parametrize(
    ("sync", "stream"),
    [
        (False, "01000000 02000000 0700000000000000 6869"),
        (
            True,
            "02000000 10000000 0700000000000000 0100000000000000 0200000000000000"
            "06000000 02000000 0100000000000000 6869",
        ),
    ],
)
def test_an_engine_sends_a_message_as_these_bytes(sync, stream):
    scene = Scene()
    scene.sent.clear()
    send(scene.near, b"hi", tag=7, sync=sync)
    scene.read(scene.far)
    sent = [x for x in scene.sent if x.kind == datagrams.DATA and x.source == scene.client.address]
    assert b"".join(each.data[datagrams.HEADER_SIZE :] for each in sent) == bytes.fromhex(stream)
