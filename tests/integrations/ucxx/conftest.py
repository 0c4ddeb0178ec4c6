import asyncio

import pytest

import aioucx.integrations.ucxx as ucxx


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    monkeypatch.setenv("UCX_NET_DEVICES", "lo")
    yield
    ucxx.reset()


@pytest.fixture
async def connect():
    """Makes a pair of connected endpoints. The worker starts at the first call."""
    endpoints = []

    async def connect():
        accepted = asyncio.Queue()
        listener = ucxx.create_listener(accepted.put_nowait)
        endpoints.append(await ucxx.create_endpoint("127.0.0.1", listener.port))
        endpoints.append(await accepted.get())
        return endpoints[-2:]

    yield connect
    for endpoint in endpoints:
        await endpoint.close()
