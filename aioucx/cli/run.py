"""`aioucx run`: start the ranks of a group on this host."""

import contextlib
import ctypes
import errno
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Annotated

import typer

from aioucx.cli.children import LOOPBACK, describe_exit
from aioucx.cli.errors import CommandError
from aioucx.group.environment import BLAME_VARIABLE

CONTEXT_SETTINGS = {"allow_interspersed_args": False}  # what follows the script is the script's

_GRACE_SECONDS = 5.0
_STOP_SECONDS = 1.0  # from SIGTERM to SIGKILL
_POLL_SECONDS = 0.02
_LONGEST_LINE = 1 << 16  # bytes
_PR_SET_PDEATHSIG = 1
_PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

Rank = subprocess.Popen[bytes]


def run(
    script: Annotated[str, typer.Argument(metavar="SCRIPT", help="The program of every rank.")],
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[ARG]...")] = None,
    size: Annotated[int, typer.Option("-n", "--ranks", min=1, help="How many ranks.")] = 2,
    module: Annotated[bool, typer.Option("-m", "--module", help="SCRIPT is a module.")] = False,
    label: Annotated[bool, typer.Option("--label", help="Prefix lines with their rank.")] = False,
) -> None:
    """Start the ranks of a group on this host."""
    if not module and not os.path.exists(script):
        advice = ": leave out the interpreter, as in `aioucx run -n 4 script.py`"
        is_python = re.fullmatch(r"python[\d.]*", script)
        raise CommandError(f"there is no script {script}{advice if is_python else ''}")
    command = [sys.executable, *(["-m"] if module else []), script, *(arguments or [])]
    with tempfile.NamedTemporaryFile(prefix="aioucx-run-") as blame, _caught_signals() as signals:
        environment = _environment(size, label) | {BLAME_VARIABLE: blame.name}
        with _started(command, size, environment, label) as ranks:
            failed = _supervise(ranks, signals)
            statuses = [rank.poll() for rank in ranks]
        if signals:
            raise typer.Exit(128 + signals[0])
        if failed is not None:
            blamed = [int(word) for word in Path(blame.name).read_text().split()]
            raise CommandError(_explain(statuses, failed, blamed))


def _environment(size: int, label: bool) -> dict[str, str]:
    defaults = {"OMP_NUM_THREADS": "1"} if size > 1 else {}  # or each rank takes every core
    if label:
        defaults["PYTHONUNBUFFERED"] = "1"  # as their output goes through pipes
    return {
        **defaults,
        **os.environ,
        "WORLD_SIZE": str(size),
        "LOCAL_WORLD_SIZE": str(size),
        "GROUP_RANK": "0",
        "MASTER_ADDR": LOOPBACK,
        "MASTER_PORT": str(free_port()),
        "TORCHELASTIC_RUN_ID": uuid.uuid4().hex,
        "TORCHELASTIC_USE_AGENT_STORE": "False",
    }


def free_port() -> int:
    """A port that is free for TCP too, so that the ranks can also use torch.distributed."""
    for _ in range(100):
        with socket.socket() as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp:
            tcp.bind((LOOPBACK, 0))
            try:
                udp.bind(tcp.getsockname())
                return int(tcp.getsockname()[1])
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
    raise CommandError("no port is free for both UDP and TCP")


@contextlib.contextmanager
def _caught_signals() -> Iterator[list[int]]:
    """Collects those that come. One that is ignored, as under nohup, stays so."""
    caught: list[int] = []
    with contextlib.ExitStack() as restore:
        for number in _PASSED_ON:
            if signal.getsignal(number) != signal.SIG_IGN:
                previous = signal.signal(number, lambda number, _: caught.append(number))
                restore.callback(signal.signal, number, previous)
        yield caught


@contextlib.contextmanager
def _started(
    command: list[str], size: int, environment: dict[str, str], label: bool
) -> Iterator[list[Rank]]:
    ranks: list[Rank] = []
    copiers: list[threading.Thread] = []
    output, follow_parent = subprocess.PIPE if label else None, _parent_follower()
    try:
        for number in range(size):
            rank = subprocess.Popen(
                command,
                env=environment | dict.fromkeys(("RANK", "LOCAL_RANK"), str(number)),
                stdin=subprocess.DEVNULL if number else None,
                stdout=output,
                stderr=output,
                start_new_session=True,  # so that each gets a Ctrl-C once, from us
                preexec_fn=follow_parent,
            )
            ranks.append(rank)
        for number, rank in enumerate(ranks if label else []):
            copiers.append(_start_copier(number, rank.stdout, sys.stdout.buffer))
            copiers.append(_start_copier(number, rank.stderr, sys.stderr.buffer))
        yield ranks
    finally:
        _stop(ranks)
        for copier in copiers:
            copier.join()


def _parent_follower() -> Callable[[], object] | None:
    """What a child calls so that it ends with this process, even if that is killed."""
    if sys.platform != "linux":
        return None
    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _supervise(ranks: Sequence[Rank], signals: list[int]) -> int | None:
    """Wait for the ranks, or for the grace after a failure or a signal. Say who failed first."""
    failed, deadline, passed_on = None, float("inf"), 0
    while True:
        statuses = [rank.poll() for rank in ranks]
        if failed is None:
            failed = next((number for number, status in enumerate(statuses) if status), None)
        for number in signals[passed_on:]:
            passed_on += 1
            _signal(ranks, number)
        if failed is not None or signals:
            deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
        if None not in statuses or time.monotonic() > deadline:
            return failed
        time.sleep(_POLL_SECONDS)


def _stop(ranks: Sequence[Rank]) -> None:
    """End the ranks that are left, and whatever any rank has started."""
    _signal(ranks, signal.SIGTERM)
    deadline = time.monotonic() + _STOP_SECONDS
    for rank in ranks:
        with contextlib.suppress(subprocess.TimeoutExpired):
            rank.wait(max(deadline - time.monotonic(), 0))
    _signal(ranks, signal.SIGKILL)
    for rank in ranks:
        rank.wait()


def _signal(ranks: Sequence[Rank], number: int) -> None:
    for rank in ranks:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if rank.returncode is None or not _exists(rank.pid):  # else its id has been reused
                os.killpg(rank.pid, number)


def _exists(pid: int) -> bool:
    try:
        os.getpgid(pid)
    except ProcessLookupError:
        return False
    return True


def _explain(statuses: list[int | None], first_to_exit: int, blamed: list[int]) -> str:
    """The ranks that fail because of another may well exit before it does."""
    suspects = (rank for rank in blamed if rank < len(statuses) and statuses[rank] != 0)
    rank = next(suspects, first_to_exit)
    if (status := statuses[rank]) is None:
        return f"rank {rank} failed and did not exit, so it was stopped"
    return f"rank {rank} {describe_exit(status)}"


_output_lock = threading.Lock()


def _start_copier(rank: int, source: IO[bytes] | None, target: IO[bytes]) -> threading.Thread:
    def copy() -> None:
        assert source is not None
        with source, contextlib.suppress(BrokenPipeError):  # which the rank then meets itself
            while line := source.readline(_LONGEST_LINE):
                with _output_lock:
                    target.write(b"[%d] %b\n" % (rank, line.removesuffix(b"\n")))
                    target.flush()

    copier = threading.Thread(target=copy, daemon=True)
    copier.start()
    return copier
