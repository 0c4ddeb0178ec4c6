"""Middleware that carries OpenTelemetry's context in a call's metadata. Needs `opentelemetry-api`.

With an SDK set up, each call also gets a span at the client, and a child of that at the server.
"""

import asyncio

from opentelemetry import baggage, context, propagate, trace

from aioucx import rpc

tracer = trace.get_tracer("shop")


async def trace_client(call, proceed):
    with tracer.start_as_current_span(call.method, kind=trace.SpanKind.CLIENT):
        propagate.inject(call.metadata)
        return await proceed()


async def trace_server(call, proceed):
    token = context.attach(propagate.extract(call.metadata))
    try:
        with tracer.start_as_current_span(call.method, kind=trace.SpanKind.SERVER):
            return await proceed()
    finally:
        context.detach(token)


async def price(item):
    trace_id = trace.get_current_span().get_span_context().trace_id
    print(f"pricing {item} for {baggage.get_baggage('customer')}, in trace {trace_id:032x}")
    return 2.5


async def main():
    # What a web framework's instrumentation does with the headers of a request.
    headers = {"traceparent": f"00-{0xC0FFEE:032x}-{1:016x}-01", "baggage": "customer=ann"}
    async with (
        await rpc.serve({"price": price}, middleware=[trace_server]) as server,
        rpc.Client("127.0.0.1", server.port, middleware=[trace_client]) as client,
    ):
        context.attach(propagate.extract(headers))
        print(await client.call("price", "tea"))


if __name__ == "__main__":
    asyncio.run(main())
