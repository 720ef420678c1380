"""A trial that times one operation, and counts only if the referee confirms the answer."""

import gc
import itertools
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from emlab import referee
from emlab.backends import Backend
from emlab.backends.answers import checked
from emlab.models import Model
from emlab.study.data import Dataset
from emlab.study.problem import Problem
from emlab.study.record import Details, Measures, Outcome
from emlab.study.trial import Trial

MAX_REPEATS = 200
# Wide enough for any honest arithmetic at that precision; `emlab check` is the strict test.
ANSWER_TOLERANCE = {"float64": 1e-6, "float32": 1e-2}
SAMPLE_TOLERANCE = 6.0  # standard errors
_WARMUP_OBSERVATIONS = 20_000


def timed_model(trial: Trial, problem: Problem) -> Model:
    """EM runs from the start, and the other operations at the truth."""
    return problem.start(
        trial.labels.start if trial.labels.operation == "em" else "truth", trial.seed
    )


def run_timed(trial: Trial, backend: Backend, problem: Problem) -> Outcome:
    """One untimed call, then repeats until the time allowed is spent. The median is reported."""
    assert trial.timing
    operation, n_iter, data = trial.labels.operation, trial.timing.iterations, problem.data
    model = timed_model(trial, problem)

    added_memory: Callable[[], int | None] = lambda: None  # noqa: E731
    if trial.timing.memory:
        # What the library loads or compiles on first use is no cost of the data's size.
        few = data.take(np.arange(len(data.x)) < _WARMUP_OBSERVATIONS)
        backend.prepare(operation, model, few.x, few.lengths, **few.keywords(model)).timed()
        added_memory = _watch_memory()
    call = backend.prepare(
        operation,
        model,
        data.x,
        data.lengths,
        n_iter=n_iter,
        seed=trial.seed,
        **data.keywords(model),
    )
    warmup = call.timed()[0]
    peak_memory = added_memory()

    timings: list[float] = []
    deadline = time.perf_counter() + trial.timing.seconds
    while not timings or (time.perf_counter() < deadline and len(timings) < MAX_REPEATS):
        raw = None  # or the last answer would stay in memory during the next call
        seconds, raw = call.timed()
        timings.append(seconds)

    error = _answer_error(trial, backend, call.read(raw), problem)
    tolerance = SAMPLE_TOLERANCE if operation == "sample" else ANSWER_TOLERANCE[backend.precision()]
    right = error <= tolerance
    median = statistics.median(timings)
    measures = Measures(
        status="ok" if right else "wrong",
        message="" if right else f"Off the referee by {error:.2g}, where {tolerance:g} is allowed.",
        n_iter=n_iter if operation == "em" else None,
        seconds=median,
        seconds_per_iteration=median / n_iter if operation == "em" else None,
        repeats=len(timings),
        warmup_seconds=warmup,
        peak_memory=peak_memory,
        answer_error=error,
    )
    return Outcome(measures, Details(timings=timings))


def _answer_error(trial: Trial, backend: Backend, answer: Any, problem: Problem) -> float:
    """The answer's distance from the referee's; NaN if it holds one."""
    operation, model, data = trial.labels.operation, timed_model(trial, problem), problem.data
    answer = checked(operation, answer, model, data.x)
    if operation == "sample":
        return _sample_error(model, answer, data)
    if operation == "em":
        return _update_error(trial, backend, answer, problem)

    def reference() -> Any:
        lattice = data.lattice(model)
        if operation == "viterbi":  # by its score, so that ties pass
            return lattice.path_score(lattice.best_path())
        return lattice.gamma if operation == "posterior" else lattice.log_likelihood

    expected = problem.remember(operation, reference)
    if operation == "viterbi":
        answer = data.lattice(model).path_score(answer)
    return _distance(answer, expected)


def _update_error(trial: Trial, backend: Backend, answer: Model, problem: Problem) -> float:
    """The distance from the referee's parameters after as many updates.

    Where correct updates differ, the answer must instead be where as many of the backend's own
    single updates lead, and must gain at least half as much likelihood as the referee's.
    """
    assert trial.timing
    start, n_iter = timed_model(trial, problem), trial.timing.iterations
    data = problem.data

    def reference() -> tuple[Model, bool]:
        model = start
        try:
            for _ in range(n_iter):
                model = problem.updated(model)
        except referee.NoMaximum:  # from here on, each library's floors decide
            return model, False
        return model, problem.has_unique_update(start)

    expected, unique = problem.remember(("em", n_iter, trial.labels.start), reference)
    if unique:
        return _model_distance(answer, expected)
    before, theirs, right = (
        data.lattice(model).log_likelihood for model in (start, answer, expected)
    )
    needed = (right - before) / 2
    shortfall = (needed - (theirs - before)) / max(needed, 1.0)
    stepped = backend.trace(start, data.x, data.lengths, n_iter, **data.keywords(start))[-1].model
    return float(np.max([shortfall, _model_distance(answer, stepped)]))


def _model_distance(found: Model, expected: Model) -> float:
    blocks = found.parameters()
    return float(
        np.max([_distance(blocks[n], block) for n, block in expected.parameters().items()])
    )


def _distance(found: Any, expected: Any) -> float:
    """The largest difference, relative to the largest expected value if that is above 1."""
    if np.shape(found) != np.shape(expected):
        return np.inf
    return float(np.abs(found - expected).max() / max(np.abs(expected).max(), 1.0))


def _sample_error(model: Model, sample: np.ndarray, data: Dataset) -> float:
    """How far the sample's likelihood is from that of emlab's own, in standard errors."""
    n_parts = min(50, len(sample))
    bounds = np.linspace(0, len(sample), n_parts + 1).astype(int)
    starts = np.cumsum(data.lengths)
    differences = []
    for low, high in itertools.pairwise(bounds):
        lengths = np.diff([low, *starts[(starts > low) & (starts < high)], high])
        theirs, ours = (
            referee.log_likelihood(model, x[low:high], lengths, data.frame[low:high])
            for x in (sample, data.x)
        )
        differences.append(theirs - ours)
    if not np.any(differences):
        return 0.0
    return float(abs(np.mean(differences)) / np.std(differences, ddof=1) * np.sqrt(n_parts))


def _watch_memory() -> Callable[[], int | None]:
    """Start watching. The result gives the most bytes since added to the resident set (Linux)."""
    status = Path("/proc/self/status")

    def kilobytes(field: str) -> int:
        return int(re.findall(rf"{field}:\s*(\d+)", status.read_text())[0])

    gc.collect()
    try:
        Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    except OSError:
        return lambda: None
    before = kilobytes("VmRSS")
    return lambda: 1024 * max(kilobytes("VmHWM") - before, 0)
