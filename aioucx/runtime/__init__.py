"""Internal: what runs an engine for either API.

    System      the clock, sockets, randomness and resolver that a worker is given
    Driver      one worker's socket and engine, and what happens to them without any caller
    ├─ Pump     reads, timers, the network's errors and transmits
    └─ Standby  the thread that takes turns while the program does not

`process` has the hooks for exits and forks, and `interrupts` the one for Ctrl-C.
"""
