from aioucx.transport.scoreboard import Scoreboard

FIRST, NEXT = 100, 106


def test_a_gap_is_a_loss_only_after_three_later_arrivals():
    gaps = Scoreboard(FIRST)
    assert not gaps.handle_sack(0b110, NEXT, grace=0, now=0)
    assert gaps.handle_sack(0b1110, NEXT, grace=0, now=0) == 0b1
    assert gaps.pop_lost(NEXT, last_ping=0, now=0) == (FIRST, 1)
    assert not gaps.handle_sack(0b11110, NEXT, grace=0, now=0), "its repair is on its way"


def test_with_a_grace_a_gap_is_a_loss_only_when_that_is_over():
    gaps = Scoreboard(FIRST)
    assert not gaps.handle_sack(0b1110, NEXT, grace=2, now=10)
    assert gaps.lost_at == 12
    assert not gaps.poll_lost(11)
    assert gaps.poll_lost(12) == 0b1


def test_only_a_later_ping_shows_that_a_repair_was_lost_too():
    gaps, end = Scoreboard(FIRST), FIRST + 1
    assert gaps.handle_ping_answer(1, end, grace=0, now=0)
    assert gaps.pop_lost(end, last_ping=1, now=0) == (FIRST, 1)
    assert not gaps.handle_ping_answer(1, end, grace=0, now=0)
    assert gaps.handle_ping_answer(2, end, grace=0, now=0)
    assert gaps.pop_lost(end, last_ping=2, now=0) == (FIRST, 2)


def test_an_ack_too_soon_for_the_repair_shows_that_the_first_try_was_only_late():
    gaps = Scoreboard(FIRST)
    gaps.handle_sack(0b1110, NEXT, grace=0, now=10)
    gaps.pop_lost(NEXT, last_ping=0, now=10)
    assert gaps.only_late(0b1111, too_soon=9) == [FIRST]
    assert gaps.only_late(0b1111, too_soon=11) == []
