"""Middleware that lets each client call only the methods that its certificate allows.

Needs `trustme`, which stands in for your certificate authority.
"""

import asyncio
import ssl

import trustme

from aioucx import rpc

ALLOWED = {"till.example": {"price"}, "office.example": {"price", "set_price"}}


class Shop:
    def __init__(self):
        self._prices = {"tea": 2.5}

    async def price(self, item):
        return self._prices[item]

    async def set_price(self, item, price):
        self._prices[item] = price


async def authorise(call, proceed):
    # TLS has verified the certificate. Metadata would only be what the caller claims.
    certificate = call.endpoint.peer_certificate or {}
    names = [name for kind, name in certificate.get("subjectAltName", ()) if kind == "DNS"]
    if not any(call.method in ALLOWED.get(name, ()) for name in names):
        raise PermissionError(f"{call.method} is not allowed")
    return await proceed()


def tls_context(protocol, authority, name):
    context = ssl.SSLContext(protocol)
    context.verify_mode = ssl.CERT_REQUIRED
    authority.configure_trust(context)  # in a real program, `load_verify_locations`
    authority.issue_cert(name).configure_cert(context)  # and `load_cert_chain`
    return context


async def main():
    authority = trustme.CA()
    tls = tls_context(ssl.PROTOCOL_TLS_SERVER, authority, "127.0.0.1")
    server = await rpc.serve(Shop(), middleware=[authorise], errors=[PermissionError], ssl=tls)
    async with server:
        for name in ALLOWED:
            tls = tls_context(ssl.PROTOCOL_TLS_CLIENT, authority, name)
            client = rpc.Client("127.0.0.1", server.port, errors=[PermissionError], ssl=tls)
            async with client:
                shop = client.stub(Shop)
                try:
                    await shop.set_price("tea", 3.0)
                except PermissionError as error:
                    print(f"{name}: {error}")
                print(f"{name}: tea costs {await shop.price('tea')}")


if __name__ == "__main__":
    asyncio.run(main())
