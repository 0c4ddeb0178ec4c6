"""A parameter that a peer does not send has its default."""

import dataclasses

import msgpack

from aioucx.wire.handshake import Parameters

FIRST_RELEASE = {
    "connection_id": 1,
    "first_psn": 1,
    "max_datagram": 1472,
    "max_eager": 65536,
    "flow_control": "credit",
    "fc_wnd_size": 512,
    "worker_id": b"",
    "required": [],
}


def test_parameters_added_since_the_first_release_have_their_defaults():
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Later(Parameters):
        colour: str = "plain"

    parameters = Later.unpack(msgpack.packb(FIRST_RELEASE))
    assert (parameters.features, parameters.colour) == ((), "plain")
