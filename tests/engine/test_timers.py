import math

from aioucx.engine.timers import Timeout, Timer, Timers
from aioucx.transport.work import MAX_ITEMS


def test_a_timer_moves_only_earlier_and_fires_once():
    deadlines, fired = [], []
    timers, timer = Timers(deadlines.append), Timer(lambda *times: fired.append(times))
    for at in (5, 3, 4):
        timers.arm(timer, at)
    timers.fire(2)
    timers.fire(10)
    assert fired == [(10,)]
    assert deadlines == [5, 3, 3, math.inf]


def test_a_cancelled_timer_stays_cancelled():
    timers, timer = Timers(lambda at: None), Timer(lambda *times: None)
    timers.arm(timer, 1)
    timer.cancel()
    timers.arm(timer, 0)
    assert timers.deadline == math.inf


def test_a_crowd_of_timers_fires_in_order_over_several_calls():
    timers, fired = Timers(lambda at: None), []
    for at in reversed(range(2000)):
        timers.arm(Timer(lambda now, at=at: fired.append(at)), at)
    timers.fire(2000)
    assert len(fired) == MAX_ITEMS
    while timers.deadline < math.inf:
        timers.fire(2000)
    assert fired == list(range(2000))


def test_a_timeout_leaves_out_the_time_in_which_the_loop_stood_still():
    timers, fired = Timers(lambda at: None), []
    timers.arm(Timer(lambda now: None), 1)
    Timeout(timers, fired.append).start(10, 0)
    timers.fire(31)
    assert (fired, timers.deadline, timers.clock(31)) == ([], 40, 1)
    timers.fire(40)
    assert fired == [40]


def test_a_timeout_that_starts_just_after_a_stall_is_not_lengthened_by_it():
    timers = Timers(lambda at: None)
    Timeout(timers, lambda now: None).start(1, 0)
    Timeout(timers, lambda now: None).start(10, 31)
    timers.fire(31)
    assert timers.deadline == 41


def test_a_timer_that_is_armed_in_the_past_is_no_stall():
    timers = Timers(lambda at: None)
    Timeout(timers, lambda now: None).start(10, 0)
    timers.arm(Timer(lambda now: None), 1)
    timers.fire(5)
    assert timers.deadline == 10
