"""The asyncio API. Import its names from `aioucx`.

It runs the calls of `aioucx.base`, waits for their operations in tasks, and runs handlers in tasks.

    LoopDriver     the socket's reader, the one timer, and the end of `asyncio.run`
    ├─ Scheduler   how tasks wait: slices, packing, polling
    └─ Loan        how the thread of `progress="thread"` borrows the engine
"""
