"""Waiting for a dial."""

import time

from aioucx.base.connecting import Connecting
from aioucx.runtime.interrupts import call_interruptibly
from aioucx.sync.driver import Timeout
from aioucx.sync.endpoint import Endpoint
from aioucx.units import seconds_of

POLL_INTERVAL = 0.01  # seconds of waiting for one attempt, while another may succeed first


def connect(connecting: Connecting[Endpoint], timeout: Timeout) -> Endpoint:
    deadline = connecting.now() + seconds_of(timeout, "timeout")
    with connecting:
        has_waited = False
        while (endpoint := connecting.poll()) is None:
            if has_waited and connecting.now() >= deadline:
                raise TimeoutError("timed out")
            if connecting.needs_lookup:
                connecting.handle_lookup(call_interruptibly(connecting.look_up))
            else:
                _wait(connecting, min(connecting.deadline, deadline))
                has_waited = True
        return endpoint


def _wait(connecting: Connecting[Endpoint], until: float) -> None:
    """For the newest attempt. Standby threads see to the others."""
    if not (attempts := connecting.attempts):
        call_interruptibly(time.sleep, max(until - connecting.now(), 0))
        return
    attempt, driver = attempts.popitem()
    driver.wait(
        attempt, driver.engine, min(until, connecting.now() + POLL_INTERVAL) if attempts else until
    )
