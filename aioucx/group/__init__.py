"""Groups of processes: ranks, collectives, and failures that name the rank.

The public names are `join` and `Group`, in `aioucx` and in `aioucx.sync`. All the logic is written
once, as coroutines over `calls.Calls`. `aio` awaits them, and `blocking` runs them in one step.
"""
