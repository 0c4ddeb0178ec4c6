"""Private network namespaces, each with a loopback device shaped like one kind of path.

They are made inside a user namespace, so they need no root and leave nothing behind.
"""

import os
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

ENVIRONMENT = os.environ | {"PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"}
_ETHERNET = "ip link set lo up mtu 1500"

SETUP = {
    "loopback": ["ip link set lo up"],
    "ethernet": [_ETHERNET],
    "router": ["echo 1 > /proc/sys/net/ipv4/ip_forward"],
    "lossy": [
        # With offloads on, the filter would see, and drop, 64 KiB at a time.
        f"{_ETHERNET} gso_max_segs 1",
        "ethtool --offload lo tso off gso off gro off tx-udp-segmentation off",
        "nft add table inet bench",
        "nft add chain inet bench input '{ type filter hook input priority 0; }'",
        "nft add rule inet bench input numgen random mod 100 == 0 drop",
    ],
}


class NamespaceError(Exception):
    """This system cannot make the namespace: it lacks a tool or the permission."""


@contextmanager
def namespace(path: str, within: Sequence[str] = ()) -> Iterator[list[str]]:
    """Make a namespace for a path in `SETUP`, and yield the prefix that runs a command in it.

    The prefix replaces itself with the command, so a process id is the command's own. One made
    `within` another's prefix has the same user namespace, so that a veth pair can join the two.
    """
    # `cat` holds the namespace until its input closes, which also happens if we are killed.
    script = " && ".join([*SETUP[path], "echo ready", "exec cat"])
    user = [] if within else ["--map-root-user"]
    with subprocess.Popen(
        # Through `env`, a missing `unshare` fails like any other missing tool.
        [*within, "env", "unshare", *user, "--net", "sh", "-c", script],
        env=ENVIRONMENT,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        assert process.stdout and process.stderr
        if "ready\n" not in process.stdout:
            raise NamespaceError(f"cannot make the {path} path: {process.stderr.read().strip()}")
        yield ["nsenter", f"--target={process.pid}", "--user", "--net", "--preserve-credentials"]


def holder(prefix: list[str]) -> int:
    """The id of a process in the namespace that this prefix enters."""
    return int(prefix[1].removeprefix("--target="))
