"""What the default fit is benchmarked on: emlab's own draws, other shapes, and real data."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from problems import CHAINS, Problem, transition, varied

import emlab as em
from emlab.family import families
from emlab.models import Model

Rng = np.random.Generator


@dataclass(frozen=True)
class Case:
    """Data and a model to fit to it. `truth` is a start near the parameters behind drawn data."""

    source: str
    name: str
    x: Any
    n_states: int
    family: str
    is_chain: bool
    options: dict[str, Any] = field(default_factory=dict)
    lengths: list[int] | None = None
    truth: Model | None = None

    def fit(self, seed: int, n_starts: int | None = None) -> em.Fit:
        """emlab's default fit."""
        search = em.fit_hmm if self.is_chain else em.fit_mixture
        given = self.options | {"lengths": self.lengths, "seed": seed, "n_starts": n_starts}
        return search(self.x, self.n_states, self.family, **given)


def _of_problem(source: str, name: str, problem: Problem, x: np.ndarray) -> Case:
    truth, emission = problem.truth, problem.truth.emission
    shape = emission.n_states, emission.name, truth.is_chain, emission.options
    return Case(source, name, x, *shape, problem.lengths, truth)


def drawn(first_seed: int, count: int) -> Iterator[Case]:
    """`count` of each family. Every fourth is a mixture, unless its states are mixtures."""
    for place, family in enumerate(families()):
        chains = CHAINS if family == "mixture" else (*CHAINS, "none")
        for i in range(count):
            seed = first_seed + 100 * i + place
            problem = varied(seed, family, chains[i % len(chains)])
            yield _of_problem("drawn", f"{family} {seed}", problem, problem.x)


def rounded(first_seed: int, count: int) -> Iterator[Case]:
    """Gaussian draws, recorded in steps of a third of the narrowest deviation up to a whole one."""
    for i in range(count):
        seed = first_seed + 100 * i + 50
        problem = varied(seed, "gaussian", (*CHAINS, "none")[i % 4])
        step = np.sqrt(problem.truth.emission.variance().min(axis=0)) / (1 + i % 3)
        yield _of_problem("rounded", f"rounded {seed}", problem, np.round(problem.x / step) * step)


# Each shape gives observations, the states behind them, a family, and whether it is a chain.
Shape = tuple[np.ndarray, np.ndarray, str, bool]


def _path(rng: Rng, matrix: np.ndarray, n_rows: int) -> np.ndarray:
    count = len(matrix)
    chain = em.HMM(np.full(count, 1 / count), matrix, em.Categorical(np.eye(count)))
    return np.asarray(chain.sample(n_rows, int(rng.integers(2**31)))[1])


def _narrow_cluster(rng: Rng) -> Shape:
    width, states = rng.integers(1, 5), (rng.random(2000) < rng.uniform(0.03, 0.08)).astype(int)
    x = rng.normal(size=(2000, width))
    x[states == 1] = rng.normal(0, 0.7, width) + rng.uniform(0.03, 0.12) * x[states == 1]
    return x, states, "gaussian", False


def _thin_direction(rng: Rng) -> Shape:
    width, states = rng.integers(5, 25), (rng.random(800) < rng.uniform(0.2, 0.5)).astype(int)
    x = rng.normal(size=(800, width)) * np.r_[0.12, rng.uniform(0.5, 6, width - 1)]
    x[:, 0] += states
    return x @ np.linalg.qr(rng.normal(size=(width, width)))[0], states, "gaussian", False


def _rare_regime(rng: Rng) -> Shape:
    states = _path(rng, np.array([[0.99, 0.01], [0.01, 0.99]]), 80_000)
    for first in rng.integers(0, len(states) - 100, 2):
        states[first : first + rng.integers(50, 100)] = 2
    means = np.array([0, 8, rng.uniform(2.5, 5.5)])
    return rng.normal(means[states]), states, "gaussian", True


def _skewed_alphabet(rng: Rng) -> Shape:
    """Symbols with Zipf's frequencies, each state preferring its own share of them."""
    count, size = int(rng.integers(2, 5)), int(rng.integers(15, 50))
    states = _path(rng, transition(rng, count, "alternating"), 4000)
    owners = rng.permutation(size) % count
    tables = np.where(owners == np.arange(count)[:, None], 1, 0.05) / np.arange(1, size + 1)
    ends = (tables / tables.sum(axis=1, keepdims=True)).cumsum(axis=1)[states, :-1]
    return (ends < rng.random((len(states), 1))).sum(axis=1), states, "categorical", True


def _volatility(rng: Rng) -> Shape:
    """Regimes with one mean, different spreads, and heavier tails than the model's."""
    count = int(rng.integers(2, 4))
    states = _path(rng, transition(rng, count, "sticky"), 1500)
    return rng.standard_t(7, len(states)) * 2.2**states, states, "gaussian", True


def _skewed_clusters(rng: Rng) -> Shape:
    """Skewed clusters whose sizes halve from one to the next."""
    count = int(rng.integers(3, 6))
    shares = 0.5 ** np.arange(count)
    states = rng.choice(count, 900, p=shares / shares.sum())
    x = rng.normal(0, 5, (count, 2))[states] + rng.gamma(4, 0.5, (len(states), 2))
    return x, states, "gaussian", False


_SHAPES: dict[str, Callable[[Rng], Shape]] = {
    "narrow cluster": _narrow_cluster,
    "thin direction": _thin_direction,
    "rare regime": _rare_regime,
    "skewed alphabet": _skewed_alphabet,
    "volatility": _volatility,
    "skewed clusters": _skewed_clusters,
}


def shapes(first_seed: int, count: int) -> Iterator[Case]:
    """`count` of each shape that emlab's own generator does not draw."""
    for place, (name, draw) in enumerate(_SHAPES.items()):
        for i in range(count):
            seed = first_seed + 100 * i + 60 + place
            x, states, family, is_chain = draw(np.random.default_rng(seed))
            truth = em.fit_supervised(x, states, family, model="hmm" if is_chain else "mixture")
            shape = truth.n_states, family, is_chain
            yield Case("other shapes", f"{name} {seed}", x, *shape, truth=truth)


def structured(first_seed: int, count: int) -> Iterator[Case]:
    """`count` left-to-right chains and as many cycles, some of whose states look alike."""
    for i in range(2 * count):
        seed = first_seed + 100 * (i // 2) + 70 + i % 2
        rng = np.random.default_rng(seed)
        n_states, is_cycle = int(rng.integers(3, 8)), bool(i % 2)
        levels = rng.integers(1, 4, n_states).cumsum() % 4  # Neighbours differ.
        leaving = np.diag(rng.uniform(0.07, 0.3, n_states))
        leaving[-1, -1] *= is_cycle
        matrix = np.eye(n_states) - leaving + np.roll(leaving, 1, axis=1)
        start = np.full(n_states, 1 / n_states) if is_cycle else np.eye(n_states)[0]
        truth = em.HMM(start, matrix, em.Gaussian(1.5 * levels, np.ones(n_states)))
        lengths = [1500] if is_cycle else [10 * n_states] * 30
        options = {"structure": matrix > 0 if is_cycle else "left_to_right"}
        x, name = truth.sample(lengths, seed)[0], "cycle" if is_cycle else "left to right"
        shape = n_states, "gaussian", True, options
        yield Case("structured", f"{name} {seed}", x, *shape, lengths, truth)


_RATINGS = [
    trait + who for who in "GB" for trait in ("MORAL", "CARES", "KNOW", "LEAD", "DISHON", "INTEL")
]

# A file, its columns, the number of states, the family, and whether the model is a chain.
_PUBLISHED = [
    ("acidity", ["log_anc"], 3, "gaussian", False),
    ("carcinoma", list("ABCDEFG"), 4, "independent", False),
    ("diabetes", ["glucose", "insulin", "sspg"], 3, "gaussian", False),
    ("durbin_casino", ["roll"], 2, "categorical", True),
    ("earthquakes", ["count"], 3, "poisson", True),
    ("election", _RATINGS, 3, "independent", False),
    ("elk", ["step"], 3, "exponential", True),
    ("faithful", ["eruptions", "waiting"], 3, "gaussian", False),
    ("fedfunds", ["fedfunds"], 3, "gaussian", True),
    ("fetal_lamb", ["count"], 3, "poisson", True),
    ("galaxies", ["velocity"], 4, "gaussian", False),
    ("geyser", ["waiting", "duration"], 3, "gaussian", True),
    ("gss82", ["PURPOSE", "ACCURACY", "UNDERSTA", "COOPERAT"], 3, "independent", False),
    ("hamilton_gnp", ["growth"], 2, "gaussian", True),
    ("npreg", ["x", "yn"], 3, "gaussian", False),
    ("speed", ["rt"], 3, "gaussian", True),
    ("thyroid", ["RT3U", "T4", "T3", "TSH", "DTSH"], 3, "gaussian", False),
    ("tinnitus", ["arousal"], 2, "poisson", True),
    ("values", list("ABCD"), 2, "independent", False),
]


def published(folder: Path) -> Iterator[Case]:
    """The real data sets, each with a model."""
    for name, columns, n_states, family, is_chain in _PUBLISHED:
        table = pd.read_csv(folder / f"{name}.csv")
        sequences = table.filter(["ID", "series"]).columns.tolist()
        lengths = table.groupby(sequences, sort=False).size().tolist() if sequences else None
        options: dict[str, Any] = {}
        if family == "gaussian":
            options = {"covariance_type": "full"}
        elif family == "independent":
            options = {"parts": ["categorical"] * len(columns)}
        yield Case("real", name, table[columns], n_states, family, is_chain, options, lengths)


def with_covariates(folder: Path) -> Iterator[Case]:
    """Real data whose chain, membership or emission depends on other columns or on earlier rows."""
    source = "real, with covariates"
    fedfunds, npreg, elk, election = (
        pd.read_csv(folder / f"{name}.csv") for name in ("fedfunds", "npreg", "elk", "election")
    )
    options: dict[str, Any] = {"lags": 1, "covariance_type": "tied", "stationary": True}
    yield Case(source, "fedfunds with a lag", fedfunds[["fedfunds"]], 2, "gaussian", True, options)
    data, options = em.Data(npreg, columns="yn"), {"regression": "~ x + I(x**2)"}
    yield Case(source, "npreg on x", data, 2, "gaussian", False, options)
    data = em.Data(elk, columns=["step", "angle"], sequence="ID")
    parts = [{"emission": "gamma", "zero_mass": True}, "von_mises"]
    options = {"parts": parts, "transition": "~ dist_water"}
    yield Case(source, "elk by water", data, 2, "independent", True, options)
    data = em.Data(election.dropna(subset=[*_RATINGS, "PARTY"]), columns=_RATINGS)
    options = {"parts": ["categorical"] * len(_RATINGS), "membership": "~ PARTY"}
    yield Case(source, "election by party", data, 3, "independent", False, options)
