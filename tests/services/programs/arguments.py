"""A program's arguments: its port, and with TLS a certificate with its key and an authority."""

import ssl
import sys

PORT = int(sys.argv[1])


def tls(purpose):
    if not sys.argv[2:]:
        return None
    authority = sys.argv[3] if purpose is ssl.Purpose.SERVER_AUTH else None
    context = ssl.create_default_context(purpose, cafile=authority)
    context.load_cert_chain(sys.argv[2])
    return context


SERVER_SSL, CLIENT_SSL = tls(ssl.Purpose.CLIENT_AUTH), tls(ssl.Purpose.SERVER_AUTH)
