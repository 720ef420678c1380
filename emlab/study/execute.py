"""Run one trial inside a worker process, keeping what the next trial there can reuse."""

import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from numba.core import event

from emlab.backends import Backend
from emlab.backends.extensions import EXTENSIONS
from emlab.backends.support import refusal
from emlab.compute import set_threads
from emlab.importing import lasting_imports
from emlab.study.code import LoadedFile, other_code_message, users_code, watch_imports
from emlab.study.errors import StudyError, UserCodeError, failure
from emlab.study.families import register
from emlab.study.fits import run_fit
from emlab.study.own.models import OwnProblem
from emlab.study.problem import Problem
from emlab.study.provenance import fingerprint, machine_name, versions
from emlab.study.record import Measures, Outcome
from emlab.study.timing import run_timed, timed_model
from emlab.study.trial import Executed, Trial
from emlab.study.variational import BeliefProblem


class _CompileWatch(event.Listener):
    """Stops a trial's clock while emlab's kernels compile, which is no fault of the backend's."""

    def __init__(self, send: Callable[[str], None]) -> None:
        self._send = send
        self._depth = 0
        self._phase = "started"

    def begin(self, phase: str) -> None:
        """Tell the parent what the worker does now, and goes back to after compiling."""
        self._phase = phase
        self._send(phase)

    def on_start(self, started: Any) -> None:
        self._depth += 1
        if self._depth == 1 and started.data["dispatcher"].py_func.__module__.startswith("emlab."):
            self._send("compiling")

    def on_end(self, ended: Any) -> None:
        self._depth -= 1
        if self._depth == 0:
            self._send(self._phase)


class Session:
    """The life of one worker process, whose thread count never changes.

    `send` tells the parent "started" when a trial's clock should start, "compiling" when emlab's
    own kernels hold it up, and "searching" while it looks for a problem's best likelihood.
    """

    def __init__(self, send: Callable[[str], None]) -> None:
        self._send = send
        self._backends: dict[str, Backend] = {}
        self._loaded: set[str] = set()
        self._warmed: set[tuple[object, ...]] = set()
        self._users_files = watch_imports()
        self._function_modules: dict[str, str] = {}  # those that some trial's key has covered
        self._backend_modules: set[str] = set()  # likewise
        self._problem: Problem | None = None
        self._thread_limits = ExitStack()  # held for the worker's life: setting them is slow

    def execute(self, trial: Trial) -> Outcome:
        register(trial.families)
        self._check_functions(trial)
        backend, labels = self._backend(trial), trial.labels
        version = trial.versions[backend.package or backend.name]
        imported = device = None
        try:
            if version is None:
                message = f"{backend.name} is not installed. To install it: {backend.remedy()}"
                return Outcome(Measures("unavailable", message))
            imported = self._load(trial, backend)
            device = backend.device()
            watch = _CompileWatch(self._send)
            watch.begin("started")
            with event.install_listener("numba:compile", watch):
                outcome = self._run(trial, backend, watch)
        except UserCodeError as error:
            where = f"{labels.cell}; {labels.backend}; replicate {labels.replicate}"
            raise UserCodeError(
                f"{str(error).removesuffix('.')}. This was in the trial: {where}. The finished "
                "trials are kept."
            ) from None
        except Exception as error:
            outcome = Outcome(Measures(**failure(error)))
        measures = replace(
            outcome.measures,
            precision=backend.precision(labels.mode),
            import_seconds=imported,
            threads=trial.threads,
            device=device,
            library_version=version,
            machine=machine_name(),
        )
        return Executed(measures, outcome.details, self._files_used(trial))

    def _check_functions(self, trial: Trial) -> None:
        """A generator's or a metric's modules must be here what they were for the trial's key."""
        for function in trial.functions:
            if not function.modules.items() <= self._function_modules.items():
                here = users_code(function.modules)
                if differing := [m for m, code in function.modules.items() if here.get(m) != code]:
                    raise StudyError(other_code_message(differing))
                self._function_modules |= function.modules

    def _files_used(self, trial: Trial) -> frozenset[LoadedFile]:
        """The user's files on which the trial may depend without its key showing it."""
        self._backend_modules |= trial.code.keys()
        keyed = set(self._function_modules)
        # A module is loaded once, so any backend with code of the user's may be using any of them.
        if not (trial.code.keys() - {"emlab"} or trial.families or trial.script):
            if not trial.functions:
                return frozenset()
            # An edit to the user's estimator must not rerun the libraries that it is set against.
            keyed |= self._backend_modules
        keyed -= trial.code.keys()
        return frozenset(file for file in self._users_files if file.module not in keyed)

    def _backend(self, trial: Trial) -> Backend:
        variant = trial.variant
        if (key := repr((variant, trial.versions))) not in self._backends:
            if trial.script:  # The variant names it as `__main__:Class`, and here that is a worker.
                setattr(sys.modules["__main__"], trial.script.name, trial.script.load())
            try:
                backend = variant.backend()
            except ValueError as error:
                raise StudyError(f"A worker cannot load {variant.name}: {error}") from None
            for name, version in versions(backend).items():
                if version != trial.versions.get(name):
                    raise StudyError(
                        f"A worker has {name} {version or 'missing'} where this machine has "
                        f"{trial.versions.get(name) or 'none'}. Install the same versions on both."
                    )
            code = fingerprint(variant.library, backend)
            # A worker can reach further modules, if a backend has added to sys.path. Only those
            # in the trial's key are compared here; `watch_imports` notes the others.
            if differing := [name for name in trial.code if code.get(name) != trial.code[name]]:
                raise StudyError(other_code_message(differing))
            self._backends[key] = backend
        return self._backends[key]

    def _load(self, trial: Trial, backend: Backend) -> float | None:
        """Import the library and limit its threads. Returns the seconds of a first import."""
        if trial.variant.origin in self._loaded:
            return None
        began = time.perf_counter()
        with lasting_imports():
            backend.load()
        seconds = time.perf_counter() - began
        set_threads(trial.threads)
        self._thread_limits.enter_context(backend.threads(trial.threads))
        self._loaded.add(trial.variant.origin)
        return seconds

    def _run(self, trial: Trial, backend: Backend, watch: _CompileWatch) -> Outcome:
        labels = trial.labels
        if self._problem is None or self._problem.name != labels.problem:
            self._problem = None  # frees the last dataset before the next is drawn
            self._problem = _problem_of(trial)
        problem = self._problem
        if labels.is_variational:
            backend = backend.variational()

        if trial.timing:
            operation, model = str(labels.operation), timed_model(trial, problem)
        else:
            operation = backend.fit_operation(labels.mode)
            model = problem.start(labels.start, trial.seed)
        reason = refusal(backend, operation, model, problem.data.x, problem.data.lengths)
        if reason := reason or _unfit_for(trial, backend, operation):
            return Outcome(Measures("unsupported", reason))
        if trial.timing:
            return run_timed(trial, backend, problem)

        # The search is no part of any backend's trial. The problem keeps its result for `run_fit`.
        if trial.fit.search:
            watch.begin("searching")
            problem.search()
            watch.begin("started")

        # Libraries load code by family and compile it by shape.
        work = (labels.backend, labels.cell)
        warm = work in self._warmed
        self._warmed.add(work)
        return run_fit(trial, backend, problem, warm)


def _problem_of(trial: Trial) -> Problem:
    if trial.labels.is_variational:
        return BeliefProblem(trial)
    return OwnProblem(trial) if trial.own_model else Problem(trial)


def _unfit_for(trial: Trial, backend: Backend, operation: str) -> str | None:
    """Why a backend that takes the model and the data still cannot do what the trial asks."""
    if trial.settings.stationary and not backend.fits_stationary(operation):
        return f"{backend.name} does not fit stationary chains"
    is_structured = trial.settings.structure and trial.labels.mode == "default"
    if is_structured and "structure" not in backend.extensions:
        return f"{backend.name} does not take {EXTENSIONS['structure']}"
    if trial.timing and operation == "em" and not backend.is_em:
        return f"{backend.name} is not EM, so the referee cannot confirm its updates"
    return None
