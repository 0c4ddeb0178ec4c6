"""The fields that a view of records leaves out do not travel."""

import pickle
from collections import OrderedDict, namedtuple

import numpy as np
import pytest
from distributed import Client, Scheduler, Worker
from distributed.protocol.serialize import Serialize, ToPickle

from aioucx.integrations.dask import comm
from aioucx.integrations.dask.records import without_gaps

SECRET = b"hunter2!"
Pair = namedtuple("Pair", "first second")


def public_view():
    users = np.zeros(6, [("id", "i4"), ("password", "S8"), ("name", "S4")])
    users["id"], users["password"], users["name"] = range(6), SECRET, b"anna"
    return users[["id", "name"]]


@pytest.fixture
def sent(monkeypatch):
    """Every byte that any comm of this process sends."""
    sent, pack_frames = bytearray(), comm.pack_frames

    def record(frames):
        sent.extend(b"".join(map(bytes, frames)))
        return pack_frames(frames)

    monkeypatch.setattr(comm, "pack_frames", record)
    return sent


async def test_a_scatter_and_a_gather_send_only_the_fields_of_the_view(sent):
    local = {"protocol": "aioucx", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    async with (
        Scheduler(**local) as scheduler,
        Worker(scheduler.address, **local) as worker,
        Client(scheduler.address, asynchronous=True) as client,
    ):
        scattered = await client.scatter(view := public_view())
        assert worker.data[scattered.key].tolist() == view.tolist()
        assert (await client.submit(public_view)).tolist() == view.tolist()
    assert b"anna" in sent
    assert SECRET not in sent
    assert set(view.base["password"]) == {SECRET}


@pytest.mark.parametrize("wrap", [Serialize, ToPickle, lambda value: value])
async def test_no_form_of_view_takes_the_other_fields_along(pair, sent, wrap):
    view = public_view()
    forms = [
        view,
        view[::2],
        view[:0],
        view[0],
        view[:1].reshape(()),
        view.reshape(2, 3).T,
        view.view(np.recarray),
        np.ma.masked_array(view, mask=[True, False] * 3),
        np.broadcast_to(view, (2, 6)),
    ]
    await pair[0].write([wrap(form) for form in forms])
    for form, got in zip(forms, await pair[1].read(), strict=True):
        assert (got.dtype, got.tolist()) == (form.dtype, form.tolist())
    assert SECRET not in sent


@pytest.mark.parametrize("wrap", [Serialize, ToPickle])
async def test_a_view_is_found_in_nested_containers(pair, sent, wrap):
    view = public_view()
    await pair[0].write({"data": wrap([1, {"a": (2, OrderedDict(b=Pair(3, view)))}])})
    assert (await pair[1].read())["data"][1]["a"][1]["b"].second.tolist() == view.tolist()
    assert SECRET not in sent


def test_only_containers_are_copied_even_if_they_hold_themselves():
    message = [view := public_view(), other := object(), plain := np.arange(3)]
    message.append(message)
    cleared = without_gaps(message)
    assert SECRET in pickle.dumps(message)
    assert SECRET not in pickle.dumps(cleared)
    assert list(map(id, cleared[1:])) == [id(other), id(plain), id(cleared)]
    assert message[0] is view


def test_a_message_without_gaps_is_not_copied():
    message = {"data": Serialize([np.arange(3), public_view().base, np.array([None])])}
    assert without_gaps(message) is message
