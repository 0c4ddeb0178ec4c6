"""How a group forms, and what it says when it cannot."""

import asyncio

import pytest

import aioucx
from aioucx import Config, ConfigError, ConnectError, PeerLostError
from aioucx.group.environment import Place, find_place
from tests.certificates import key_file
from tests.group.ranks import on_each, outcomes

MASTER = {"MASTER_ADDR": "node1", "MASTER_PORT": "29500"}
TORCHRUN = {"RANK": "1", "WORLD_SIZE": "4", "TORCHELASTIC_RUN_ID": "t"}
OPEN_MPI = {"OMPI_COMM_WORLD_RANK": "2", "OMPI_COMM_WORLD_SIZE": "5", "PMIX_NAMESPACE": "o"}
PMI = {"PMI_RANK": "3", "PMI_SIZE": "6"}
SLURM = {"SLURM_PROCID": "0", "SLURM_NTASKS": "7", "SLURM_JOB_ID": "8", "SLURM_STEP_ID": "9"}


@pytest.mark.parametrize(
    ("variables", "rank", "size", "job"),
    [
        (SLURM | PMI | OPEN_MPI | TORCHRUN, 1, 4, "t"),
        (SLURM | PMI | OPEN_MPI | {"RANK": "1", "WORLD_SIZE": ""}, 2, 5, "o"),
        (SLURM | PMI, 3, 6, ""),
        (SLURM, 0, 7, "8.9"),
        ({"RANK": ' "1" ', "WORLD_SIZE": "4\r", "MASTER_ADDR": " 'node1'"}, 1, 4, ""),
    ],
)
def test_the_first_launcher_that_has_set_both_decides(variables, rank, size, job):
    place = find_place(None, None, None, MASTER | variables)
    assert place == Place(rank, size, ("node1", 29500), job)


@pytest.mark.parametrize("address", [("::1", 7), ["[::1]", "7"], " [::1]:7 "])
def test_arguments_beat_variables(address):
    assert find_place(0, None, address, MASTER | TORCHRUN) == Place(0, 4, ("::1", 7), "t")


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        (MASTER, "aioucx run"),
        (MASTER | {"PMI_RANK": "1"}, "PMI_RANK is set, but PMI_SIZE is not"),
        (MASTER | TORCHRUN | {"RANK": "one"}, "RANK is 'one'"),
        (MASTER | TORCHRUN | {"RANK": "4"}, "RANK is '4', and must be .* from 0 to 3"),
        (MASTER | SLURM | {"SLURM_NTASKS": "0"}, "SLURM_NTASKS is '0'"),
        (MASTER | TORCHRUN | {"MASTER_PORT": "70000"}, "MASTER_PORT is '70000'"),
        (TORCHRUN, "export MASTER_ADDR=.* MASTER_PORT=29500"),
        (TORCHRUN | {"MASTER_ADDR": "node1"}, "export MASTER_PORT=29500"),
    ],
)
def test_a_missing_or_malformed_variable_is_named(variables, cause):
    with pytest.raises(ConfigError, match=cause):
        find_place(None, None, None, variables)


@pytest.mark.parametrize("address", ["node1", ("node1",), 7, ("node1", 0), ("", 7)])
def test_a_malformed_address_is_named(address):
    with pytest.raises(ConfigError, match="address"):
        find_place(0, 2, address, {})


@pytest.mark.parametrize(
    ("ranks", "given", "used"), [("1", "auto", "auto"), ("9999", "auto", 0), ("9999", 0.001, 0.001)]
)
async def test_ranks_that_share_cores_poll_only_if_told_to(join, monkeypatch, ranks, given, used):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", ranks)
    group = await join(rank=0, size=1, config=Config(poll_time=given))
    assert group[0].worker.config.poll_time == used


async def test_a_key_file_that_the_config_turns_off_stays_off(make_group, monkeypatch):
    monkeypatch.setenv("AIOUCX_KEY_FILE", str(key_file()))
    groups = await make_group(2, key_file="")
    assert groups[0][1].cipher is None


async def test_a_lone_rank_needs_no_address(join):
    assert await (await join(rank=0, size=1)).allgather("alone") == ["alone"]


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
async def test_ranks_of_both_apis_may_start_long_before_rank_0(join, address, host):
    options = {"size": 3, "address": (host, address[1]), "config": Config(connect_timeout=0.3)}
    early = asyncio.gather(join("asyncio", rank=1, **options), join("blocking", rank=2, **options))
    await asyncio.wait([early], timeout=0.4)
    groups = [await join(rank=0, **options), *await early]
    assert await on_each(groups, lambda group: group.allgather(group.rank)) == [[0, 1, 2]] * 3
    assert all(group[0].worker.host in ("127.0.0.1", "::1") for group in groups)


async def test_one_address_serves_one_group_after_another(join, address):
    async def join_thrice(rank):
        groups = [await join(rank=rank, size=3, address=address) for _ in range(3)]
        return [await group.broadcast(index) for index, group in enumerate(groups)]

    assert await on_each(range(3), join_thrice) == [[0, 1, 2]] * 3


@pytest.mark.parametrize(
    ("timeouts", "named"),
    [({0: 1, 2: 60}, "rank 1, rank 3"), ({0: 60, 2: 1}, "rank 1, rank 3"), ({1: 0.1}, "rank 0")],
)
async def test_a_rank_that_never_comes_is_named_at_every_other(join, address, timeouts, named):
    def attempt(rank):
        return join(rank=rank, size=4, address=address, timeout=timeouts[rank])

    for error in await outcomes(timeouts, attempt):
        assert isinstance(error, TimeoutError) and str(error).startswith(f"{named} did not join")


@pytest.mark.parametrize(
    ("places", "cause"),
    [
        ([(0, 3), (1, 3), (1, 3)], "two processes have joined as rank 1"),
        ([(0, 2), (1, 3)], "rank 1 has a group size of 3, and rank 0 of 2"),
    ],
)
async def test_ranks_that_contradict_each_other_are_named(join, address, places, cause):
    for error in await outcomes(places, lambda at: join(rank=at[0], size=at[1], address=address)):
        assert isinstance(error, ConfigError) and str(error) == cause


async def start_rank_0(join, address, **options):
    """Returns its task once it listens, with a connection that has said nothing."""
    first = asyncio.create_task(join(rank=0, address=address, **options))
    return first, await aioucx.connect(*address, wait=True, config=options.get("config"))


async def test_another_job_or_a_stranger_is_sent_away_and_does_no_harm(join, address, monkeypatch):
    first, stranger = await start_rank_0(join, address, size=2)
    async with stranger:
        await stranger.send(b"\xc1", 1)
        await stranger.send(bytes(5000), 1)
        with pytest.raises(ConnectError, match="another rank 0"):
            await join(rank=0, size=2, address=address)
        with monkeypatch.context() as patch, pytest.raises(ConfigError, match="another job"):
            for name, value in (TORCHRUN | {"WORLD_SIZE": "2"}).items():
                patch.setenv(name, value)
            await join(address=address)
        groups = [await join(rank=1, size=2, address=address), await first]
    assert await on_each(groups, lambda group: group.allgather(group.rank)) == [[0, 1]] * 2


async def test_a_rank_without_the_key_is_refused_at_once(join, address):
    config = Config(key_file=key_file())
    first, keyed = await start_rank_0(join, address, size=2, config=config)
    await keyed.close()
    with pytest.raises(aioucx.TlsRefusedError, match="rank 1 cannot reach rank 0"):
        await join(rank=1, size=2, address=address)
    await asyncio.gather(join(rank=1, size=2, address=address, config=config), first)


async def test_a_rank_that_goes_while_the_group_forms_is_named(join, address):
    first, line = await start_rank_0(join, address, size=3)
    hello = {"job": "", "rank": 2, "size": 3, "ports": [1, 1], "timeout": 60.0, "time_left": 60.0}
    async with line:
        await line.send_obj(hello, 1)
        second = asyncio.create_task(join(rank=1, size=3, address=address))
        await line.recv()  # the table
    for error in await outcomes([first, second], lambda task: task):
        assert isinstance(error, PeerLostError) and "rank 2 was lost" in str(error)


async def test_a_cancelled_join_leaves_no_task_and_frees_the_port(address):
    tasks = asyncio.all_tasks()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(aioucx.join(rank=0, size=2, address=address), 0.05)
    assert asyncio.all_tasks() == tasks
    aioucx.Worker(*address).abort()


@pytest.mark.parametrize("api", ["asyncio"])
async def test_a_closed_group_leaves_no_task(make_group):
    tasks = asyncio.all_tasks()
    await on_each(await make_group(3), lambda group: group.close())
    assert asyncio.all_tasks() == tasks
