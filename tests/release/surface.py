"""Prints everything that a program can name: `{"aioucx.Worker.listen": facts, ...}`."""

import asyncio
import dataclasses
import enum
import importlib
import inspect
import json
import logging
import pkgutil
import typing
from collections.abc import Coroutine

import typer

import aioucx
import aioucx.integrations
import aioucx.testing
from aioucx import objects, pubsub, rpc, sync
from aioucx.cli.app import app
from aioucx.integrations import ucxx

HOST = "127.0.0.1"
# Only aioucx makes these, so their constructors are not public.
RETURNED = {
    *("ActiveMessage", "Endpoint", "Listener", "Message", "Probe", "ProtocolRange", "Region"),
    *("RelayStats", "SocketFeatures", "Stats", "TagProbeResult"),
    *("EndpointSnapshot", "UnreadMessages", "WaitingCall", "WorkerSnapshot"),
    *("Event", "Publisher", "Server", "Subscription"),
    *("Call", "MethodStats", "RunningCall", "Snapshot", "SubscriberStats", "View"),
}
PROTOCOLS = {
    f"__{name}__"
    for name in (
        *("aenter", "aexit", "aiter", "anext", "await"),
        *("enter", "exit", "getitem", "iter", "len", "next"),
    )
}
# No underscore marks these, but no release's manual shows them.
INTERNAL = {"aioucx.Config.rndv_threshold", "ucxx's TagProbeResult.claim"}
LITERAL = type(None) | int | float | str | bytes


def describe_all():
    modules = [aioucx, aioucx.testing, objects, pubsub, rpc, sync]
    for found in pkgutil.iter_modules(aioucx.integrations.__path__, "aioucx.integrations."):
        modules.append(importlib.import_module(found.name))
    surface = {}
    for module in modules:
        surface.update(describe(module.__name__, module))
    instances = sync_instances()
    for make in core_instances, service_instances, ucxx_instances:
        instances |= asyncio.run(make())
    # These have the attributes that no class shows, and the classes that no module exports.
    for name, instance in instances.items():
        surface.update(describe(name, type(instance)))
        for attribute in filter(is_public, dir(instance)):
            if not hasattr(type(instance), attribute):
                surface[f"{name}.{attribute}"] = {}
    surface = {name: facts for name, facts in surface.items() if name not in INTERNAL}
    return surface | dict(describe_command("aioucx", typer.main.get_command(app)))


def is_public(name):
    return not name.startswith("_") or name in PROTOCOLS


def is_ours(thing):
    return getattr(thing, "__module__", "").partition(".")[0] == "aioucx"


def gives_coroutine(function):
    """A plain function that returns a coroutine serves `await` and `create_task` as well."""
    returned = typing.get_origin(inspect.signature(function).return_annotation)
    return inspect.iscoroutinefunction(function) or returned is Coroutine


def describe(name, thing):
    if inspect.ismodule(thing):
        yield name, {}
        own = [key for key, value in vars(thing).items() if is_public(key) and is_ours(value)]
        for member in getattr(thing, "__all__", own):
            yield from describe(f"{name}.{member}", getattr(thing, member))
    elif inspect.isclass(thing):
        yield from describe_class(name, thing)
    elif callable(thing):
        yield name, {"async": gives_coroutine(thing), "parameters": parameters(thing)}
    elif isinstance(thing, enum.Enum):
        yield name, {"value": repr(thing.value)}
    else:
        yield name, {}


def describe_class(name, cls):
    facts = {"order": list(getattr(cls, "__match_args__", ()))}
    if cls.__name__ not in RETURNED and is_ours(cls.__init__):
        # A setting's default is tuning, not a promise.
        facts["parameters"] = parameters(cls.__init__, with_values=cls is not aioucx.Config)
    yield name, facts
    for base in cls.__mro__[1:]:
        if issubclass(base, BaseException | tuple):
            yield f"{name} is a {base.__name__}", {}
    for field in dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ():
        yield f"{name}.{field.name}", {}
    members = {member for base in filter(is_ours, cls.__mro__) for member in vars(base)}
    for member in filter(is_public, members | set(getattr(cls, "__members__", ()))):
        yield from describe(f"{name}.{member}", getattr(cls, member))


def parameters(function, with_values=True):
    def default(value):
        if value is inspect.Parameter.empty:
            return None
        return repr(value) if with_values and isinstance(value, LITERAL) else "..."

    return [
        {"name": each.name, "kind": each.kind.name, "default": default(each.default)}
        for each in inspect.signature(function).parameters.values()
    ]


def describe_command(name, command):
    yield name, {}
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for place in range(len(arguments)):
        yield f"{name} argument {place + 1}", {"required": arguments[place].required}
    for option in command.params:
        if option not in arguments:
            for flag in option.opts + option.secondary_opts:
                yield f"{name} {flag}", {"takes a value": not option.is_flag}
    for word, subcommand in getattr(command, "commands", {}).items():
        yield from describe_command(f"{name} {word}", subcommand)


def named(module, *instances):
    return {f"{module.__name__}.{type(each).__name__}": each for each in instances}


async def core_instances():
    async with aioucx.Worker() as worker, aioucx.testing.Relay(HOST, worker.port) as relay:
        listener, active = worker.listen(), asyncio.Queue()
        worker.set_am_handler(0, active.put)
        async with await aioucx.connect(HOST, worker.port) as client:
            server = await listener.accept()
            await client.send(b"")
            await client.send_am(0)
            await client.flush()
            found = [worker, listener, client, server.probe(), await server.recv()]
            found += [await active.get(), worker.map_memory(bytearray(8))]
    return named(aioucx, *found) | named(aioucx.testing, relay)


def sync_instances():
    with sync.Worker() as worker:
        listener = worker.listen()
        with sync.connect(HOST, worker.port) as client:
            server = listener.accept()
            client.send(b"")
            client.flush()
            return named(sync, worker, listener, client, server.probe(), server.recv())


async def service_instances():
    async def fail():
        raise ValueError

    logging.getLogger("aioucx.rpc").disabled = True
    async with await rpc.serve({"fail": fail}) as server, rpc.Client(HOST, server.port) as client:
        [error] = await asyncio.gather(client.call("fail"), return_exceptions=True)
        instances = named(rpc, server, client, error)
    async with (
        await pubsub.serve() as publisher,
        await pubsub.subscribe(HOST, publisher.port) as subscription,
    ):
        publisher.publish("topic", None)
        return instances | named(pubsub, publisher, subscription, await anext(subscription))


async def ucxx_instances():
    accepted = asyncio.Queue()
    listener = ucxx.create_listener(accepted.put_nowait)
    endpoint = await ucxx.create_endpoint(HOST, listener.port)
    instances = {
        "ucxx's Listener": listener,
        "ucxx's Endpoint": endpoint,
        "ucxx's TagProbeResult": endpoint.tag_probe(),
        "ucxx's UCXAddress": ucxx.get_worker_address(),
    }
    await endpoint.close()
    await (await accepted.get()).close()
    listener.close()
    return instances


if __name__ == "__main__":
    print(json.dumps([aioucx.__file__, describe_all()]))
