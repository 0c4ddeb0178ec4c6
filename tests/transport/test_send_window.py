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


def test_the_scoreboard_lasts_only_until_its_gap_closes():
    window = window_of(b"aabbc")
    assert window.gaps is None
    window.open_gaps().handle_sack(0b110, window.next_psn, grace=0, now=0)
    assert (window.in_flight, window.beyond_gap) == (0, 2)
    assert [window.payload_of(psn) for psn in (FIRST, FIRST + 2)] == [b"aa", b"c"]
    window.advance(3)
    assert window.gaps is None
