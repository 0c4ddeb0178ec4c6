"""A simple model of the promises: what was sent, and what may therefore be received or raised."""

from dataclasses import dataclass, field
from itertools import count

from aioucx.errors import (
    EndpointClosedError,
    EndpointResetError,
    PeerLostError,
    PeerTimeoutError,
    WithdrawnError,
)
from aioucx.protocol.flow import SLOTS
from aioucx.wire.frames import TAG_CHANNEL

FINGERPRINT_SIZE = 8
LIVE = ("pending", "accepted")


@dataclass(eq=False)
class Pair:
    """The two ends of one connection, and all that was done to disturb it."""

    ends: list = field(default_factory=list)
    events: set = field(default_factory=set)


@dataclass(eq=False)
class Letter:
    """One message that was given to `send`."""

    sender: "End"
    generation: int
    channel: int
    tag: int
    data: bytes
    sent_at: int
    state: str = "pending"  # then "accepted", "cancelled" or "failed"
    send: object = None  # its operation, which may fail while its task is frozen
    flushed: bool = False
    taker: "Wish | None" = None

    def __repr__(self):
        what = f"{len(self.data)} bytes, tag {self.tag:#x}, channel {self.channel:#x}"
        return f"<letter {self.sent_at} from {self.sender}.{self.generation}: {what}, {self.state}>"


@dataclass(eq=False)
class Wish:
    """One receive or claim. Without an `end` it is a worker's."""

    node: object
    end: "End | None"
    channel: int
    tag: int
    mask: int
    posted_at: int
    generations: dict  # of the node's ends, when it was posted
    left_at: float = float("inf")

    def __repr__(self):
        what = f"tag {self.tag:#x}, mask {self.mask:#x}, channel {self.channel:#x}"
        return f"<wish {self.posted_at} at {self.end or self.node.address[0]}: {what}>"

    def fits(self, letter):
        receiver = letter.sender.peer
        return (
            (self.end is receiver if self.end else self.node is receiver.node)
            and self.channel == letter.channel
            and not (self.tag ^ letter.tag) & self.mask
        )


class End:
    """One side of a connection."""

    def __init__(self, node, connection, pair, name):
        self.node = node
        self.connection = connection
        self.pair = pair
        self.name = name
        self.letters = {}  # those that it sent, by fingerprint, in order
        self.has_failed = False  # its handler did, so the end is not clean
        self.closed_unread = False  # its close timed out on a peer that did not read
        self.heard_of_loss = False
        self.eof_at = float("inf")  # when it was first known to send no more
        self.peer = pair.ends[0] if pair.ends else None
        if self.peer:
            self.peer.peer = self
        pair.ends.append(self)

    def __repr__(self):
        return self.name

    @property
    def closed_here(self):
        return self.connection.discarded

    @property
    def is_open(self):
        return self.node.alive and self.connection.cause is None

    @property
    def peer_is_over(self):
        return not self.peer or self.peer.connection.ended or not self.peer.node.alive

    def current_letters(self, generation):
        return [each for each in self.letters.values() if each.generation == generation]


def fingerprint(channel, tag, data):
    return channel, tag, len(data), bytes(data[:FINGERPRINT_SIZE])


class Model:
    """Is told all that the applications do and see, and asserts that it keeps the promises."""

    def __init__(self, impatient):
        self.ends = {}  # by connection
        self.wishes = []
        self.draining = False  # every application reads all that it can
        self._impatient = impatient  # time-outs are so short that the faults can outlast them
        self._pairs = {}
        self._clients = set()
        self._tick = count().__next__

    def opened(self, node, connection, accepted):
        if accepted:
            client = node, connection.peer.connection_id
            assert client not in self._clients, "one handshake opened two connections"
            self._clients.add(client)
        pair = self._pairs.setdefault(connection.id ^ connection.peer.connection_id, Pair())
        name = f"{node.address[0]}/{list(self._pairs.values()).index(pair)}{'cs'[accepted]}"
        end = self.ends[connection] = End(node, connection, pair, name)
        return end

    def sent(self, end, channel, tag, data):
        """A new letter, or `None` if it could not be told from an earlier one."""
        key = fingerprint(channel, tag, data)
        if key not in end.letters:
            generation = end.connection.generation
            end.letters[key] = Letter(end, generation, channel, tag, data, self._tick())
            return end.letters[key]

    def posted(self, node, end, channel, tag, mask):
        generations = {each: each.connection.generation for each in node.ends}
        self.wishes.append(Wish(node, end, channel, tag, mask, self._tick(), generations))
        return self.wishes[-1]

    def left(self, wish):
        wish.left_at = self._tick()

    def identify(self, wish, end, tag, data):
        letter = end.peer and end.peer.letters.get(fingerprint(wish.channel, tag, data))
        assert letter, f"{wish} got {len(data)} bytes with tag {tag:#x} that nobody sent"
        assert letter.data == data, f"{wish} got {letter} damaged"
        return letter

    def received(self, wish, letter):
        assert letter.taker is None, f"{letter} arrived twice"
        assert wish.fits(letter), f"{wish} got {letter}"
        generation = wish.generations.get(letter.sender.peer, 0)
        assert letter.generation >= generation, f"{wish} got {letter} from a past epoch"
        assert not wish.end or letter.generation == generation, f"{wish} outlived a reset"
        letter.taker = wish
        self._check_order(wish, letter)

    def accepted(self, letter):
        assert letter.sent_at < letter.sender.eof_at, f"{letter} was accepted behind an EOF"
        letter.state = "accepted"

    def sends_no_more(self, end):
        end.eof_at = min(end.eof_at, self._tick())

    def met_eof(self, wish):
        """A receive ends at an EOF only if other receives hold all that came before."""
        sender = wish.end.peer
        self.sends_no_more(sender)
        letters = sender.current_letters(wish.generations[wish.end])
        passed = [x for x in letters if wish.fits(x) and not (x.taker or self._may_be_missing(x))]
        rivals = [
            each
            for each in self.wishes
            if each is not wish and each.left_at > wish.posted_at and any(map(each.fits, passed))
        ]
        assert len(passed) <= len(rivals), f"{wish} met an EOF before {passed}"

    def matched(self, letter):
        """A send that has to wait for a receive has returned."""
        assert letter.sender.peer and any(
            wish.fits(letter) and wish.left_at > letter.sent_at for wish in self.wishes
        ), f"the rendezvous of {letter} ended with no receive"

    def raised(self, end, error, claimed=False):
        """Every error needs something that explains it."""
        events = end.pair.events
        if isinstance(error, EndpointResetError):
            explained = "reset" in events
        elif isinstance(error, EndpointClosedError):
            explained = events & {"close", "abort", "eof"}
            if end.peer and end.peer.has_failed and not (end.closed_here or "eof" in events):
                assert error.args != end.connection.cause.args, f"{end} took a failure for a close"
        elif isinstance(error, PeerTimeoutError):
            by_close = "close_timeout" in str(error)
            end.closed_unread |= by_close and self._was_not_read(end)
            gave_up = "forced close" in events or (by_close and end.closed_unread)
            explained = self._impatient or gave_up or self._ended_elsewhere(end)
        elif isinstance(error, PeerLostError):
            # An end marker gets only so many tries, so faults can turn a close into a loss.
            lost = self._impatient or not end.peer or events & {"abort", "kill", "rough close"}
            lost = lost or (end.peer and end.peer.connection.closing.fault)
            lost = lost or "refusing move" in events or self._ended_elsewhere(end)
            explained = lost and "gave up on" not in str(error)
        else:
            explained = claimed and isinstance(error, WithdrawnError)
        assert explained, f"{end} raised {error!r} after {events or 'nothing'}"

    def check_nothing_is_held_up(self):
        """Once all is quiet, a receive waits only if credit allows its message to."""
        for wish in self.wishes:
            if wish.left_at < float("inf") or not wish.node.alive:
                continue
            if wish.node.config.flow_control != "credit":
                continue
            for end in [wish.end] if wish.end else wish.node.ends:
                if end.is_open and end.peer and not self._was_left_behind(end):
                    letters = end.peer.current_letters(end.connection.generation)
                    unread = [x for x in letters if not x.taker and x.state in LIVE]
                    for place, letter in enumerate(unread):
                        due = letter.state == "accepted" or place < SLOTS - end.node.claims
                        assert not (due and wish.fits(letter)), f"{wish} still waits for {letter}"

    def unaware(self):
        """The ends that are open, though their peer has moved and ended."""
        ends = self.ends.values()
        return [end for end in ends if end.is_open and end.peer and self._was_left_behind(end)]

    def undelivered(self):
        """The letters that the promises owe to a receiver that reads all it can."""
        for end in self.ends.values():
            if end.peer and end.node.alive and not end.closed_here:
                for letter in end.peer.current_letters(end.connection.generation):
                    owed = letter.flushed or (end.is_open and letter.state == "accepted")
                    if owed and not letter.taker:
                        yield letter

    def _ended_elsewhere(self, end):
        """Whether the peer has ended at an address that was not heard in time, or both moved."""
        return "move" in end.pair.events and (end.peer_is_over or end.peer.node is end.node)

    def _was_left_behind(self, end):
        """Whether the peer has ended, and this end still sends to an earlier address of it."""
        node = end.peer.node
        is_stale = end.connection.address != node.network.address_of(node.address)
        return "move" in end.pair.events and end.peer_is_over and is_stale

    def _was_not_read(self, end):
        """Whether a close has a message that no receive of the peer is waiting for."""
        return not self.draining and any(
            not any(wish.fits(letter) and wish.left_at == float("inf") for wish in self.wishes)
            for letter in end.current_letters(end.connection.generation)
            if end.peer and not letter.taker and letter.state in ("pending", "failed")
        )

    def _check_order(self, wish, letter):
        """An earlier letter is passed over only while another receive holds it."""
        sender, receiver = letter.sender, letter.sender.peer
        earlier = [
            each
            for each in sender.current_letters(letter.generation)
            if each.sent_at < letter.sent_at and wish.fits(each)
        ]
        # A receive whose message goes away looks again, by when later receives have had theirs.
        looked_again = (
            not wish.end or receiver.connection.cause or any(map(self._is_given_up, earlier))
        )
        passed = [
            each
            for each in earlier
            if not self._may_be_missing(each)
            and (not each.taker or (each.taker.posted_at > wish.posted_at and not looked_again))
        ]
        if passed:
            rivals = [
                each
                for each in self.wishes
                if each is not wish
                and each.left_at > wish.posted_at
                and (looked_again or each.posted_at < wish.posted_at)
                and any(map(each.fits, passed))
            ]
            assert len(passed) <= len(rivals), f"{wish} got {letter} before {passed}"

    def _is_given_up(self, letter):
        """Its send may have failed before its task has run again."""
        return letter.state in ("cancelled", "failed") or (letter.send and letter.send.error)

    def _may_be_missing(self, letter):
        receiver = letter.sender.peer
        if self._is_given_up(letter):
            return True
        if letter.flushed and not receiver.closed_here:
            return False
        if receiver.connection.generation != letter.generation or receiver.closed_here:
            return True
        # After the end, an accepted message leaves an error in its place, but not for a worker.
        return receiver.connection.cause is not None and (
            letter.state == "pending"
            or receiver.heard_of_loss
            or (letter.channel == TAG_CHANNEL and any(not each.end for each in self.wishes))
        )
