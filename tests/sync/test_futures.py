"""`isend`, `irecv` and their forms for buffers and objects."""

import concurrent.futures
import queue
import threading

import numpy as np
import pytest

import aioucx
from tests.aio.waiting import block_until

MIB = 1024 * 1024


def test_transfers_finish_while_nobody_waits_and_let_go_of_their_buffers(pair):
    client, server = pair
    data, buffer = bytearray(b"x" * 8 * MIB), bytearray(8 * MIB)
    send, receive = client.isend(data, 1), server.irecv_into(buffer, 1)
    assert isinstance(send, concurrent.futures.Future)
    block_until(send.done)
    block_until(receive.done)
    with receive.result().data as view:  # without the GIL, a mere `del` may free it only later
        assert view == buffer == data
    del receive
    data.clear()
    buffer.clear()


def test_receives_match_in_the_order_of_posting(pair):
    client, server = pair
    receives = [server.irecv(), server.worker.irecv(), server.worker.irecv_into(bytearray(9))]
    sends = [client.isend(b"%d" % number) for number in range(3)]
    assert not concurrent.futures.wait(sends + receives).not_done
    assert [bytes(each.result().data) for each in receives] == [b"0", b"1", b"2"]
    assert {each.result().endpoint for each in receives} == {server}


def test_a_result_s_time_out_only_stops_the_waiting(pair):
    client, server = pair
    receive = server.irecv()
    for timeout in 0.01, 0, -1:
        with pytest.raises(TimeoutError):
            receive.result(timeout)
    client.send(b"late")
    assert receive.result().data == b"late" and not receive.cancel()


def test_cancelling_takes_the_operation_back_and_wakes_those_who_wait(pair, aside):
    client, server = pair
    send, receive = client.isend(data := bytearray(MIB), 1), server.irecv(2)
    waiting = aside(receive.result)
    assert send.cancel() and receive.cancel() and receive.cancel()
    data.clear()
    assert isinstance(waiting.exception(), concurrent.futures.CancelledError)
    assert not concurrent.futures.wait([send, receive]).not_done
    client.send(b"for another", 2)
    client.flush()
    assert server.recv().data == b"for another"


def test_bad_arguments_raise_at_once_and_other_errors_are_the_future_s(pair):
    client, server = pair
    with pytest.raises(TypeError, match="writable"):
        server.irecv_into(b"read-only")
    short, ended = server.irecv(max_size=1), server.irecv()
    client.send(b"too long")
    client.close()
    assert isinstance(short.exception(), aioucx.TruncatedError)
    assert isinstance(ended.exception(), aioucx.EndpointClosedError)
    assert isinstance(client.isend(b"").exception(0), aioucx.EndpointClosedError)


def test_a_callback_may_block_and_call_back_in_without_stopping_anything(pair):
    client, server = pair
    answers = queue.Queue()
    server.irecv(1).add_done_callback(lambda _: 1 / 0)
    server.irecv(2).add_done_callback(
        lambda _: answers.put((threading.current_thread().name, server.irecv(4).result().data))
    )
    third = server.irecv(3)
    for tag in 1, 2, 3:
        client.send(b"", tag)
    block_until(third.done)
    client.send(b"at last", 4)
    assert answers.get() == (f"aioucx {server._driver.name} callbacks", b"at last")


@pytest.mark.parametrize("size", [3, MIB])
def test_objects_travel_by_futures_which_let_go_of_their_arrays(pair, size):
    client, server = pair
    weights = np.arange(size)
    receive, send = server.irecv_obj(0x10, mask=0xF0), client.isend_obj({"w": weights}, 0x1F)
    block_until(lambda: send.done() and receive.done())
    assert send.result() is None
    weights.resize(1)  # which raises if anything still holds it
    assert (receive.result()["w"] == np.arange(size)).all()


def test_a_bad_value_raises_at_once_and_a_bad_message_is_the_future_s_error(pair):
    client, server = pair
    with pytest.raises(TypeError, match="object"):
        client.isend_obj(object())
    garbled, short, good = server.irecv_obj(), server.irecv_obj(max_size=1), server.irecv_obj()
    client.send(b"\xc1")
    client.send_obj("too long")
    client.send_obj("next")
    assert isinstance(garbled.exception(), aioucx.DecodeError)
    assert isinstance(short.exception(), aioucx.TruncatedError)
    assert good.result() == "next"


def test_cancelled_futures_send_no_object_and_lose_none(pair):
    client, server = pair
    assert server.irecv_obj().cancel() and client.isend_obj(np.zeros(MIB)).cancel()
    client.send_obj("kept")
    assert server.irecv_obj().result() == "kept"
