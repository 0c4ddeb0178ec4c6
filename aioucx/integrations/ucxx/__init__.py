"""The API of ucxx, UCX's asyncio binding, for programs whose buffers are in host memory.

Change `import ucxx` to `import aioucx.integrations.ucxx as ucxx`, in every process.
"""

from importlib.metadata import version

from aioucx.integrations.ucxx import core, exceptions, types, utils
from aioucx.integrations.ucxx.core import (
    continuous_ucx_progress,
    create_endpoint,
    create_endpoint_from_worker_address,
    create_listener,
    get_active_transports,
    get_config,
    get_ucp_context_info,
    get_ucp_worker_info,
    get_ucx_address_from_buffer,
    get_ucx_version,
    get_worker_address,
    init,
    progress,
    recv,
    reset,
    stop_notifier_thread,
)
from aioucx.integrations.ucxx.utils import get_address

__version__ = version("aioucx")
__ucx_version__ = ".".join(map(str, get_ucx_version()))

__all__ = [
    "__ucx_version__",
    "__version__",
    "continuous_ucx_progress",
    "core",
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
    "utils",
]
