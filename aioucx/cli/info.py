"""`aioucx info`: the version, what the kernel offers, the settings and the protocol tables."""

import math
import os
import platform
import textwrap
from dataclasses import asdict
from importlib.metadata import version
from typing import Annotated, Any

import uvloop
from rich.text import Text
from typer import Option

import aioucx
from aioucx.cli.console import build_name, print_json, stdout
from aioucx.cli.options import JsonOption, load_config
from aioucx.config import SETTINGS
from aioucx.protocol.selection import largest_eager, select
from aioucx.units import format_size

_JSON_VERSION = 1
_IPV4_AND_UDP_HEADERS = 28
_LOOPBACK_MTU = 65535  # the largest IPv4 packet
_ETHERNET_MTU = 1500
_TEXT_WIDTH = 88

Section = dict[str, Any]


def info(
    versions: Annotated[bool, Option("-v", "--versions", help="Show the versions.")] = False,
    kernel: Annotated[bool, Option("-d", "--kernel", help="Show what the kernel offers.")] = False,
    settings: Annotated[bool, Option("-c", "--settings", help="Show the settings.")] = False,
    documented: Annotated[
        bool, Option("-f", "--docs", help="Show the settings with their documentation.")
    ] = False,
    tables: Annotated[bool, Option("-t", "--tables", help="Show the protocol tables.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Show versions, kernel features, settings and protocol tables. With no flag, show all."""
    everything = not (versions or kernel or settings or documented or tables)
    config = load_config()
    sections = {
        "versions": (versions, _versions, _print_versions),
        "kernel": (kernel, lambda: uvloop.run(_kernel(config)), _print_kernel),
        "settings": (
            settings or documented,
            lambda: _settings(config, documented or everything),
            _print_settings,
        ),
        "protocol_tables": (tables, lambda: _tables(config), _print_tables),
    }
    found = {name: find() for name, (wanted, find, _) in sections.items() if wanted or everything}
    if as_json:
        print_json(found, version=_JSON_VERSION)
        return
    for name, section in found.items():
        stdout.print(Text(name.replace("_", " ").capitalize(), "bold"))
        sections[name][2](section)
        print()


def _versions() -> Section:
    return {
        "aioucx": version("aioucx"),
        "compiled": aioucx.COMPILED,
        "python": platform.python_version(),
        "uvloop": version("uvloop"),
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
    }


def _print_versions(section: Section) -> None:
    for name, value in section.items():
        print(f"  {'build':<8} {build_name()}" if name == "compiled" else f"  {name:<8} {value}")
    if not section["compiled"]:
        print(
            "  Advice: The compiled build is faster. On Linux, install a C compiler and Python's "
            "headers, then install aioucx again with --force-reinstall --no-cache-dir."
        )


async def _kernel(config: aioucx.Config) -> Section:
    async with aioucx.Worker(config=config) as worker:
        features = worker.features()
    return asdict(features) | {"advice": advise(features, config)}


def advise(features: aioucx.SocketFeatures, config: aioucx.Config) -> list[str]:
    """What holds this host back, and what to do about it."""
    advice = []
    # Linux doubles what it grants, to leave room for its bookkeeping.
    linux = platform.system() == "Linux"
    wanted = config.socket_buffer * (2 if linux else 1)
    for name, size, limit in (
        ("receive", features.receive_buffer, "net.core.rmem_max"),
        ("send", features.send_buffer, "net.core.wmem_max"),
    ):
        if size < wanted:
            advice.append(
                f"The kernel caps the {name} buffer below socket_buffer, which slows large "
                f"transfers. To lift the cap: sudo sysctl -w "
                f"{limit if linux else 'kern.ipc.maxsockbuf'}={config.socket_buffer}"
            )
    if config.plain_socket:
        return [*advice, "plain_socket turns off GSO, GRO and the error queue."]
    if not (features.gso and features.gro):
        advice.append("Without GSO and GRO (Linux 5.0 or later), large transfers are slower.")
    if not features.error_queue:
        advice.append("Without the error queue, a dead peer is noticed only after peer_timeout.")
    return advice


def _print_kernel(section: Section) -> None:
    for label, name in (("GSO", "gso"), ("GRO", "gro"), ("error queue", "error_queue")):
        print(f"  {label:<15} {'yes' if section[name] else 'no'}")
    for name in ("receive_buffer", "send_buffer"):
        print(f"  {name.replace('_', ' '):<15} {format_size(section[name])}")
    for advice in section["advice"]:
        print(f"  Advice: {advice}")


def _settings(config: aioucx.Config, documented: bool) -> Section:
    return {
        name: {
            # JSON has no number for it.
            "value": "inf" if getattr(config, name) == math.inf else getattr(config, name),
            "variable": setting.variable,
            "source": setting.source(os.environ, ucx=True) or "default",
        }
        | ({"doc": setting.doc} if documented else {})
        for name, setting in SETTINGS.items()
    }


def _print_settings(section: Section) -> None:
    for name, entry in section.items():
        print(f"  {name:<17} {SETTINGS[name].show(entry['value']):<10} ({entry['source']})")
        for line in textwrap.wrap(entry.get("doc", ""), _TEXT_WIDTH):
            print(f"      {line}")


def _tables(config: aioucx.Config) -> Section:
    """The tables toward peers with the same settings, over loopback and over Ethernet."""
    tables = {}
    for peer, path_mtu in (("same_host", _LOOPBACK_MTU), ("other_host", _ETHERNET_MTU)):
        mtu = path_mtu if config.mtu == "auto" else min(config.mtu, _LOOPBACK_MTU)
        datagram_size = mtu - _IPV4_AND_UDP_HEADERS
        max_eager = largest_eager(config.recv_budget)
        selection = select(config, peer == "same_host", datagram_size, max_eager)
        tables[peer] = {"mtu": mtu, "ranges": [asdict(row) for row in selection.ranges]}
    return tables


def _print_tables(section: Section) -> None:
    for peer, table in section.items():
        print(f"  {peer.replace('_', ' ').capitalize()}, MTU {table['mtu']}")
        for row in table["ranges"]:
            sizes = f"{row['start']}..{'inf' if row['stop'] is None else row['stop']}"
            print(f"    {sizes:<18} {row['protocol']:<13} {row['reason']}")
