import math

from aioucx.engine.timers import MAX_FIRED, Timer, Timers


def test_a_timer_moves_only_earlier_and_fires_once_with_its_lateness():
    deadlines, fired = [], []
    timers, timer = Timers(deadlines.append), Timer(lambda *times: fired.append(times))
    for at in (5, 3, 4):
        timers.arm(timer, at)
    timers.fire(2)
    timers.fire(10)
    assert fired == [(10, 7)]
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
        timers.arm(Timer(lambda now, late: fired.append(now - late)), at)
    timers.fire(2000)
    assert len(fired) == MAX_FIRED
    while timers.deadline < math.inf:
        timers.fire(2000)
    assert fired == list(range(2000))
