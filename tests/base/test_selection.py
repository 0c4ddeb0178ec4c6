"""The switch to rendezvous, found from outside by the counters alone."""

import asyncio
import contextlib

import pytest

import aioucx

pytestmark = pytest.mark.costly

ALWAYS_EAGER = 65_536
LARGEST_EAGER = 4 << 20  # a sixteenth of the default budget
LINES = {
    "eager_overhead": "10us",
    "eager_bandwidth": "1 GB/s",
    "rndv_overhead": "500us",
    "rndv_bandwidth": "2 GB/s",
}
DATA = memoryview(bytes(2 * LARGEST_EAGER))


@contextlib.asynccontextmanager
async def connected(api, *, peer_budget="64 MiB", **settings):
    async with (
        await api.listen(config=aioucx.Config(recv_budget=peer_budget)) as listener,
        await api.connect("127.0.0.1", listener.port, config=aioucx.Config(**settings)) as ep,
    ):
        yield ep, await listener.accept()


async def send_tagged(sender, receiver, data):
    await asyncio.gather(sender.send(data), receiver.recv())


async def send_active(sender, receiver, data):
    handled = asyncio.Event()

    async def handle(message):
        await message.fetch()
        handled.set()

    receiver.worker.set_am_handler(1, handle)
    await sender.send_am(1, data)
    await handled.wait()


async def goes_by_rendezvous(pair, size, send):
    before = pair[0].stats()
    await send(*pair, DATA[:size])
    after = pair[0].stats()
    counts = after.eager_sends - before.eager_sends, after.rndv_sends - before.rndv_sends
    assert counts in [(1, 0), (0, 1)]
    return counts == (0, 1)


async def observed_switch(api, send=send_tagged, **settings):
    """The smallest size that goes by rendezvous, which the table must give too."""
    async with connected(api, **settings) as pair:
        low, high = 0, len(DATA)
        while low < high:
            middle = (low + high) // 2
            if await goes_by_rendezvous(pair, middle, send):
                high = middle
            else:
                low = middle + 1
        last = pair[0].protocol_table()[-1]
    assert (last.protocol, last.start, last.stop) == ("rendezvous", low, None)
    return low


@pytest.mark.parametrize(
    "send", [send_tagged, pytest.param(send_active, marks=pytest.mark.only_asyncio)]
)
@pytest.mark.parametrize(
    ("perf_diff", "about"), [(-20, 1_475_000), (0, 980_000), (20, 650_000), (90, 65_537)]
)
async def test_the_switch_follows_the_crossover_formula(api, perf_diff, about, send):
    k = 1 - perf_diff / 100
    crossover = (k * 500e-6 - 10e-6) / (1 / 1e9 - k / 2e9)
    held = min(max(crossover, ALWAYS_EAGER + 1), LARGEST_EAGER + 1)
    switch = await observed_switch(api, send, rndv_perf_diff=perf_diff, **LINES)
    assert switch == pytest.approx(held, abs=1.5)
    assert switch == pytest.approx(about, abs=1.5)


async def test_with_the_default_lines_a_larger_perf_diff_never_raises_the_switch(api):
    switches = [await observed_switch(api, rndv_perf_diff=diff) for diff in (-20, 0, 20, 90)]
    assert switches == sorted(switches, reverse=True)
    assert LARGEST_EAGER + 1 >= switches[0] > switches[-1] == ALWAYS_EAGER + 1


@pytest.mark.parametrize("typed", ["8k", "8KB", "8 KiB", " 8192 ", "intra:8k,inter:64k"])
async def test_a_threshold_switches_at_exactly_that_size(api, typed):
    assert await observed_switch(api, rndv_thresh=typed) == 8192


async def test_a_threshold_of_zero_sends_even_an_empty_message_by_rendezvous(api):
    assert await observed_switch(api, rndv_thresh=0) == 0


@pytest.mark.parametrize("settings", [{"rndv_thresh": "inf"}, {"rndv_thresh": "1g"}, LINES])
async def test_the_peers_budget_caps_the_eager_size(api, settings):
    assert await observed_switch(api, peer_budget="8 MiB", **settings) == (8 << 20) // 16 + 1


async def test_the_table_covers_every_size_once(api):
    async with connected(api, mtu=1500) as (ep, _):
        table = ep.protocol_table()
    assert [row.protocol for row in table] == ["eager-single", "eager-multi", "rendezvous"]
    assert [row.start for row in table] == [0, *(row.stop + 1 for row in table[:-1])]
    assert table[0].stop < 1500


async def test_the_table_says_what_set_the_switch(api):
    reasons = set()
    for settings in (
        LINES,
        LINES | {"rndv_perf_diff": 90},
        LINES | {"peer_budget": "8 MiB"},
        {"rndv_thresh": "8k"},
    ):
        async with connected(api, **settings) as (ep, _):
            reasons.add(ep.protocol_table()[-1].reason)
    assert len(reasons) == 4
