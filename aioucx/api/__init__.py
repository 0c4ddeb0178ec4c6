"""The asyncio face of the engine. Import its names from `aioucx`.

Behind the public classes, from the top down:

    Worker     Roster      its endpoints, listener and tasks
    Listener   Reception   runs a handler for each new endpoint, or queues it
    Endpoint   Conduit     turns the engine's operations into awaits that can be cancelled
               Runtime     owns the socket and the engine, and the ways in which they end
               Driver      what tasks do to the engine: coalescing, polling, yielding
               Reactor     what the loop does to it: the reader, the timer, ICMP errors
"""
