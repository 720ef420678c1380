"""`emlab check`: hold backends against the referee, or a study against its stored results."""

import shlex
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from emlab.files import write_atomically

if TYPE_CHECKING:
    from rich.console import Console

    from emlab.check.result import Outcome

_FAILURES_SHOWN = 5  # for each backend; one fault tends to fail many cases


def check(
    backend: Annotated[
        list[str] | None,
        typer.Option(help="A name or module:Class; may be repeated.", show_default="all installed"),
    ] = None,
    python: Annotated[
        str | None, typer.Option(help="Run each --backend in this other interpreter.")
    ] = None,
    command: Annotated[
        list[str] | None,
        typer.Option(help="A program and its arguments, in quotes; may be repeated."),
    ] = None,
    config: Annotated[
        Path | None, typer.Option(help="Take the backends, or a baseline's study, from this file.")
    ] = None,
    timeout: Annotated[
        float, typer.Option(min=0.001, max=1e6, help="Seconds for each reply of a program.")
    ] = 120.0,
    baseline: Annotated[
        Path | None, typer.Option(help="Rerun the study in this folder, and report what changed.")
    ] = None,
    replay: Annotated[Path | None, typer.Option(help="Run one saved failing input.")] = None,
    tier: Annotated[
        list[str] | None,
        typer.Option(help="core, hard or defaults; may be repeated.", show_default="all"),
    ] = None,
    case: Annotated[
        list[str] | None,
        typer.Option(
            help="Only the cases whose names contain this; may be repeated.", show_default="all"
        ),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Draws the cases.")] = 0,
    known: Annotated[
        list[Path] | None, typer.Option(help="A TOML file of more known weaknesses.")
    ] = None,
    failures: Annotated[Path, typer.Option(help="The folder for failing inputs.")] = Path(
        "check-failures"
    ),
    json: Annotated[Path | None, typer.Option(help="Write every result here as JSON.")] = None,
    junit: Annotated[Path | None, typer.Option(help="Write them as JUnit XML.")] = None,
    markdown: Annotated[Path | None, typer.Option(help="Write them as Markdown tables.")] = None,
    verbose: Annotated[
        bool, typer.Option("--verbose", help="Print every failure, and all the evidence.")
    ] = False,
) -> None:
    """Tell whether implementations are right. Exit 0: they agree; 1: not; 2: could not run."""
    from rich.console import Console

    from emlab.check import formats, run, subjects, suite

    if baseline and replay:
        raise ValueError("--baseline and --replay are separate checks. Give one of them.")
    if (baseline or replay) and (tier or case or seed):
        raise ValueError("--tier, --case and --seed choose from the built-in suite. Drop them.")
    if baseline and known:
        raise ValueError(
            "--known is for the built-in suite. A baseline has its own stored results."
        )
    if baseline and (python or command):
        raise ValueError("A baseline takes `python` and `command` from the study's --config.")
    names, errors = backend or [], Console(stderr=True, markup=False)
    chosen = [] if baseline else subjects.choose(names, config, python, command or [])
    with errors.status("Checking") as status:
        try:
            if baseline:
                from emlab.check.baseline import check_baseline

                outcome = check_baseline(baseline, names, config)
            elif replay:
                outcome = run.replay(replay, chosen, known or [], timeout)
            else:
                outcome = run.run_check(
                    chosen,
                    seed,
                    tier or suite.TIERS,
                    case or "*",
                    known or [],
                    failures,
                    progress=lambda result: status.update(f"Checking {result.case}"),
                    timeout=timeout,
                )
        except (ValueError, OSError):
            raise
        except Exception as error:  # left alone it would exit with 1, which means a difference
            raise ValueError(f"The check could not run: {type(error).__name__}: {error}") from error
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    # A saved case names no code, so the command that replays it must.
    selection = [f"--backend={name}" for name in names if ":" in name or python or config]
    given = [("config", config), ("python", python), *(("command", c) for c in command or [])]
    selection += [f"--{option}={value}" for option, value in given if value]
    _print(console, outcome, selection, verbose)
    writers = [(json, formats.as_json), (junit, formats.as_junit), (markdown, formats.as_markdown)]
    for path, render in writers:
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, render(outcome))
    raise typer.Exit(outcome.exit_status)


def _print(console: "Console", outcome: "Outcome", selection: list[str], verbose: bool) -> None:
    from rich.table import Table

    from emlab.check.formats import conclusion, summary

    header, *rows = summary(outcome)
    table = Table(*header, box=None, pad_edge=False, collapse_padding=True)
    for row in rows:
        table.add_row(*row)
    console.print(table, soft_wrap=False)
    for note in outcome.notes:
        console.print(note)
    notes: dict[tuple[str, str, str], list[str]] = {}
    for result in outcome.results:
        if result.status not in ("agrees", "unsupported", "differs"):
            text = result.explanation() if verbose else result.note
            notes.setdefault((result.status, result.backend, text), []).append(result.case)
    for (status, name, text), cases in notes.items():
        console.print(f"{status}  {name}  {', '.join(cases)}".rstrip() + f"\n    {text}")
    shown: Counter[str] = Counter()
    for result in (r for r in outcome.results if r.status == "differs"):
        shown[result.backend] += 1
        if verbose or shown[result.backend] <= _FAILURES_SHOWN:
            console.print(f"\nDIFFERS  {result.backend}  {result.case}", style="bold red")
            console.print(f"  {result.explanation()}")
            if result.reproducer:
                command = shlex.join(["emlab", "check", *selection, "--replay", result.reproducer])
                console.print(f"  Replay: {command}")
    for name, count in shown.items():
        if not verbose and count > _FAILURES_SHOWN:
            console.print(f"\n{name} differs in {count - _FAILURES_SHOWN} more; see --verbose.")
    console.print(f"\n{conclusion(outcome)}", style="bold")
