"""The API of ucxx, UCX's asyncio binding, for programs whose buffers are in host memory.

Change `import ucxx` to `import aioucx.integrations.ucxx as ucxx`, in every process.
"""

from importlib.metadata import version

from aioucx.integrations.ucxx import exceptions, types
from aioucx.integrations.ucxx._address import get_address, get_ucx_address_from_buffer
from aioucx.integrations.ucxx._functions import (
    continuous_ucx_progress,
    create_endpoint,
    create_endpoint_from_worker_address,
    create_listener,
    get_active_transports,
    get_config,
    get_ucp_context_info,
    get_ucp_worker_info,
    get_ucx_version,
    get_worker_address,
    init,
    progress,
    recv,
    reset,
    stop_notifier_thread,
)

__version__ = version("aioucx")

__all__ = [
    "__version__",
    "continuous_ucx_progress",
    "create_endpoint",
    "create_endpoint_from_worker_address",
    "create_listener",
    "exceptions",
    "get_active_transports",
    "get_address",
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
    "types",
]
