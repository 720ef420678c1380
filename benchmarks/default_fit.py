"""How often the default fit finds the optimum, in what time, and what acceleration saves.

    EMLAB_PUBLISHED=folder python benchmarks/default_fit.py [DRAWS [EVERY [FIRST_SEED]]]

A problem is a data set, a model and a seed. There are DRAWS data sets of each family and as many
rounded ones, and a quarter as many of each other shape and structure, each on three seeds. By
default that is 36 problems in each family, so that one miss is under 3%. Each real data set, if the
folder is named, has twenty seeds. Of the problems for which hmmlearn has the model, it fits one in
EVERY: by default, each drawn data set once. The seeds begin at 16000; the search is tuned on lower
ones only.

A fit succeeds if it is within one nat of the best known value: the highest of any seed, of EM from
the truth, and of a longer search on a seed of its own. Values are the search's own penalised
objective, so that a spike does not set the best. A second yardstick owes nothing to that score:
whether the plain log-likelihood is within one nat of that of EM from the truth, or above it.
"""

import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from statistics import median
from time import process_time
from typing import Any, NamedTuple, TypeVar

import numpy as np
import search_cases
from measuring import figure, silence, table
from problems import PEER_FAMILIES, peer_fit, plain
from search_cases import Case
from threadpoolctl import threadpool_limits

import emlab as em
from emlab.driver.options import pose
from emlab.family import families
from emlab.models import Model
from emlab.models.building import data_for
from emlab.search.spikes import penalised_objective

T = TypeVar("T")

FIRST_SEED = 16_000
REAL_SEEDS, DRAWN_SEEDS = 20, 3
REAL_STARTS, DRAWN_STARTS = 150, 20  # Of the longer search.
_OURS = {"structure", "lags", "transition"}  # Options that hmmlearn has no match for.


class Trial(NamedTuple):
    """The default fit of one problem."""

    case: Case
    shortfall: float  # Nats below the best known value.
    matches_truth: bool | None  # By the plain log-likelihood; None for real data.
    seconds: float
    peer_seconds: float | None


def _cpu_timed(call: Callable[[], T]) -> tuple[float, T]:
    begun = process_time()
    result = call()
    return process_time() - begun, result


def _value(case: Case, model: Model) -> float:
    data = data_for("hmm" if case.is_chain else "mixture", case.family, case.x, case.lengths)
    problem, model = pose(model, data)
    return penalised_objective(problem, problem.e_step(model))


def _peer_seconds(case: Case, seed: int) -> float:
    rows = np.asarray(case.x).reshape(len(case.x), -1)
    fit = partial(peer_fit, rows, case.lengths, case.n_states, case.family, case.options, seed)
    return _cpu_timed(fit)[0]


def trials(cases: Iterator[Case], every: int, first_seed: int) -> Iterator[Trial]:
    """Each case on each of its seeds."""
    comparable = 0
    for case in cases:
        is_real = case.truth is None
        *seeds, own = range(first_seed, first_seed + (REAL_SEEDS if is_real else DRAWN_SEEDS) + 1)
        references = [case.fit(own, REAL_STARTS if is_real else DRAWN_STARTS)]
        if case.truth is not None:
            references.append(em.run_em(case.truth, case.x, case.lengths, accelerate=True))
        timings = [_cpu_timed(partial(case.fit, seed)) for seed in seeds]
        values = [_value(case, fit.solution) for _, fit in timings]
        best = max(*values, *(_value(case, fit.solution) for fit in references))
        for seed, (seconds, fit), value in zip(seeds, timings, values, strict=True):
            peer_seconds = None
            if case.is_chain and case.family in PEER_FAMILIES and not _OURS & case.options.keys():
                comparable += 1
                peer_seconds = _peer_seconds(case, seed) if comparable % every == 0 else None
            matches = None if is_real else fit.log_likelihood > references[1].log_likelihood - 1
            yield Trial(case, best - value, matches, seconds, peer_seconds)


def _groups(done: list[Trial]) -> Iterator[tuple[str, list[Trial]]]:
    groups = {name: [t for t in done if t.case.family == name] for name in families()}
    for source in dict.fromkeys(trial.case.source for trial in done):
        groups[source.capitalize()] = [t for t in done if t.case.source == source]
    for low, high in (2, 4), (5, 7), (8, 10):
        groups[f"{low} to {high} states"] = [t for t in done if low <= t.case.n_states <= high]
    groups["All but mixture emissions"] = [t for t in done if t.case.family != "mixture"]
    groups["**All**"] = done
    return ((name, group) for name, group in groups.items() if group)


def _reached(name: str, group: list[Trial]) -> list[str]:
    reached = sum(trial.shortfall <= 1 for trial in group)
    share = f"{reached} of {len(group)} ({reached / len(group):.1%})"
    drawn = [trial.matches_truth for trial in group if trial.matches_truth is not None]
    by_truth = f"{sum(drawn)} of {len(drawn)}" if drawn else ""
    return [name, share, by_truth, figure(1e3 * median(trial.seconds for trial in group))]


def _beside(name: str, group: list[Trial]) -> list[str]:
    ours = sum(trial.seconds for trial in group)
    theirs = sum(trial.peer_seconds or 0.0 for trial in group)
    return [name, str(len(group)), figure(ours), figure(theirs), f"{ours / theirs:.2f}"]


def _misses(done: list[Trial]) -> Iterator[list[str]]:
    missed = [trial for trial in done if not trial.shortfall <= 1]
    for name in dict.fromkeys(trial.case.name for trial in missed):
        own = [trial for trial in missed if trial.case.name == name]
        worst = max(trial.shortfall for trial in own)
        yield [name, str(own[0].case.n_states), str(len(own)), f"{worst:.1f}"]


def _savings(name: str, starts: list[tuple[Any, np.ndarray]], **options: Any) -> list[str]:
    slow, fast = (
        [em.run_em(*start, max_iter=50_000, accelerate=accelerate, **options) for start in starts]
        for accelerate in (False, True)
    )
    steps = [sum(fit.n_e_steps for fit in fits) for fits in (slow, fast)]
    worst = min(b.log_likelihood - a.log_likelihood for a, b in zip(slow, fast, strict=True))
    return [name, *(f"{n:,}" for n in steps), f"{steps[0] / steps[1]:.1f}×", f"{worst:+.1e}"]


def acceleration() -> Iterator[list[str]]:
    """E-steps from the same start to the same tolerance."""
    days = [162, 267, 271, 185, 111, 61, 27, 8, 3, 1]  # With 0 to 9 notices (Hasselblad, 1969).
    start = em.Mixture([0.3, 0.7], em.Poisson([[1.0], [2.5]]))
    yield _savings("Hasselblad's death notices", [(start, np.arange(10))], weights=days, tol=1e-9)
    overlapping = {
        "Gaussian HMM, 2 states one deviation apart": em.HMM(
            [0.5, 0.5], [[0.8, 0.2], [0.3, 0.7]], em.Gaussian([0, 1], [1, 1])
        ),
        "Poisson HMM, rates 3, 5 and 8": em.HMM(
            np.full(3, 1 / 3), 0.55 * np.eye(3) + 0.15, em.Poisson([[3], [5], [8]])
        ),
        "Gaussian mixture, 1.5 deviations apart": em.Mixture(
            [0.4, 0.6], em.Gaussian([0, 1.5], [1, 1])
        ),
    }
    for name, truth in overlapping.items():
        samples = [(truth, truth.sample(3000, FIRST_SEED + i)[0]) for i in range(5)]
        yield _savings(f"{name}, 5 samples", samples)


def main(draws: int = 12, every: int = 3, first_seed: int = FIRST_SEED) -> None:
    silence()
    em.set_threads(1)
    plain("gaussian", 300).peer_fit()  # Loads hmmlearn. Each longer search loads emlab's kernels.
    threadpool_limits(1)  # Or hmmlearn's CPU time would count threads that only spin.
    folder = os.environ.get("EMLAB_PUBLISHED")
    cases = chain(
        search_cases.drawn(first_seed, draws),
        search_cases.rounded(first_seed, draws),
        search_cases.shapes(first_seed, draws // 4),
        search_cases.structured(first_seed, draws // 4),
        search_cases.published(Path(folder)) if folder else (),
        search_cases.with_covariates(Path(folder)) if folder else (),
    )
    done = list(trials(cases, every, first_seed))
    table(
        "Default fits within one nat of the best known value, one thread",
        ["Problems", "Reached", "As likely as EM from the truth", "Median CPU ms"],
        (_reached(*group) for group in _groups(done)),
    )
    table("Misses", ["Data", "States", "Seeds", "Most nats short"], _misses(done))
    table(
        "CPU seconds beside one hmmlearn fit (scaling, n_iter=500, tol=1e-3) of the same problems",
        ["Problems", "Count", "emlab", "hmmlearn", "Ratio"],
        (_beside(*group) for group in _groups([t for t in done if t.peer_seconds is not None])),
    )
    header = ["Problem", "Plain", "Accelerated", "Fewer", "Least gain over plain, nats"]
    table("E-steps to convergence", header, acceleration())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
