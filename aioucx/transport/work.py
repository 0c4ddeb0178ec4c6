"""The work budget: how much one call into the engine may do before the event loop runs again.

Either amount takes about a millisecond. What is left over waits for the next call.
"""

MAX_BYTES = 800 * 1024  # sent or copied
MAX_ITEMS = 128  # timers fired, connections served, batches sent or calls looked into
