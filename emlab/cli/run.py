"""`emlab run`: from a config to stored results and a report."""

import atexit
import gc
import importlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console


def run(
    context: typer.Context,
    config: Annotated[Path, typer.Argument(help="The study, a TOML file.", show_default=False)],
    out: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Where results go.", show_default="results/<config>"),
    ] = None,
    jobs: Annotated[int, typer.Option("--jobs", "-j", min=1, help="Worker processes.")] = 1,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the trials and stop.")] = False,
    retry: Annotated[
        bool, typer.Option("--retry", help="Run trials that timed out or crashed again.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Run every trial again.")] = False,
) -> None:
    """Run a study, or resume it, and write its report."""
    # Most objects here belong to imported modules and never become garbage, so the collector runs
    # seldom, and not at exit. Backends are timed in other processes, which keep Python's settings.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)

    if not (dry_run or scheduler):
        from emlab.study.spawn import spare_worker

        context.with_resource(spare_worker())

    from emlab.cli.progress import StudyProgress
    from emlab.report import write_and_summarise
    from emlab.report.page.text import count
    from emlab.study.plan import make_plan
    from emlab.study.runner import run_plan

    plan = make_plan(config)
    for note in plan.notes():
        typer.echo(note, err=True)
    if dry_run:
        for trial in plan.trials():
            labels = trial.labels
            print(f"{labels.cell}\t{labels.backend}\treplicate {labels.replicate}")
        size = f"{count(len(plan), 'trial')} at {count(len(plan.cells), 'grid point')}"
        print(f"{size}. Nothing was run.")
        return

    from emlab.report.study.destination import check_destination

    out = out or Path("results", config.stem)
    timed = [cell.timing is not None for cell, _ in plan.cells]
    check_destination(out, fits=not all(timed), benchmarks=any(timed))
    try:
        with StudyProgress() as progress, ThreadPoolExecutor(1) as aside:
            # The report's libraries load while a worker starts, which takes longer.
            aside.submit(importlib.import_module, "emlab.report.study.build")
            run_plan(plan, out, jobs, scheduler, retry, force, progress)
    except KeyboardInterrupt:
        typer.echo(f"Stopped. Finished trials are in {out}; the same command resumes.", err=True)
        raise typer.Exit(130) from None

    page, summary = write_and_summarise([out], out)
    Console().print(summary)
    typer.echo(f"Report: {page} (also report.md and results.csv)")
