"""A blocking worker's regions serve peers at any time."""

from array import array

from tests.aio.waiting import block_until

MIB = 1024 * 1024


def test_a_region_changes_while_its_owner_makes_no_call(pair, aside):
    client, server = pair
    with server.worker.map_memory(memory := bytearray(MIB)) as region:
        putting = aside(client.put, b"x" * MIB, region.key)
        block_until(lambda: memory.count(b"x") == MIB)
        putting.result()
        client.get(buffer := bytearray(MIB), region.key)
    assert buffer == memory


def test_atomics_of_many_threads_apply_once_while_the_owner_waits(pair, aside):
    def count():
        return [client.atomic("add", key, 0, 1) for _ in range(50)]

    client, server = pair
    key, waiting = server.worker.map_memory(counter := array("Q", [0])).key, aside(server.recv)
    olds = [old for each in [aside(count) for _ in range(4)] for old in each.result()]
    assert sorted(olds) == list(range(200)) and counter[0] == 200
    client.send(b"")
    waiting.result()
