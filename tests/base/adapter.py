"""`aioucx.sync` behind the signatures of the asyncio API, so that one test serves both.

Each task has a thread, which makes its blocking calls. The loop stands still until a call has
returned or begun to wait, so calls begin in the order that they would with asyncio. Cancelling a
task raises an exception in its thread's sleep, as Ctrl-C does.
"""

import asyncio
import dataclasses
import inspect
import queue
import threading
from functools import partial

import aioucx
from aioucx import sync
from aioucx.aio.reader import MessageReader as AsyncReader
from aioucx.runtime import process
from aioucx.sync.callbacks import Callbacks
from aioucx.sync.driver import BlockingDriver
from aioucx.sync.reader import MessageReader
from tests.aio.waiting import TIMEOUT, block_until

NAMESAKES = {
    sync.Endpoint: aioucx.Endpoint,
    sync.Listener: aioucx.Listener,
    sync.Probe: aioucx.Probe,
    sync.Worker: aioucx.Worker,
    MessageReader: AsyncReader,
}

current = threading.local()  # `call` is the one that this thread makes
inboxes = {}  # for each task, the calls that its thread is to make


class Call:
    def __init__(self, function):
        self._function = function
        self._returned = asyncio.get_running_loop().create_future()
        self.has_begun = threading.Event()
        self._is_cancelled = False
        self.wake = lambda: None

    def make(self):
        current.call = self
        try:
            self._outcome = [self._function(), None]
        except BaseException as error:
            self._outcome = [None, error]
        current.call = self._function = None  # which holds the caller's buffers
        self.wake = lambda: None
        if self.has_begun.is_set():
            self._returned.get_loop().call_soon_threadsafe(self._returned.set_result, None)
        else:
            self._returned = None
            self.has_begun.set()

    def raise_if_cancelled(self):
        if self._is_cancelled:
            self._is_cancelled = False
            raise asyncio.CancelledError

    async def result(self):
        assert self.has_begun.wait(TIMEOUT)
        while self._returned and not self._returned.done():
            try:
                await asyncio.shield(self._returned)
            except asyncio.CancelledError:
                self._is_cancelled = True
                self.wake()
        if self._outcome[1] is not None:
            raise self._outcome.pop()
        return self._outcome.pop(0)


def watch_waits(monkeypatch):
    """Let each `Call` know when it waits, and break into its sleep once it is cancelled."""
    real_wait, real_sleep = BlockingDriver.wait, BlockingDriver._sleep

    def wait(driver, operation, *arguments):
        def wake():
            with driver.lock:
                driver.wake(operation)

        if call := getattr(current, "call", None):
            call.wake = wake
            call.has_begun.set()
            call.raise_if_cancelled()
        return real_wait(driver, operation, *arguments)

    def sleep(driver, *arguments):
        if call := getattr(current, "call", None):
            call.raise_if_cancelled()
        real_sleep(driver, *arguments)

    monkeypatch.setattr(BlockingDriver, "wait", wait)
    monkeypatch.setattr(BlockingDriver, "_sleep", sleep)


def assign(task, inbox):
    inboxes[task] = inbox
    task.add_done_callback(lambda _: inboxes.pop(task).put(None))


def make_calls(inbox):
    while call := inbox.get():
        call.make()
        del call


def own_inbox():
    if (task := asyncio.current_task()) not in inboxes:
        assign(task, inbox := queue.SimpleQueue())
        threading.Thread(target=make_calls, args=[inbox], daemon=True).start()
    return inboxes[task]


async def in_thread(function, *arguments, **options):
    own_inbox().put(call := Call(partial(function, *arguments, **options)))
    return adapt(await call.result())


def blocking(handler):
    """A handler whose thread makes the calls of this async one."""

    def handle(endpoint):
        async def run():
            assign(asyncio.current_task(), inbox)
            tasks.append(asyncio.current_task())
            await handler(adapt(endpoint))

        inbox, tasks = queue.SimpleQueue(), []
        loop.call_soon_threadsafe(lambda: loop.create_task(run()))
        block_until(lambda: tasks or loop.is_closed())
        for task in tasks:
            make_calls(inbox)
            task.result()

    loop = asyncio.get_running_loop()
    return handle if callable(handler) else handler


def adapt(value):
    if type(value) in NAMESAKES:
        return Adapter(value)
    if isinstance(value, sync.Message):
        return dataclasses.replace(value, endpoint=Adapter(value.endpoint))
    return tuple(map(adapt, value)) if type(value) is tuple else value


class Adapter:
    """A blocking object, of whose methods those are async that are so in its namesake."""

    def __init__(self, adapted):
        self.adapted = adapted

    def __getattr__(self, name):
        if name == "endpoints":
            with self.adapted._driver.hold():  # its thread answers a client before it lists it
                return adapt(self.adapted.endpoints)
        value = getattr(self.adapted, name)
        if inspect.iscoroutinefunction(getattr(NAMESAKES[type(self.adapted)], name, None)):
            return partial(in_thread, value)
        if name == "listen":
            return lambda handler=None, **options: adapt(value(blocking(handler), **options))
        if inspect.ismethod(value):
            return lambda *arguments, **options: adapt(value(*arguments, **options))
        return adapt(value)

    def __eq__(self, other):
        return isinstance(other, Adapter) and self.adapted is other.adapted

    def __hash__(self):
        return hash(self.adapted)

    async def __aenter__(self):
        return adapt(self.adapted.__enter__())

    async def __aexit__(self, *error):
        await in_thread(self.adapted.__exit__, *error)

    def __aiter__(self):
        return self

    async def __anext__(self):
        if (message := await in_thread(next, self.adapted, None)) is None:
            raise StopAsyncIteration
        return message


def unadapted(value):
    """The API's own object."""
    return value.adapted if isinstance(value, Adapter) else value


class Blocking:
    """Stands in for the module `aioucx`."""

    connect = partial(in_thread, sync.connect)

    @staticmethod
    def Worker(*arguments, **options):
        return adapt(sync.Worker(*arguments, **options))

    @staticmethod
    async def listen(handler=None, *arguments, **options):
        return adapt(sync.listen(blocking(handler), *arguments, **options))


class SettledLog:
    """`caplog`, once the threads for callbacks have logged all that they were given."""

    def __init__(self, caplog, monkeypatch):
        def submit(callbacks, call, real=Callbacks.submit):
            self._unfinished.append(None)
            real(callbacks, call)
            real(callbacks, self._unfinished.pop)

        self._caplog, self._unfinished = caplog, []
        monkeypatch.setattr(Callbacks, "submit", submit)

    def __getattr__(self, name):
        for driver in process.drivers():
            with driver.hold():  # so that the command that it is in has ended
                pass
        block_until(lambda: not self._unfinished)
        return getattr(self._caplog, name)
