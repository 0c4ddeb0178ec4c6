"""Starts an incast's processes, and takes them through each mode."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import aioucx
from aioucx.cli.children import Pipe, child_processes
from aioucx.cli.incast.load import Load
from aioucx.cli.incast.receiver import receive
from aioucx.cli.incast.results import Result, Sample
from aioucx.cli.incast.sender import send

Watcher = Callable[[str, Sample], None]


async def compare(
    load: Load, config: aioucx.Config, modes: Sequence[str], watch: Watcher
) -> list[Result]:
    """Run the load under each mode in turn. `watch` gets the mode and each sample as it comes."""
    settings = dataclasses.asdict(config)
    results = []
    async with child_processes() as children:
        senders = [
            await children.start(
                f"sender {number}",
                send,
                settings=settings,
                endpoints=load.endpoints,
                size=load.size,
            )
            for number in range(1, load.senders + 1)
        ]
        for mode in modes:
            receiver = await children.start(
                "the receiver",
                receive,
                settings=settings | {"flow_control": mode},
                load=dataclasses.asdict(load),
            )
            results.append(await _run_mode(mode, receiver, senders, watch))
    return results


async def _run_mode(mode: str, receiver: Pipe, senders: list[Pipe], watch: Watcher) -> Result:
    await _ask(senders, await receiver.receive())
    # The senders start second, so that none is answered by a receiver that should be frozen.
    [stall_end] = await _ask([receiver], "go")
    for sender in senders:
        sender.send(stall_end)
    samples = []
    while "sample" in (report := await receiver.receive()):
        samples.append(Sample(**report["sample"]))
        watch(mode, samples[-1])
    result = Result(**report["result"] | {"samples": samples})
    for retransmits, sent_in_stall in await _ask(senders, "stop"):
        result.retransmits += retransmits
        result.sent_in_stall += sent_in_stall
    await _ask([receiver], "stop")
    return result


async def _ask(children: list[Pipe], question: object) -> list[Any]:
    for child in children:
        child.send(question)
    return [await child.receive() for child in children]
