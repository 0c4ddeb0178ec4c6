from aioucx.transport.send_window import SendWindow, SentBatch

FIRST = 100


def window_of(payload):
    """One train, with two bytes to each PSN."""
    window = SendWindow(FIRST)
    window.add(
        SentBatch(FIRST, FIRST + (len(payload) + 1) // 2, 2, [payload], len(payload), 1000, 0.0)
    )
    return window


def test_a_run_is_freed_only_by_the_ack_of_its_last_psn():
    window = window_of(b"aabbc")
    assert window.advance(2) is None
    assert (window.in_flight, window.charge) == (1, 1000)
    assert window.advance(1).end_offset == 5
    assert (window.in_flight, window.charge) == (0, 0)


def test_a_gap_is_a_loss_only_after_three_later_arrivals():
    window = window_of(b"aabbccddeeff")
    assert not window.handle_sack(0b110)
    assert window.handle_sack(0b1110) == 0b1
    assert window.pop_lost(last_ping=0) == (FIRST, b"aa", 1)
    assert not window.handle_sack(0b11110), "its repair is still on its way"


def test_only_a_later_ping_shows_that_a_repair_was_lost_too():
    window = window_of(b"aab")
    window.advance(1)
    assert window.handle_ping_answer(1, window.next_psn)
    assert window.pop_lost(last_ping=1) == (FIRST + 1, b"b", 1)
    assert not window.handle_ping_answer(1, window.next_psn)
    assert window.handle_ping_answer(2, window.next_psn)
    assert window.pop_lost(last_ping=2) == (FIRST + 1, b"b", 2)
