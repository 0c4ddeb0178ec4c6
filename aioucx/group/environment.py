"""This process's place in its job, from `join`'s arguments and a launcher's variables."""

import contextlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from aioucx import units
from aioucx.errors import ConfigError

Address = tuple[str, int]

BLAME_VARIABLE = "_AIOUCX_BLAME_FILE"
"""Set by `aioucx run`. Ranks exit in any order, so they note there which one failed first."""


class Launcher(NamedTuple):
    """The names of the variables that it sets."""

    rank: str
    size: str
    job: tuple[str, ...]


LAUNCHERS = (
    Launcher("RANK", "WORLD_SIZE", ("TORCHELASTIC_RUN_ID",)),
    Launcher(
        "OMPI_COMM_WORLD_RANK",
        "OMPI_COMM_WORLD_SIZE",
        ("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"),
    ),
    Launcher("PMI_RANK", "PMI_SIZE", ("PMI_JOBID",)),
    Launcher("SLURM_PROCID", "SLURM_NTASKS", ("SLURM_JOB_ID", "SLURM_STEP_ID")),
)
_LOCAL_SIZES = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS")


@dataclass(frozen=True)
class Place:
    rank: int
    size: int
    address: Address  # where rank 0 listens
    job: str


def find_place(rank: object, size: object, address: object, environ: Mapping[str, str]) -> Place:
    """Raises `ConfigError`, which names the argument or variable that is missing or malformed."""
    variables = {name: text for name, value in environ.items() if (text := units.unquote(value))}
    rank_name, size_name, job = "rank", "size", ""
    if rank is None or size is None:
        launcher = _find_launcher(variables)
        job = ".".join(variables[name] for name in launcher.job if name in variables)
        if rank is None:
            rank_name, rank = launcher.rank, variables[launcher.rank]
        if size is None:
            size_name, size = launcher.size, variables[launcher.size]
    count = _number(size_name, size, 1, 2**31 - 1)
    number = _number(rank_name, rank, 0, count - 1)
    if count == 1 and address is None:
        return Place(number, count, ("127.0.0.1", 0), job)  # it meets nobody
    found = _exported_address(variables) if address is None else _given_address(address)
    return Place(number, count, found, job)


def ranks_share_cores(environ: Mapping[str, str]) -> bool:
    """Whether the launcher says that it has put more ranks on this host than it has cores."""
    counts = (units.unquote(environ.get(name, "")) for name in _LOCAL_SIZES)
    return any(count.isdecimal() and int(count) > (os.cpu_count() or 1) for count in counts)


def report_failed_rank(rank: int) -> None:
    if path := os.environ.get(BLAME_VARIABLE):
        with contextlib.suppress(OSError), open(path, "a") as file:
            file.write(f"{rank}\n")


def _find_launcher(variables: Mapping[str, str]) -> Launcher:
    for launcher in LAUNCHERS:
        if launcher.rank in variables and launcher.size in variables:
            return launcher
    for rank, size, _ in LAUNCHERS:
        for present, missing in (rank, size), (size, rank):
            if present in variables:
                raise ConfigError(f"{present} is set, but {missing} is not")
    raise ConfigError(
        "no launcher has set RANK and WORLD_SIZE: start this program with "
        "`aioucx run -n 4 script.py`, torchrun, mpiexec or srun, or give join() rank= and size="
    )


def _exported_address(variables: Mapping[str, str]) -> Address:
    examples = {"MASTER_ADDR": "<the host of rank 0>", "MASTER_PORT": "29500"}
    if missing := [name for name in examples if name not in variables]:
        exports = " ".join(f"{name}={examples[name]}" for name in missing)
        raise ConfigError(
            f"the ranks do not know where to meet: `export {exports}` for all of them, "
            "or give join() address="
        )
    port = _number("MASTER_PORT", variables["MASTER_PORT"], 1, 0xFFFF)
    return variables["MASTER_ADDR"].strip("[]"), port


def _given_address(address: object) -> Address:
    parts = units.unquote(address).rpartition(":")[::2] if isinstance(address, str) else address
    match parts:
        case [str(host), port] if host.strip():
            return host.strip().strip("[]"), _number("the port of address", port, 1, 0xFFFF)
    raise ConfigError(f'address={address!r}: expected (host, port) or "host:port"')


def _number(name: str, value: object, low: int, high: int) -> int:
    with contextlib.suppress(ValueError):
        if low <= (number := units.parse_count(value)) <= high:
            return number
    raise ConfigError(f"{name} is {value!r}, and must be a whole number from {low} to {high}")
