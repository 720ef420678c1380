"""Run the trials of a study that its folder does not hold yet, storing each as it finishes."""

import functools
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from os import PathLike
from os.path import relpath
from pathlib import Path
from typing import TYPE_CHECKING, Any

from emlab.backends import Backend, Unsupported
from emlab.compute.threads import usable_cores
from emlab.study.code import LoadedFile
from emlab.study.errors import StudyError
from emlab.study.executors import Finished, dask_client, run_locally, run_on_cluster
from emlab.study.export import check_csv, write_csv
from emlab.study.grid import Cell
from emlab.study.own.generators import is_own_model
from emlab.study.plan import Config, Plan, make_plan
from emlab.study.process import timeout_message
from emlab.study.provenance import describe_run
from emlab.study.record import BackendInfo, StudyInfo
from emlab.study.store import Store, open_store
from emlab.study.trial import Trial

if TYPE_CHECKING:
    import pandas as pd

_INTERRUPTED = ("timeout", "crashed", "out_of_memory")


class Observer:
    """Is told how a run goes. This one keeps it to itself."""

    def begin(self, total: int, stored: int) -> None: ...

    def advance(self, trial: Trial) -> None: ...

    def note(self, text: str) -> None: ...

    def compiling(self) -> None: ...


def run_study(
    config: Config,
    out: str | PathLike[str],
    jobs: int = 1,
    scheduler: str | None = None,
    retry: bool = False,
    force: bool = False,
) -> "pd.DataFrame":
    """Run or resume a study in the folder `out`, and return its results, a row per trial.

    `config` is a TOML file's path, or the same tables as a dict. Trials run in `jobs` worker
    processes, or on the Dask cluster at `scheduler`. With `retry`, the stored trials that timed
    out, crashed or ran out of memory run again. With `force` all do, and the stored ones are
    kept as superseded.
    """
    from emlab.study.results import load_results  # `emlab run` starts its trials without pandas.

    run_plan(make_plan(config), Path(out), jobs, scheduler, retry, force, Observer())
    return load_results(out)


def run_plan(
    plan: Plan,
    out: Path,
    jobs: int,
    scheduler: str | None,
    retry: bool,
    force: bool,
    observer: Observer,
) -> None:
    cores = len(usable_cores())
    if out.exists() and not out.is_dir():
        raise StudyError(f"{out} is a file. Name a folder for the results.")
    check_csv(out)
    if jobs < 1:
        raise StudyError(f"jobs is {jobs}. Use 1 or more.")
    if scheduler is None and (threads := plan.thread_counts()[-1]) > cores:
        raise StudyError(f'threads is {threads}, but there are {cores} cores. Use fewer, or "all".')
    if scheduler is None and jobs > cores:
        observer.note(f"Using {cores} jobs, one for each core, so that timings stay fair.")
        jobs = cores

    with ExitStack() as stack:
        client = stack.enter_context(dask_client(scheduler)) if scheduler else None
        store = stack.enter_context(open_store(out))
        info = _describe(plan, out, "dask" if client else "local", jobs)
        store.begin(info, ((trial.key, trial.labels) for trial in plan.trials()))
        done = _reusable(store, plan, retry, force, observer)
        if superseded := store.n_superseded():
            observer.note(
                f"{superseded:,} stored trials belong to another config or to earlier code. "
                "They stay in the folder and are left out of the report."
            )
        if client and not client.nthreads():
            observer.note("The cluster has no workers yet; waiting for some.")

        observer.begin(len(plan), len(done))
        try:
            with closing(_run_pending(plan, done, jobs, client, observer)) as finished:
                for trial, outcome in finished:
                    store.add(trial.key, trial.labels, outcome)
                    observer.advance(trial)
        finally:  # Also after a mistake or Ctrl-C, so that no earlier run's table stays.
            write_csv(out)


def _reusable(store: Store, plan: Plan, retry: bool, force: bool, observer: Observer) -> set[str]:
    """The keys of the stored trials that need not run again. Outdated ones are superseded."""
    hash_now = functools.cache(LoadedFile.hash_here)
    changed = {
        (run, backend) for run, backend, file in store.loaded() if file.hash != hash_now(file)
    }
    stopped = timeout_message(plan.study.timeout)  # A program's output may follow it.
    reusable, outdated = set(), []
    for trial in store.stored(lambda damage: observer.note(f"{damage} It will run again.")):
        status, message = trial.outcome.measures.status, trial.outcome.measures.message
        other_timeout = status == "timeout" and not message.startswith(stopped)
        if force or (trial.run, trial.labels.backend) in changed:
            outdated.append(trial.key)
        elif not other_timeout and not (retry and status in _INTERRUPTED):
            reusable.add(trial.key)
    store.supersede(outdated)
    return reusable


def _run_pending(
    plan: Plan, done: set[str], jobs: int, client: Any, observer: Observer
) -> Finished:
    # Pinning is left off where it is not needed: two pinned studies would share their cores.
    pin = any(cell.timing for cell, _ in plan.cells)
    for threads in plan.thread_counts():
        pending: Iterator[Trial] = (t for t in plan.trials(threads) if t.key not in done)
        if client:
            yield from run_on_cluster(pending, client)
        else:
            yield from run_locally(pending, jobs, threads, pin, observer.compiling)


def _describe(plan: Plan, out: Path, executor: str, jobs: int) -> StudyInfo:
    modes = sorted({cell.labels["mode"] for cell, _ in plan.cells}, reverse=True)
    cells = [cell for cell, _ in plan.cells]
    backends = [
        BackendInfo(
            name=c.variant.name,
            library=c.backend.name,
            version=c.backend.version(),
            options=c.variant.options,
            remedy="" if c.backend.installed() else c.backend.remedy(),
            adjustments={mode: _adjustments(c.backend, mode, cells) for mode in modes},
            is_em=c.backend.is_em,
        )
        for c in plan.contestants
    ]
    return StudyInfo(
        title=plan.study.title,
        description=plan.study.description,
        config=plan.study.model_dump(),
        config_text=plan.text,
        backends=backends,
        provenance=describe_run([c.backend for c in plan.contestants], executor, jobs),
        n_planned=len(plan),
        config_folder=_seen_from(out.resolve(), plan.folder.resolve()),
    )


def _adjustments(backend: Backend, mode: Any, cells: list[Cell]) -> list[str]:
    """Those that bear on these cells."""
    notes = []
    if of_em := [cell for cell in cells if not cell.is_variational]:
        only_own = all(is_own_model(cell.origin.truth) for cell in of_em)
        notes += backend.own_model_adjustments(mode) if only_own else backend.adjustments(mode)
        if mode == "matched" and backend.fit_operation(mode) == "fit":
            notes.append("It runs its own loop and stopping rule from the shared start.")
    if len(of_em) < len(cells):
        with suppress(Unsupported):
            own = backend.variational().adjustments(mode)
            notes += [f"Variational Bayes: {note}" for note in own] if of_em else own
    return notes


def _seen_from(start: Path, folder: Path) -> str:
    """Relative, so that a project can move with its results; Windows has none across drives."""
    return Path(relpath(folder, start) if folder.drive == start.drive else folder).as_posix()
