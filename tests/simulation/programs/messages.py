"""Endpoints: producers that end well or badly, and listeners whose handlers may answer them."""

import asyncio
import contextlib
from dataclasses import dataclass, field

import aioucx
from tests.simulation.programs.servers import AMPLE_GRACE, PORT, Servers


class PlannedError(Exception):
    pass


@dataclass
class Talk:
    """One connection, as both sides see it. A message's tag is its talk and its number."""

    number: int
    messages: list
    wants_replies: bool
    sent: int = 0  # sends that have returned
    flushed: int = 0
    handled: int = 0
    replies: int = 0
    said_done: bool = False  # the producer has begun a clean end
    endings: list = field(default_factory=list)  # of the listener that served it


class Messages:
    ACTIONS = {  # noqa: RUF012
        "talk": 3,
        "crash_listener": 0.3,
        "restart_listener": 1.2,
        "move_listener": 0.3,
        "crash_producer": 0.2,
    }

    def __init__(self, story):
        self.story, self.random = story, story.random
        self._servers = Servers(story, "sink", self._serve, 1)
        self._host = story.new_host()
        self._has_left = False  # a listener's block, which closes a connection that seems idle
        self._talks = []
        self._tasks = []

    def start(self):
        self._servers.start()
        self.do_talk()

    async def finish(self):
        await self.story.join(self._tasks)
        await self._servers.stop()
        for talk in self._talks:
            if not self.story.is_rough:
                assert talk.handled >= talk.flushed, f"{talk.number} lost what was flushed"

    def do_talk(self):
        messages = [self.story.noise() for _ in range(self.random.randint(1, 8))]
        self._talks.append(talk := Talk(len(self._talks), messages, self.random.random() < 0.5))
        self._tasks.append(self.story.spawn(self._host, self._produce(talk), cancellable=True))

    def do_crash_listener(self):
        self._servers.crash()

    def do_restart_listener(self):
        self._servers.restart()

    def do_move_listener(self):
        self._servers.move()

    def do_crash_producer(self):
        self.story.crash(self._host)

    async def _serve(self, host, stop):
        async def handle(ep):
            try:
                await self._handle(ep, endings)
            except ConnectionError as error:
                self.story.note("handler raised", type(error).__name__)
                raise

        endings, config = [], self.story.config()
        async with await aioucx.listen(handle, host, PORT, config=config) as listener:
            grace = await stop
            if grace == AMPLE_GRACE and self.random.random() < 0.4:
                endings.append("left")
                self._has_left = True
            else:
                endings.append("shut down")
                await listener.shutdown(grace)

    async def _handle(self, ep, endings):
        story, talk = self.story, None
        async for message in ep:
            number, place = divmod(message.tag, 256)
            talk = self._talks[number]
            talk.endings = endings
            is_next = place == talk.handled and message.data == talk.messages[place]
            story.check(is_next, f"talk {number} got a wrong message for its place {talk.handled}")
            talk.handled += 1
            if self.random.random() < 0.6:
                await asyncio.sleep(min(story.pause(), 1))
            if talk.wants_replies:
                with contextlib.suppress(ConnectionError):  # and read on
                    await ep.send(message.data, message.tag)
        if talk is not None:
            story.note("clean end", talk.number, talk.handled)
            story.check(talk.said_done or endings, f"talk {talk.number} failed, and ended cleanly")
            if "left" not in endings:  # which closes an endpoint that seems to be idle
                story.check(talk.handled >= talk.sent, f"talk {talk.number} ended before its end")

    async def _produce(self, talk):
        story = self.story
        try:
            async with await aioucx.connect("sink", PORT, wait=True, config=story.config()) as ep:
                await self._converse(ep, talk)
                talk.said_done = True
            self._note_flushed(talk)
            story.note("talk ended", talk.number, talk.sent, talk.replies)
        except PlannedError:
            story.note("producer failed", talk.number)
        except aioucx.ConnectError as error:
            assert "connect_timeout" in str(error) or story.is_rough, error
        except ConnectionError as error:
            story.note("talk was lost", talk.number, str(error))
            assert story.is_rough or "left" in talk.endings or not talk.handled, error

    def _note_flushed(self, talk):
        """What reaches a listener whose block is being left may be too late for its handler."""
        if "left" not in talk.endings and (talk.handled or not self._has_left):
            talk.flushed = talk.sent

    async def _converse(self, ep, talk):
        reading = asyncio.create_task(self._read_replies(ep, talk))
        try:
            await self._send_all(ep, talk)
            if talk.wants_replies:
                talk.said_done = True
                with contextlib.suppress(aioucx.EndpointClosedError):
                    await ep.send_eof()
                await reading
        finally:
            reading.cancel()
            await asyncio.gather(reading, return_exceptions=True)

    async def _send_all(self, ep, talk):
        with contextlib.suppress(aioucx.EndpointClosedError):  # the listener wants no more
            for place, data in enumerate(talk.messages):
                await ep.send(data, talk.number * 256 + place)
                talk.sent += 1
                if (draw := self.random.random()) < 0.06:
                    raise PlannedError
                if draw < 0.2:
                    await ep.flush()
                    self._note_flushed(talk)
                elif draw < 0.4:
                    await asyncio.sleep(self.story.pause())
            if self.random.random() < 0.3:  # and stay, while the handler works through them
                await ep.flush()
                self._note_flushed(talk)
                await asyncio.sleep(20 * self.story.delay)

    async def _read_replies(self, ep, talk):
        while (reply := await self.story.read_patiently(ep)) is not None:
            assert reply.data == talk.messages[talk.replies], f"talk {talk.number}: a wrong reply"
            talk.replies += 1
        if "shut down" in talk.endings or not (talk.endings or self._has_left):
            assert talk.replies >= talk.sent * talk.wants_replies, f"{talk.number} lacks a reply"
