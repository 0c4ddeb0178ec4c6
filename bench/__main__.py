"""The command line of `python -m bench`."""

import json
import shutil
import sys
from collections.abc import Callable, Collection
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypeVar

import psutil
import typer
from rich.console import Console
from rich.progress import Progress

from aioucx import units
from bench.plan import PATHS, STACKS, WORKS, able_stacks, choose_races
from bench.referee import Referee, Settings
from bench.results import FORMAT_VERSION, Results, describe_machine
from bench.tables import tables
from bench.targets import judge

_T = TypeVar("_T")

app = typer.Typer(add_completion=False)


def _names_option(flag: str, known: Collection[str]) -> Any:
    return typer.Option(f"--{flag}", f"-{flag[0]}", help=f"Any of {', '.join(known)}.")


@app.command()
def main(
    stacks: Annotated[list[str] | None, _names_option("stack", STACKS)] = None,
    works: Annotated[list[str] | None, _names_option("work", WORKS)] = None,
    paths: Annotated[list[str] | None, _names_option("path", PATHS)] = None,
    sizes: Annotated[
        list[str] | None, typer.Option("--size", help="Message sizes, in place of the work's own.")
    ] = None,
    rounds: Annotated[int, typer.Option("--rounds", "-r", min=1, help="For each stack.")] = 5,
    seconds: Annotated[str, typer.Option("--seconds", "-t", help="Of a round.")] = "0.2",
    ucxx_python: Annotated[
        str, typer.Option(help="An interpreter with ucxx and uvloop.", show_default="this one")
    ] = sys.executable,
    baseline: Annotated[
        Path | None, typer.Option(help="Another aioucx checkout, to race as `baseline`.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(file_okay=False, help="A folder for results.json and the plots.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not tables.")] = False,
) -> None:
    """Race aioucx against its peers. Repeat an option, or use commas, to name several values."""
    chosen = set(_parse("--stack", partial(_name, STACKS), stacks) or STACKS.keys() - {"baseline"})
    if baseline is not None or "baseline" in chosen:
        if baseline is None or not (baseline / "aioucx/__init__.py").is_file():
            raise typer.BadParameter("expected a checkout of aioucx", param_hint="--baseline")
        chosen.add("baseline")
    if (interpreter := shutil.which(ucxx_python)) is None:
        raise typer.BadParameter(f"cannot run {ucxx_python}", param_hint="--ucxx-python")
    settings = Settings(
        stacks=sorted(chosen),
        sizes=sorted(_parse("--size", partial(_positive, units.parse_size), sizes)),
        rounds=rounds,
        seconds=_parse("--seconds", partial(_positive, units.parse_time), [seconds])[0],
        rationed=not (stacks or works or paths),
        ucxx_python=str(Path(interpreter).absolute()),
        baseline=str(baseline.absolute()) if baseline else None,
    )
    races = choose_races(
        _parse("--path", partial(_name, PATHS), paths),
        _parse("--work", partial(_name, WORKS), works),
    )
    if not any(chosen.intersection(able_stacks(*race)) for race in races):
        raise typer.BadParameter("none of these stacks can do that work on that path")
    if out is not None:
        out.mkdir(parents=True, exist_ok=True)
    _report(_run(settings, races), settings, out, as_json)


def _run(settings: Settings, races: list[tuple[str, str]]) -> Results:
    console = Console(stderr=True)
    psutil.cpu_times_percent()  # the next call reports on the time since this one
    # Redrawn only between rounds, because a thread that animates it would disturb them.
    with Progress(console=console, auto_refresh=False, transient=True) as progress:
        bar = progress.add_task("", total=1)
        referee = Referee(settings, lambda done: progress.update(bar, completed=done, refresh=True))
        for number, (path, work) in enumerate(races, start=1):
            progress.reset(bar, description=f"{number}/{len(races)} {path}: {work}")
            referee.race(path, work)
    referee.results.steal = psutil.cpu_times_percent().steal
    return referee.results


def _report(results: Results, settings: Settings, out: Path | None, as_json: bool) -> None:
    verdicts = list(judge(results))
    document = json.dumps(
        {
            "version": FORMAT_VERSION,
            "machine": describe_machine(),
            "rounds": settings.rounds,
            "seconds": settings.seconds,
            "targets": [asdict(verdict) | {"met": verdict.met} for verdict in verdicts],
            **asdict(results),
        },
        indent=1,
    )
    if as_json:
        print(document)
    else:
        Console().print(*tables(results, verdicts), sep="\n")
    if out is not None:
        from bench.plots import save_plots  # Matplotlib takes as long to load as a short race

        (out / "results.json").write_text(document + "\n")
        save_plots(results, out)
    for what, output in results.failed.items():
        print(f"Failed: {what}\n{output}\n", file=sys.stderr)
    if results.failed:
        raise typer.Exit(1)


def _parse(option: str, parse: Callable[[str], _T], values: list[str] | None) -> list[_T]:
    words = [word for value in values or () for word in value.split(",")]
    try:
        return list(dict.fromkeys(map(parse, words)))
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=option) from None


def _name(known: Collection[str], word: str) -> str:
    if units.fold(word) not in known:
        raise ValueError(f"{word!r} is not one of {', '.join(known)}")
    return units.fold(word)


def _positive(parse: Callable[[str], _T], word: str) -> _T:
    if not (value := parse(word)):
        raise ValueError("it must be above zero")
    return value


if __name__ == "__main__":
    app()
