"""The cross-validated likelihood."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from emlab.arguments import Seed
from emlab.compute.arrays import Floats
from emlab.compute.threads import run_jobs
from emlab.data import Data
from emlab.data.scale import Scale
from emlab.diagnostics.simulation import all_rows
from emlab.models import Model, Prepared

_STRETCHES = 4  # Of a long sequence in each fold, so that every fold sees every era.
_STRAY = 1e-6  # The chance that a row is an outlier, which may lie anywhere in the data's range.

# A model, and its log-densities (N, K) as a function of the data.
Candidate = tuple[Model, Callable[[Prepared], Floats]]


def held_out(
    data: Prepared,
    keys: list[Any],
    refit: Callable[[Data, Any], Candidate],
    folds: int,
    seed: Seed,
    threaded: bool,
    map_jobs: Callable[..., Iterable[Floats]] = map,
) -> Floats:
    """For each key, the sum over folds of log P(held-out part | training part).

    `refit` gives a key's candidate for a training part. If `threaded`, it is called for several
    at once. The keys of the larger models come last.
    """
    scale = Scale(data.values)
    log_ranges = np.log(scale.extent + scale.coarsest_step)

    def scores_in(fold: tuple[Data, Data, bool]) -> Floats:
        train, test, overlapping = fold
        order = -1 if threaded else 1  # With the slowest first, the threads end together.
        fitted = run_jobs(partial(refit, train), keys[::order], threaded)[::order]
        # A row that no candidate can emit, such as a symbol seen once, cannot tell them apart.
        steps = fitted[0][0].prepare(test)
        densities = (m.prepare(test).log_density(m.emission) for m, _ in fitted)
        unseen = np.all([np.isneginf(density).all(axis=1) for density in densities], axis=0)
        test = test.hiding(steps.data.with_leading(unseen, False)) if unseen.any() else test
        scores = np.array([_score(candidate, test, log_ranges) for candidate in fitted])
        if overlapping:
            scores -= [_score(candidate, train, log_ranges) for candidate in fitted]
        return scores

    return np.sum([*map_jobs(scores_in, _folds(data, folds, np.random.default_rng(seed)))], axis=0)


def _score(candidate: Candidate, x: Data, log_ranges: Floats) -> float:
    """The log-likelihood, with no state's density below that of an outlier.

    Without that floor one far row would outweigh all the others, and the candidate with the widest
    state would win. A row that the model itself emits meets it at most once in a million.
    """
    model, log_density = candidate
    data = model.prepare(x)
    floor = np.log(_STRAY) - ~np.isnan(data.values) @ log_ranges
    floored = np.maximum(log_density(data), floor[:, None])
    if data.states is not None:
        floored[(data.states >= 0) & (data.states != np.arange(model.n_states))] = -np.inf
    return replace(model.lattice(data), log_density=floored).log_likelihood


def _folds(
    data: Prepared, folds: int, rng: np.random.Generator
) -> Iterator[tuple[Data, Data, bool]]:
    """The training part, the part to score, and whether the second includes the first.

    Rows of a mixture, or sequences if there are enough of similar length, are held out whole.
    Otherwise stretches are made missing, which keeps the chain and any lags intact around them.
    """
    sizes = np.diff(data.offsets)
    # Only observed rows count towards a fold's share, or one long gap would fill whole folds.
    seen = np.append(0, np.cumsum(~np.isnan(data.values).all(axis=1)))
    everything, has_lags = all_rows(data), data.emission.lags > 0
    if data.has_neighbours:
        by_stretches = np.diff(seen[data.offsets]).max() * folds > seen[-1]
    else:
        by_stretches = has_lags
    if by_stretches:
        fold = seen[:-1] * min(folds * _STRETCHES, seen[-1]) // seen[-1] % folds
        for held in range(folds):
            yield everything.hiding(data.data.with_leading(fold == held, False)), everything, True
        return

    def part(weights: Floats) -> Data:
        rows = data.by_row(kept := weights > 0)
        taken = everything.take(data.data.with_leading(rows)) if has_lags else data.take(rows).data
        return taken if data.weights is None else taken.evolve(weights=weights[kept])

    weights = np.ones(len(sizes)) if data.weights is None else data.weights
    shares = _deal(weights * (sizes > 0), folds, rng)
    for held in range(folds):
        if (train := np.delete(shares, held, 1).sum(axis=1)).any() and shares[:, held].any():
            yield part(train), part(shares[:, held]), False


def _deal(weights: Floats, folds: int, rng: np.random.Generator) -> Floats:
    """Each unit's weight in each fold, (units, folds). A weight is so many separate copies."""
    copies = np.ceil(weights).astype(np.int64)
    dealt = rng.multinomial(np.where(copies > 1, copies, 0), np.full(folds, 1 / folds))
    single = rng.permutation(np.flatnonzero(copies == 1))
    dealt[single, np.arange(len(single)) % folds] = 1
    return dealt * (weights / np.maximum(copies, 1))[:, None]
