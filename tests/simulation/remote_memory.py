"""Programs of puts, gets and atomics, checked against the same steps on a local copy."""

import sys
from dataclasses import dataclass, field

from aioucx.errors import RemoteAccessError
from aioucx.protocol.rma_initiator import Access
from aioucx.wire.frames import RMA_OPERATIONS
from tests.simulation.messaging import raised, timing
from tests.simulation.simulator import Cancelled


@dataclass(eq=False)
class Region:
    """Mapped memory that one program uses."""

    node: object
    key: bytes
    memory: bytearray
    rights: tuple[bool, bool]
    states: list = field(default_factory=list)  # what the memory may hold in the end
    mapped: bool = True

    @classmethod
    def map(cls, world, node, size, rights):
        memory = bytearray(world.noise(size))
        return cls(node, node.run(node.engine.map, memoryview(memory), *rights), memory, rights)

    def unmap(self, world):
        if self.mapped:
            self.mapped = False
            self.node.run(self.node.engine.unmap, self.key)
            world.keep_watch(self.memory)


@dataclass
class Step:
    access: Access
    buffer: bytearray
    allowed: bool
    result: object  # the bytes of a get, or the old value of an atomic
    memory: bytes  # afterwards


def _plan(world, region, memory):
    random, name = world.random, world.random.choice(("put", "get") * 3 + RMA_OPERATIONS)
    size = random.randint(0, len(memory)) if name in ("put", "get") else random.choice((4, 8))
    offset = random.randint(0, max(len(memory) - size, 0)) + (random.random() < 0.1) * size
    old = memory[offset : offset + size]
    value = int.from_bytes(old[:8], sys.byteorder)
    operand, compare = random.getrandbits(8 * min(size, 8)), random.choice((value, 1))
    access = Access(name, region.key, offset, size, operand, compare)
    buffer, result, new = bytearray(world.noise(size)), value, old
    if name == "put":
        access.source, result, new = memoryview(buffer), 0, bytes(buffer)
    elif name == "get":
        access.target, result = memoryview(buffer), old
    else:
        outcomes = {
            "add": (value + operand) % 256**size,
            "and": value & operand,
            "or": value | operand,
            "xor": value ^ operand,
            "swap": operand,
            "cswap": operand if value == compare else value,
        }
        new = outcomes[name].to_bytes(size, sys.byteorder)
    readable, writable = region.rights
    has_right = (readable or name == "put") and (writable or name == "get")
    allowed = has_right and offset + size <= len(memory)
    after = memory[:offset] + new + memory[offset + size :] if allowed else memory
    return Step(access, buffer, allowed, result, after)


def access(world, end, region, count):
    """Start several accesses at once, with fences between them."""
    run, connection = end.node.run, end.connection
    if (
        connection.unreported_reset is not None
    ):  # it would fail the first step, and let the rest pass
        return
    steps, states = [], [bytes(region.memory)]
    for _ in range(count):
        steps.append(step := _plan(world, region, states[-1]))
        states.append(step.memory)
        run(connection.access, step.access, *timing(world))
        run(connection.fence)
    try:
        for step in steps:
            yield step.access
            error = step.access.error
            if error is not None and not isinstance(error, RemoteAccessError):
                raised(world, end, error)
                return
            if error is not None and step.allowed:
                assert not region.mapped, f"{end} raised {error!r}"
                return
            assert step.allowed == (error is None), f"a {step.access.name} was let through"
            result = step.buffer if step.access.name == "get" else step.access.value
            assert error or result == step.result, f"a {step.access.name} gave a wrong result"
            world.keep_watch(step.buffer)
            states = states[1:]
    except Cancelled:
        pass
    finally:
        region.states = states
    for step in reversed(steps):
        run(connection.cancel, step.access)
        world.keep_watch(step.buffer)


def check_outcome(region, end):
    """Each access was applied once and whole, or was cancelled before it started."""
    if region.mapped and region.states and not end.pair.events and end.is_open:
        assert region.memory in region.states, f"a region of {end.peer} holds the wrong bytes"
