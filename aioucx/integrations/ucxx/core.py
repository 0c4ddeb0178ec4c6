"""ucxx's module functions, and the process-wide state that they share."""

import asyncio
import atexit
import contextlib
import gc
import os
from collections.abc import AsyncIterator, Mapping
from typing import Any

import aioucx
from aioucx.integrations.ucxx._address import UCXAddress, get_address, get_ucx_address_from_buffer
from aioucx.integrations.ucxx._buffers import writable
from aioucx.integrations.ucxx._context import Context
from aioucx.integrations.ucxx._endpoint import Endpoint
from aioucx.integrations.ucxx._link import receive_errors
from aioucx.integrations.ucxx._listener import Handler, Listener
from aioucx.integrations.ucxx._settings import EVERY_ADDRESS, Settings
from aioucx.integrations.ucxx._tags import forced_tag
from aioucx.integrations.ucxx.exceptions import UCXError, UCXInvalidAddrError, UCXNotConnectedError
from aioucx.services.tasks import from_finaliser

__all__ = [
    "continuous_ucx_progress",
    "create_endpoint",
    "create_endpoint_from_worker_address",
    "create_listener",
    "get_active_transports",
    "get_config",
    "get_ucp_context_info",
    "get_ucp_worker_info",
    "get_ucx_address_from_buffer",
    "get_ucx_version",
    "get_worker_address",
    "init",
    "progress",
    "recv",
    "reset",
    "stop_notifier_thread",
]

_UCX_VERSION = (1, 21, 0)

_settings: Settings | None = None
_current: dict[asyncio.AbstractEventLoop, Context] = {}
_owners: dict[Context, int] = {}  # every context that has not ended, with its process's id


def init(
    options: Mapping[str, object] | None = None,
    env_takes_precedence: bool = False,
    progress_mode: str | None = None,
    enable_delayed_submission: bool | None = None,
    enable_python_future: bool | None = None,
    connect_timeout: float | None = None,
) -> None:
    """Set the options, which are `UCX_…` variables without that prefix, before the first use.

    In the `progress_mode`s `"thread"`, the default, and `"thread-polling"`, a thread moves data
    while the loop is blocked. The two `enable_…` arguments have no effect.
    """
    global _settings
    if _settings is not None:
        raise RuntimeError("UCX is already initiated: call reset() before another init()")
    _settings = Settings(options, env_takes_precedence, connect_timeout, progress_mode)


def reset() -> None:
    """Forget the options and close the workers. The next use starts afresh.

    Raises:
        UCXError: An endpoint or listener is still open. It keeps its worker.
    """
    global _settings
    gc.collect()
    contexts = list(_current.values())
    _settings = None
    _current.clear()
    still_open = []
    for context in contexts:
        if handles := [handle for handle in context.handles if not handle.closed]:
            still_open += handles
        else:
            from_finaliser(context.loop, context.task.cancel)
    if still_open:
        raise UCXError(f"reset() needs every endpoint and listener closed, but not {still_open}")


def get_config() -> dict[str, str]:
    """The options in force, or those that would be."""
    return (_settings or Settings()).options()


def create_listener(
    callback_func: Handler,
    port: int | None = None,
    endpoint_error_handling: bool = True,
    connect_timeout: float | None = None,
) -> Listener:
    """Listen on `port`, or on a free one. The callback may be async or plain.

    Errors are always handled, and the time-out is the client's: the last two have no effect.
    """
    return Listener(_context(), callback_func, port or 0)


async def create_endpoint(
    ip_address: str,
    port: int,
    endpoint_error_handling: bool = True,
    connect_timeout: float | None = None,
) -> Endpoint:
    """Connect to a listener. Cancelling leaves no connection.

    Raises:
        UCXNotConnectedError: Nobody listens there.
        TimeoutError: There was no answer in `connect_timeout` seconds; by default, `init`'s.
    """
    context = _context()
    async with _connecting(
        f"{ip_address}:{port}", connect_timeout or context.settings.connect_timeout
    ):
        return Endpoint(context, await context.connect(ip_address, port))


async def create_endpoint_from_worker_address(
    address: UCXAddress, endpoint_error_handling: bool = True
) -> Endpoint:
    """Connect to a worker, which receives with `recv`. It fails as `create_endpoint` does."""
    context = _context()
    async with _connecting("the worker address", context.settings.connect_timeout):
        return Endpoint(context, await context.connect_address(bytes(address)), paired=False)


def get_worker_address() -> UCXAddress:
    """The address at which others can reach this loop's worker without a listener."""
    context = _context()
    host = context.settings.host
    if host == EVERY_ADDRESS:
        try:
            host = get_address()
        except OSError:
            if "UCXPY_IFNAME" in os.environ:
                raise
            host = "127.0.0.1"  # no network, so every peer is on this host
    return UCXAddress(context.worker.pack_address(host))


async def recv(buffer: Any, tag: object) -> None:
    """Receive a message sent with `force_tag`, from any peer. Cancelling loses nothing."""
    with receive_errors():
        await _context().worker.recv_into(writable(buffer), forced_tag(tag))


def get_ucx_version() -> tuple[int, int, int]:
    """The release of UCX that this layer is compared with, for programs that test for one."""
    return _UCX_VERSION


def get_active_transports() -> set[str]:
    """The one transport that aioucx has."""
    return {"udp"}


def get_ucp_context_info() -> str:
    """The options, as text for people."""
    return "".join(f"# UCX_{name}={value}\n" for name, value in sorted(get_config().items()))


def get_ucp_worker_info() -> str:
    """The worker's address, socket and counters, as text for people.

    Outside an event loop, it describes the worker of each loop.
    """
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        workers = [context.worker for context in _current.copy().values()]
    else:
        workers = [_context().worker]
    return "".join(map(_describe, workers)) or "# no worker yet: each event loop gets its own\n"


def _describe(worker: aioucx.Worker) -> str:
    return f"# {worker.host}:{worker.port}\n# {worker.features()}\n# {worker.stats()}\n"


def progress() -> None:
    """Do nothing: the event loop and the thread see to it."""


def continuous_ucx_progress(event_loop: asyncio.AbstractEventLoop | None = None) -> None:
    """Do nothing: each loop drives its own worker."""


def stop_notifier_thread() -> None:
    """Do nothing: there is no such thread, and the one for progress ends with its worker."""


def _context() -> Context:
    global _settings
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        raise RuntimeError("a worker belongs to an event loop: call this inside one") from None
    if loop not in _current:
        _settings = _settings or Settings()
        context = _current[loop] = Context(_settings)
        _owners[context] = os.getpid()
        context.task.add_done_callback(lambda _: _forget(context))
    return _current[loop]


def _forget(context: Context) -> None:
    del _owners[context]
    if _current.get(context.loop) is context:
        del _current[context.loop]


@atexit.register
def _end_contexts() -> None:
    """Deliver the last messages of programs that use `run_until_complete` and just exit."""
    for context, owner in list(_owners.items()):
        if owner == os.getpid() and not (context.loop.is_closed() or context.loop.is_running()):
            context.task.cancel()
            context.loop.run_until_complete(asyncio.wait([context.task]))


@contextlib.asynccontextmanager
async def _connecting(peer: str, timeout: float) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(timeout):
            yield
    except TimeoutError:
        raise TimeoutError(f"no ucxx peer answered at {peer} in {timeout:g} s") from None
    except ConnectionError as error:
        raise UCXNotConnectedError(str(error)) from error
    except aioucx.DecodeError as error:
        raise UCXInvalidAddrError(str(error)) from error
