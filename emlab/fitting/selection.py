"""Choosing the number of states."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from emlab.compute.arrays import Array, Floats
from emlab.emissions.display import counted
from emlab.fitting.fit import Fit
from emlab.fitting.progress import show_progress
from emlab.fitting.search import fit_hmm, fit_mixture
from emlab.fitting.supervised import read_for
from emlab.models import Model, Observations
from emlab.models.base import MAX_STATES, Seed, whole

_CRITERIA = ("aic", "bic", "icl", "held_out")
_MAX_CANDIDATES = 100
_BLOCKS = 4  # Stretches of a long sequence in each fold, so that every fold sees every era.


@dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """`table` has a row, and `fits` an entry, for each number of states."""

    table: pd.DataFrame
    fits: dict[int, Fit]

    @property
    def choices(self) -> dict[str, int]:
        """The number of states that each criterion prefers; of equals, the smallest."""
        return {name: int(loss.idxmin()) for name, loss in self.losses().items()}

    def losses(self) -> pd.DataFrame:
        """The criteria on one scale, where lower is better: held_out is multiplied by −2."""
        losses = self.table.filter(_CRITERIA)
        return losses * np.where(losses.columns == "held_out", -2, 1)

    def best(self, criterion: str = "bic") -> Fit:
        """The fit that this criterion prefers."""
        if criterion not in self.choices:
            raise ValueError(f"criterion is {criterion!r}; choose one of {', '.join(self.choices)}")
        return self.fits[self.choices[criterion]]

    def _verdict(self) -> str:
        return "States chosen: " + ", ".join(f"{n} by {name}" for name, n in self.choices.items())

    def __repr__(self) -> str:
        return f"{self.table.to_string(float_format='{:.2f}'.format)}\n{self._verdict()}"

    def _repr_html_(self) -> str:
        return f"{self.table.to_html(float_format='{:.2f}'.format)}<p>{self._verdict()}</p>"


class _Sample(NamedTuple):
    """Part of the data, as the arguments of a fit."""

    x: Any
    lengths: Any
    weights: Floats | None
    states: Floats | None

    def observed_by(self, model: Model) -> Observations:
        return model.observe(*self)

    def without(self, rows: Array) -> "_Sample":
        """The same steps, with these rows missing."""
        hidden = np.broadcast_to(rows[:, None], self.x.shape)
        x = np.where(hidden, np.nan, self.x) if type(self.x) is np.ndarray else self.x.mask(hidden)
        states = None if self.states is None else np.where(rows[:, None], -1, self.states)
        return self._replace(x=x, states=states)


def select_states(
    x: Any,
    n_states: int | Iterable[int] = range(1, 6),
    emission: str = "gaussian",
    lengths: Any = None,
    seed: Seed = 0,
    *,
    model: str = "hmm",
    folds: int = 5,
    progress: bool = False,
    **options: Any,
) -> Selection:
    """A default fit for each number of states, compared by AIC, BIC, ICL and held-out likelihood.

    A single number n stands for 1 to n. `model` is "hmm" or "mixture". The held-out likelihood is
    cross-validated, at the cost of `folds` more fits for each number; folds=0 leaves it out.
    `options` go to `fit_hmm` or `fit_mixture`.
    """
    counts = _candidates(n_states)
    if whole("folds", folds, 0, 100) == 1:
        raise ValueError("folds is 1; give 2 or more, or 0 for no held-out likelihood")
    if folds > (n_rows := len(read_for(x, lengths, emission, model).raw)):
        raise ValueError(f"folds is {folds} but x has {n_rows} row(s); give fewer, or 0")
    default_fit = fit_hmm if model == "hmm" else fit_mixture
    then = options.pop("callback", None)

    def search(x: Any, n: int, given: dict[str, Any], stage: str = "") -> Fit:
        shown = show_progress(counted(n, "state") + stage, then) if progress else nullcontext(then)
        with shown as callback:
            return default_fit(x, n, emission, seed=seed, callback=callback, **given)

    fits = {n: search(x, n, options | {"lengths": lengths}) for n in counts}
    columns = ["log_likelihood", "n_parameters", "aic", "bic", "icl", "converged"]
    table = pd.DataFrame(
        {name: [getattr(fit, name) for fit in fits.values()] for name in columns},
        pd.Index(counts, name="n_states"),
    )

    def refit(sample: _Sample, n: int) -> Model:
        shape = fits[n].model.emission.options  # A fold may lack a symbol that the data have.
        given = options | shape | sample._asdict()
        return search(given.pop("x"), n, given, ", without one fold").model

    if folds:
        data = fits[counts[0]].data
        table.insert(5, "held_out", _held_out(data, counts, refit, folds, seed))
    return Selection(table, fits)


def _candidates(n_states: int | Iterable[int]) -> list[int]:
    if not isinstance(n_states, Iterable):
        n_states = range(1, whole("n_states", n_states, 1, _MAX_CANDIDATES) + 1)
    counts = sorted({whole("n_states", n, 1, MAX_STATES) for n in n_states})
    if not 1 <= len(counts) <= _MAX_CANDIDATES:
        raise ValueError(f"n_states holds {len(counts)} numbers; give 1 to {_MAX_CANDIDATES}")
    return counts


def _held_out(
    data: Observations,
    counts: list[int],
    refit: Callable[[_Sample, int], Model],
    folds: int,
    seed: Seed,
) -> Floats:
    """For each count, the sum over folds of log P(held-out part | training part)."""
    totals = np.zeros(len(counts))
    for train, test, overlapping in _folds(data, folds, np.random.default_rng(seed)):
        models = [refit(train, n) for n in counts]
        # A row that no candidate can emit, such as a symbol seen once, cannot tell them apart.
        densities = (test.observed_by(m).log_density(m.emission) for m in models)
        unseen = np.all([np.isneginf(density).all(axis=1) for density in densities], axis=0)
        test = test.without(unseen) if unseen.any() else test
        totals += [m.score(test.observed_by(m)) for m in models]
        if overlapping:
            totals -= [m.score(train.observed_by(m)) for m in models]
    return totals


def _folds(
    data: Observations, folds: int, rng: np.random.Generator
) -> Iterator[tuple[_Sample, _Sample, bool]]:
    """The training part, the part to score, and whether the second includes the first.

    Rows of a mixture, or sequences if there are enough of similar length, are held out whole.
    Otherwise stretches are made missing, which keeps the chain intact around them.
    """
    sizes, raw = np.diff(data.offsets), data.table.raw
    if data.chain and sizes.max() * folds > len(data):
        everything = _Sample(raw, sizes, data.weights, data.known)
        fold = np.arange(len(data)) * min(folds * _BLOCKS, len(data)) // len(data) % folds
        for held in range(folds):
            yield everything.without(fold == held), everything, True
        return

    def part(weights: Floats) -> _Sample:
        rows = data.rows_of(kept := weights > 0)
        states = None if data.known is None else data.known[rows]
        own = None if data.weights is None else weights[kept]
        return _Sample(raw[rows], sizes[kept] if data.chain else None, own, states)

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
