"""A ucxx program that runs on aioucx. Only the import of ucxx has changed."""

import asyncio
import os

import numpy as np

import aioucx.integrations.ucxx as ucxx  # was: import ucxx

os.environ.setdefault("UCX_NET_DEVICES", "lo")  # without it, a listener takes every address


async def multiply(endpoint):
    """Answer a matrix with its product with its own transpose."""
    shape = np.empty(2, np.int64)
    await endpoint.recv(shape, tag="shape")
    matrix = np.empty(shape)
    await endpoint.recv(matrix, tag="matrix")
    await endpoint.send(matrix @ matrix.T, tag="product")
    await endpoint.close()


async def main():
    listener = ucxx.create_listener(multiply)
    endpoint = await ucxx.create_endpoint("127.0.0.1", listener.port)

    matrix = np.repeat([[1.0], [2.0]], 500_000, axis=1)
    await endpoint.send(np.array(matrix.shape, np.int64), tag="shape")
    await endpoint.send(matrix, tag="matrix")
    product = np.empty((2, 2))
    await endpoint.recv(product, tag="product")
    print(product.tolist())

    await endpoint.close()
    listener.close()


if __name__ == "__main__":
    asyncio.run(main())
