"""The asyncio face of the engine. Import its names from `aioucx`.

The classes here are one family, and may use each other's underscore names.

    Worker         its endpoints, its listener and their tasks
    ├─ Listener    runs a handler for each new endpoint, or queues it
    ├─ Endpoint    gives commands to one connection
    └─ Host        the socket, the read loop and the timer
       └─ Scheduler    how tasks wait: turns, packing, polling
"""
