"""Servers under one name, which crash, restart and move."""

import asyncio

PORT = 9000
AMPLE_GRACE = 100.0  # seconds


class Servers:
    """Each runs `serve(host, stop)`, where `stop` is a future that gives the shutdown's grace."""

    def __init__(self, story, name, serve, count):
        self.name = name
        self._story = story
        self._serve = serve
        self._running = {story.new_host(): None for _ in range(count)}  # each task and its `stop`
        self._tasks = []

    def start(self):
        """The name may come to exist only later."""
        story = self._story
        for host in self._running:
            self._start(host)
        if story.random.random() < 0.2:
            story.loop.call_later(story.pause(), self._publish_name)
        else:
            self._publish_name()

    def crash(self):
        host = self._pick()
        self._story.crash(host)
        self._running[host] = None
        self._start(host, self._story.pause(), is_down=True)

    def restart(self):
        host, story = self._pick(), self._story
        if self._running[host] is not None:
            self._start(host, story.pause(), after=self._stop(host))

    def move(self):
        """To a new address. The old server shuts down, or vanishes without a word."""
        host, story = self._pick(), self._story
        if story.random.random() < 0.5:
            story.crash(host)
        elif self._running[host] is not None:
            self._stop(host)
        del self._running[host]
        self._start(story.new_host())
        self._publish_name()

    async def stop(self):
        for host in self._running:
            if self._running[host] is not None:
                self._stop(host)
        self._running.clear()
        await self._story.join(self._tasks)

    def _pick(self):
        return self._story.random.choice(list(self._running))

    def _publish_name(self):
        self._story.net.names[self.name] = list(self._running)

    def _stop(self, host):
        story, (task, stop) = self._story, self._running[host]
        is_hasty = not story.is_healed and story.random.random() < 0.2
        story.is_rough |= is_hasty
        if not stop.done():
            stop.set_result(story.delay if is_hasty else AMPLE_GRACE)
        return task

    def _start(self, host, pause=0.0, after=None, is_down=False):
        def boot():
            if self._running.get(host, True) is None:
                self._start(host)

        async def run():
            if after is not None:
                await asyncio.wait([after])
                await asyncio.sleep(pause)
            await self._serve(host, stop)

        story = self._story
        if is_down:
            story.loop.call_later(pause, boot)
        else:
            stop = story.loop.create_future()
            self._tasks.append(task := story.spawn(host, run()))
            self._running[host] = task, stop
