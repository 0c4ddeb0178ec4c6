"""Race three Dask jobs over aioucx:// and tcp://: `python -m bench.dask_jobs`."""

import json
import logging
import math
import statistics
import subprocess
import sys
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from enum import StrEnum
from typing import Annotated, Any

import dask.array as da
import dask.dataframe as dd
import numpy as np
import typer
from dask.utils import format_bytes, parse_bytes
from distributed import Client, LocalCluster, wait
from rich.table import Table

from aioucx.cli.console import print_error, print_json, print_note, stdout
from bench.namespace import NamespaceError, namespace
from bench.targets import DASK_RATIOS

PROTOCOLS = ("aioucx", "tcp")
# Both clusters and the client hold several copies of the data, and all must fit in 4 GiB.
SIZES = {"loopback": "256MiB", "ethernet": "256MiB", "lossy": "128MiB"}
Path = StrEnum("Path", list(SIZES))

# A job makes its input, and returns the work to time. The work returns arrays: the answer.
Work = Callable[[], Sequence[np.ndarray]]


def transpose(client: Client, size: int) -> Work:
    """Add a square array to its transpose, and sum the columns."""
    side = math.isqrt(size // 8)
    x = client.persist(_random((side, side), chunks=math.ceil(side / 8)))
    wait(x)
    return lambda: [client.compute((x + x.T).sum(axis=0), sync=True)]


def shuffle(client: Client, size: int) -> Work:
    """Shuffle a dataframe of 16 columns by the first, and sum each partition's columns."""
    rows = size // 16 // 8
    cells = _random((rows, 16), chunks=(math.ceil(rows / 16), 16))
    frame = client.persist(dd.from_dask_array(cells, columns=list("abcdefghijklmnop")))
    wait(frame)
    sums = frame.shuffle("a").map_partitions(lambda part: part.sum(), meta=(None, "int64"))
    return lambda: [client.compute(sums, sync=True).to_numpy()]


def scatter_gather(client: Client, size: int) -> Work:
    """Send four arrays to the workers, and fetch them back."""
    arrays = four_arrays(size)
    return lambda: client.gather(client.scatter(arrays, hash=False))


JOBS = {"transpose": transpose, "shuffle": shuffle, "scatter-gather": scatter_gather}


def four_arrays(size: int) -> list[np.ndarray]:
    return list(np.random.default_rng(0).integers(2**62, size=(4, size // 4 // 8)))


def _random(shape: tuple[int, int], chunks: object) -> da.Array:
    return da.random.default_rng(0).integers(2**32, size=shape, chunks=chunks)


def checksums(answer: Sequence[np.ndarray]) -> list[int]:
    return [zlib.crc32(array) for array in answer]


@contextmanager
def local_client(protocol: str, log_level: int = logging.WARNING) -> Iterator[Client]:
    """A client of two worker processes, which never spill or pause."""
    with (
        LocalCluster(
            protocol=protocol,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            n_workers=2,
            threads_per_worker=1,
            memory_limit=0,
            silence_logs=log_level,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def race(jobs: Sequence[str], size: int, rounds: int) -> dict[str, dict[str, list[float]]]:
    """Each job's seconds by protocol, from two clusters that take turns."""
    seconds: dict[str, dict[str, list[float]]] = {job: {p: [] for p in PROTOCOLS} for job in jobs}
    with ExitStack() as stack:
        clients = {
            protocol: stack.enter_context(local_client(protocol, logging.ERROR))
            for protocol in PROTOCOLS
        }
        for job in jobs:
            answers = []
            # Imports, first connections and a virtual machine's first touch of its memory would
            # all be charged to whoever goes first.
            for client in clients.values():
                _time(job, client, size)
            for turn in range(rounds):
                for protocol in PROTOCOLS[:: -1 if turn % 2 else 1]:
                    elapsed, answer = _time(job, clients[protocol], size)
                    print_note(f"{job} over {protocol}: {elapsed:.2f} s")
                    seconds[job][protocol].append(elapsed)
                    answers.append(answer)
            if any(answer != answers[0] for answer in answers):
                raise RuntimeError(f"{job} gave different answers: {answers}")
    return seconds


def _time(job: str, client: Client, size: int) -> tuple[float, list[int]]:
    with client.as_current():
        work = JOBS[job](client, size)
        start = time.perf_counter()
        answer = work()
        return time.perf_counter() - start, checksums(answer)


def _race_on(path: str, jobs: Sequence[str], size: int, rounds: int) -> list[dict[str, Any]]:
    code = (
        "import json; from bench.dask_jobs import race; "
        f"print(json.dumps(race({jobs!r}, {size}, {rounds})))"
    )
    print_note(f"{path} path, {format_bytes(size)}")
    with namespace(path) as prefix:
        output = subprocess.check_output([*prefix, sys.executable, "-c", code])
    return [
        {"path": path, "job": job, "size": size, "seconds": seconds}
        for job, seconds in json.loads(output).items()
    ]


def _table(results: Sequence[dict[str, Any]]) -> Table:
    table = Table("path", "job", "size", *PROTOCOLS, "ratio", "target")
    table.caption = "seconds: median (range)"
    for result in results:
        samples = [result["seconds"][protocol] for protocol in PROTOCOLS]
        ours, theirs = map(statistics.median, samples)
        cells = [f"{statistics.median(s):.2f}\n({min(s):.2f}-{max(s):.2f})" for s in samples]
        size = format_bytes(result["size"])
        ratio, limit = ours / theirs, DASK_RATIOS[result["path"]]
        verdict = f"<= {limit:g}\n{'met' if ratio <= limit else 'missed'}"
        table.add_row(result["path"], result["job"], size, *cells, f"{ratio:.2f}", verdict)
    return table


def _parse_size(text: str) -> int:
    if (size := parse_bytes(text)) < 2**20:
        raise typer.BadParameter("must be at least 1 MiB")
    return int(size)


Job = StrEnum("Job", list(JOBS))


def main(
    path: Annotated[list[Path] | None, typer.Option(help="Default: all.")] = None,
    job: Annotated[list[Job] | None, typer.Option(help="Default: all.")] = None,
    size: Annotated[
        int | None, typer.Option(parser=_parse_size, help="Default: 256MiB, or 128MiB if lossy.")
    ] = None,
    rounds: Annotated[int, typer.Option(min=1)] = 3,
    as_json: Annotated[bool, typer.Option("--json", help="Print every sample as JSON.")] = False,
) -> None:
    """Race three Dask jobs over aioucx:// and tcp://, in private network namespaces."""
    jobs = list(map(str, job or Job))
    results = []
    try:
        for name in map(str, path or Path):
            results += _race_on(name, jobs, size or parse_bytes(SIZES[name]), rounds)
    except (NamespaceError, subprocess.CalledProcessError) as error:
        print_error(str(error))
        raise typer.Exit(1) from None
    if as_json:
        print_json({"results": results}, version=1)
    else:
        stdout.print(_table(results))


if __name__ == "__main__":
    typer.run(main)
