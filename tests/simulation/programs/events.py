"""Publish-subscribe: slow subscribers, retained events, and publishers that come and go."""

import asyncio
import contextlib
from dataclasses import dataclass, field

import aioucx
from aioucx import pubsub
from tests.simulation.programs.servers import PORT, Servers

PLAIN = "a.tick", "b.tick"
RETAINED = "a.1", "a.2", "b.1"
LAST = "last"


@dataclass
class Edition:
    """One life of the publisher. An event's value is its edition, its number, and some noise."""

    publisher: pubsub.Publisher
    backlog: int
    log: list = field(default_factory=list)  # each event's topic and noise
    retained: dict = field(default_factory=dict)  # each topic's number
    is_open: bool = True


@dataclass
class Reader:
    host: str
    prefixes: tuple
    subscription: pubsub.Subscription | None = None
    has_changed: bool = False  # its prefixes, so that the model cannot count for it
    previous: tuple | None = None  # the last event's edition and number
    is_live: bool = False  # it is past the retained events that this connection began with
    state: dict = field(default_factory=dict)


class Events:
    ACTIONS = {  # noqa: RUF012
        "publish": 5,
        "subscribe": 1,
        "change_prefixes": 0.7,
        "crash_publisher": 0.4,
        "restart_publisher": 0.7,
        "move_publisher": 0.3,
    }

    def __init__(self, story):
        self.story, self.random = story, story.random
        self._servers = Servers(story, "news", self._serve, 1)
        self._editions = []
        self._readers = []
        self._tasks = []
        self._changes = []

    def start(self):
        self._servers.start()
        self.do_subscribe()

    async def finish(self):
        """However slow it was, each subscriber ends with the last publisher's retained state."""
        await self.story.join(self._changes)
        while not all(task.done() for task in self._tasks):
            await asyncio.sleep(self.story.delay)  # so that no restart is still to come
            if (edition := self._current()) and LAST not in edition.retained:
                self._publish(edition, LAST)
            await asyncio.wait(self._tasks, timeout=0.5)
        await self._servers.stop()

    def do_publish(self):
        if edition := self._current():
            for _ in range(self.random.choice((1, 3, 12))):
                self._publish(edition, self.random.choice(PLAIN * 2 + RETAINED))
            for each in edition.publisher.stats().subscribers:
                most = edition.backlog + 2 * len(RETAINED)
                assert each.queued <= most, f"{each.queued} events wait for one subscriber"

    def do_subscribe(self):
        prefixes = self.random.choice((("a.", "b."), ("a.",), ("a.", "a.t", "b.1")))
        self._readers.append(reader := Reader(self.story.new_host(), (*prefixes, LAST)))
        cancellable = len(self._readers) > 1
        self._tasks.append(self.story.spawn(reader.host, self._follow(reader), cancellable))

    def do_change_prefixes(self):
        reader = self.random.choice(self._readers)
        if reader.subscription is not None:
            self._changes.append(self.story.spawn(reader.host, self._change(reader)))

    def do_crash_publisher(self):
        self._servers.crash()

    def do_restart_publisher(self):
        self._servers.restart()

    def do_move_publisher(self):
        self._servers.move()

    def _current(self):
        if self._editions and (edition := self._editions[-1]).is_open:
            return None if edition.publisher.worker.closed else edition

    def _publish(self, edition, topic):
        number, noise, retain = len(edition.log), self.story.noise()[:20_000], topic not in PLAIN
        edition.publisher.publish(topic, [len(self._editions) - 1, number, noise], retain=retain)
        edition.log.append((topic, noise))
        if retain:
            edition.retained[topic] = number

    async def _serve(self, host, stop):
        backlog, config = self.random.choice((2, 5, 1000)), self.story.config()
        async with await pubsub.serve(host, PORT, backlog=backlog, config=config) as publisher:
            edition = Edition(publisher, backlog)
            if not stop.done():
                self._editions.append(edition)
            try:
                grace = await stop
            finally:
                edition.is_open = False
            await publisher.shutdown(grace)

    async def _change(self, reader):
        reader.has_changed = True
        with contextlib.suppress(aioucx.EndpointClosedError):
            if "b." in reader.prefixes:
                reader.prefixes = tuple(each for each in reader.prefixes if each != "b.")
                await reader.subscription.remove("b.")
            else:
                reader.prefixes += ("b.",)
                await reader.subscription.add("b.")

    async def _follow(self, reader):
        story, is_slow = self.story, self.random.random() < 0.5
        while reader.subscription is None:
            with contextlib.suppress(aioucx.ConnectError):
                reader.subscription = await pubsub.subscribe(
                    "news", PORT, *reader.prefixes, config=story.config()
                )
        async with reader.subscription as events:
            while True:
                event = await story.read_patiently(events)
                self._check(reader, event)
                if event.topic == LAST and self._editions[event.value[0]] is self._current():
                    break
                if is_slow:
                    await asyncio.sleep(story.pause())
        for topic, number in self._current().retained.items():
            if topic.startswith(reader.prefixes):
                expected = len(self._editions) - 1, number
                assert reader.state.get(topic) == expected, f"the retained {topic} was lost"

    def _check(self, reader, event):
        index, number, noise = event.value
        log, previous = self._editions[index].log, reader.previous
        self.story.note("event", reader.host, event.topic, index, number, event.missed)
        self.story.seen["missed some"] += bool(event.missed)
        self.story.seen["reconnected"] += event.missed is None
        assert log[number] == (event.topic, noise), "an event is not what was published"
        assert event.topic.startswith(reader.prefixes), "an event was not subscribed to"
        if event.missed is None or previous is None:
            reader.is_live = False
        else:
            assert event.missed >= 0
            assert index == previous[0], "a new publisher's first event has a count"
            if not reader.has_changed:
                assert number > previous[1], "events came twice, or out of order"
                between = log[previous[1] + 1 : number]
                lost = sum(topic.startswith(reader.prefixes) for topic, _ in between)
                is_right = event.missed == lost if reader.is_live else event.missed <= lost
                assert is_right, f"missed is {event.missed}, and {lost} were lost"
        reader.is_live |= event.topic in PLAIN
        reader.previous = reader.state[event.topic] = index, number
