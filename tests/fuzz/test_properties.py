import tracemalloc
from dataclasses import asdict
from functools import partial
from itertools import pairwise
from random import Random

import msgpack
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from aioucx.protocol.reader import FrameReader, MessageHandler
from aioucx.wire import datagrams, frames, trains
from aioucx.wire.datagrams import ACK_NOW, DATA, HEADER_SIZE, MalformedError
from aioucx.wire.handshake import Parameters
from tests.fuzz import targets
from tests.simulation import pools
from tests.simulation.scene import Scene, post

repeatable = settings(derandomize=True, database=None, deadline=None)
NOISE = Random(0).randbytes(datagrams.MAX_SIZE)
WORDS = st.integers(0, 2**64 - 1)
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.floats()
    | st.integers(-(2**63), 2**64 - 1)
    | st.text()
    | st.binary(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=4,
)
PARAMETERS = st.builds(
    Parameters,
    connection_id=WORDS,
    first_psn=st.integers(0, datagrams.WRAP),
    max_datagram=st.integers(datagrams.BASE_SIZE, datagrams.MAX_SIZE),
    max_eager=WORDS,
    flow_control=st.sampled_from(["credit", "window", "none"]),
    fc_wnd_size=st.integers(1, 2**32 - 1),
    worker_id=st.binary(max_size=8),
    tls=st.booleans(),
)


@pytest.mark.parametrize("target", targets.TARGETS)
@settings(repeatable, max_examples=200)
@given(data=st.binary(min_size=100, max_size=300) | st.binary())
def test_no_input_raises_or_harms_another_peer(target, data):
    target(data)


@repeatable
@given(PARAMETERS)
def test_parameters_survive_packing(parameters):
    assert Parameters.unpack(parameters.pack()) == parameters


@repeatable
@given(PARAMETERS, st.data())
def test_a_parameter_of_any_type_is_taken_as_it_is_or_is_malformed(parameters, data):
    fields = asdict(parameters)
    name, value = data.draw(st.sampled_from(sorted(fields))), data.draw(VALUES)
    try:
        unpacked = Parameters.unpack(msgpack.packb(fields | {name: value}))
    except MalformedError:
        return
    assert isinstance(getattr(unpacked, name), type(fields[name]))


@repeatable
@given(st.lists(st.sampled_from(["pass", "lose", "repeat"]), max_size=12), st.integers(0, 99))
def test_a_handshake_opens_one_connection_whatever_is_lost_or_repeated(fates, seed):
    scene, random, repeats = Scene(), Random(seed), []

    def drop(packet):
        fate = fates.pop() if fates else "pass"
        if fate == "repeat":
            repeats.append(packet)
        if repeats:
            late = random.choice(repeats)
            scene.network.call_at(
                scene.network.now + random.random() / 20, partial(scene.network.deliver, late)
            )
        return fate == "lose"

    scene.drop = drop
    pair = scene.connect()
    scene.drop = lambda packet: False
    scene.run()
    scene.exchange(*pair)
    assert len(scene.server.opened) == 2


class Transcript(MessageHandler):
    def __init__(self):
        self.frames = []

    def handle_message(self, message, size):
        self.handle_messages([message], size)

    def handle_messages(self, batch, size):
        assert size == sum(len(data) for _, data, _ in batch)
        self.frames += [(frames.EAGER, tag, data) for tag, data, _ in batch]

    def handle_frame(self, code, word, body, serial):
        self.frames.append((code, word, body))


@repeatable
@given(
    st.lists(st.tuples(st.sampled_from([frames.EAGER, frames.RTS]), WORDS, st.binary(max_size=40))),
    st.lists(st.integers(0, 200)),
)
def test_frames_are_the_same_wherever_datagrams_cut_them(sent, cuts):
    stream = bytearray().join(frames.FRAME.pack(c, len(body), w) + body for c, w, body in sent)
    reader = FrameReader(seen := Transcript(), seen)
    for start, stop in pairwise([0, *sorted(min(cut, len(stream)) for cut in cuts), len(stream)]):
        reader.feed(stream, start, stop)
    assert seen.frames == sent


def write_train(stride, count, last):
    payload = NOISE[: (count - 1) * (stride - HEADER_SIZE) + last]
    header = datagrams.HEADER.pack(0, stride, DATA, 1, 2, 3, 4, 5)
    parts = [payload[:100], payload[100:]]
    return payload, trains.TrainWriter().write(header, stride, parts, DATA | ACK_NOW)


def read_train(train, stride):
    return trains.TrainReader().read(train.ljust(64 * 1024), len(train), stride)


@repeatable
@given(st.integers(1200, 1488), st.integers(2, 44), st.integers(1, 1172))
@example(1472, 44, 1444)
def test_a_train_reads_back_whole_and_each_segment_is_a_datagram(stride, count, last):
    payload, train = write_train(stride, count, last)
    assert read_train(train, stride) == (DATA | ACK_NOW, payload)
    segments = [train[at : at + stride] for at in range(0, len(train), stride)]
    headers = [datagrams.HEADER.unpack_from(each) for each in segments]
    assert [header[:2] for header in headers] == list(enumerate(map(len, segments)))
    assert b"".join(each[HEADER_SIZE:] for each in segments) == payload


@repeatable
@given(st.integers(0, 4), st.integers(0, HEADER_SIZE - 1), st.integers(1, 15))
def test_datagrams_that_differ_in_a_header_are_not_one_train(segment, at, bits):
    _, train = write_train(1200, 5, 10)
    train[segment * 1200 + at] ^= bits
    assert read_train(train, 1200) is None


@pytest.mark.parametrize("flow_control", ["credit", "window"])
@pytest.mark.parametrize(
    "flags", [0, frames.PUSHED, frames.DEFERRED, frames.SLOT | frames.DEFERRED]
)
@pytest.mark.parametrize("claim", [2**26, 2**32 - 1])
def test_no_claimed_length_is_allocated(flow_control, flags, claim):
    scene = Scene(flow_control=flow_control, recv_budget="4 GiB")
    scene.client.freeze()
    post(scene.far, tag=1)
    stream = b"".join(
        frames.FRAME.pack(frames.RTS | flags, 16, id) + frames.ANNOUNCEMENT.pack(id, claim)
        for id in (1, 2)
    )
    stream += frames.FRAME.pack(frames.CHUNK, claim, 1) + b"a few bytes"
    tracemalloc.start()
    try:
        scene.deliver(scene.forge(DATA, scene.far.epoch.receive_stream.expected, body=stream))
        for kind in b"\xc6\xdb\xdd\xdf":  # msgpack's long bytes, string, array and map
            targets.fuzz_packed(bytes([kind]) + claim.to_bytes(4))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 2**20
    scene.far.abort()
    pools.check_whole(scene.server)
