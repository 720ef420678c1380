"""Time every feature beyond the plain passes of experiments/speed.toml, and then the commands.

    python benchmarks/features.py [WORD]...

With words, only the rows whose names hold one of them are timed, and no commands.
"""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import processes
from hmmlearn import vhmm
from matplotlib.figure import Figure
from measuring import fastest, figure, silence, table
from problems import PEER_FAMILIES, Problem, plain
from sklearn.mixture import GaussianMixture

import emlab as em
from emlab import estimators
from emlab.family import families

SIZES = (317, 41_893, 418_930)
UPDATES = 5

Call = Callable[[], object]


class Case(NamedTuple):
    """A call, the problem whose E-step is its unit, and the peer's call for the same job."""

    name: str
    problem: Problem
    ours: Call
    peer: Call | None = None


def _peer(problem: Problem) -> Any:
    """hmmlearn at the true parameters, set to make `UPDATES` updates."""
    settings = {"n_iter": UPDATES, "tol": -np.inf, "implementation": "scaling"}
    return em.to_hmmlearn(problem.truth, **settings)


def _pieces(n_rows: int) -> list[int]:
    """Lengths from 1 to 45 that add up to n_rows."""
    ends = np.cumsum(np.random.default_rng(5000).integers(1, 46, n_rows))
    return np.diff(ends[ends < n_rows], prepend=0, append=n_rows).tolist()


def default_fits(n_rows: int) -> Iterator[Case]:
    """Against one well-set hmmlearn fit, or scikit-learn's one start with the same tolerance."""
    for family in families():
        problem = plain(family, n_rows)
        too_long = family == "mixture" and n_rows > SIZES[0]  # For hmmlearn.
        peer = problem.peer_fit if family in PEER_FAMILIES and not too_long else None
        yield Case(f"`fit_hmm`, {family}", problem, problem.fit, peer)
    problem = plain("gaussian", n_rows, "none")
    single = GaussianMixture(3, tol=1e-3 / n_rows, max_iter=500, random_state=0)
    yield Case("`fit_mixture`, gaussian", problem, problem.fit, partial(single.fit, problem.x))


def updates(n_rows: int) -> Iterator[Case]:
    """`UPDATES` updates with each option and each kind of input."""
    problem, rng = plain("gaussian", n_rows), np.random.default_rng(5000)
    x, lengths, states = problem.x, _pieces(n_rows), problem.truth.sample(n_rows, 5000)[1]

    def case(name: str, of: Problem, x: Any, peer: Call | None = None, **options: Any) -> Case:
        run = partial(em.run_em, of.truth, x, max_iter=UPDATES, tol=None, **options)
        return Case(f"`run_em`, {name}", of, run, peer)

    for shape in "diag", "full":
        whole = plain("gaussian", n_rows, covariance_type=shape)
        gappy = np.where(rng.random(x.shape) < 0.13, np.nan, whole.x)
        yield case(f"13% missing, {shape}", whole, gappy)
    labels = np.where(rng.random(n_rows) < 0.3, states, -1)
    yield case("30% labelled", problem, x, states=labels)
    yield case("weights", problem, x, lengths=lengths, weights=rng.uniform(1, 2, len(lengths)))
    yield case("stationary", problem, x, lengths=lengths, stationary=True)
    frame = pd.DataFrame(x, pd.date_range("2001", periods=n_rows, freq="min"), list("abc"))
    yield case("DataFrame", problem, frame, lambda: _peer(problem).fit(frame))
    arrays = np.split(x, np.cumsum(lengths)[:-1])
    yield case("list of arrays", problem, arrays, lambda: _peer(problem).fit(x, lengths))

    coded = plain("categorical", n_rows)
    symbols = coded.truth.emission.probabilities
    names = [f"symbol {i:02}" for i in range(symbols.shape[1])]
    named = coded.truth.evolve(emission=em.Categorical(symbols, names))
    words = pd.Series(np.array(names)[coded.x])
    yield Case(
        "`run_em`, strings",
        coded,
        partial(em.run_em, named, words, max_iter=UPDATES, tol=None),
        lambda: _peer(coded).fit(pd.factorize(words, sort=True)[0][:, None]),
    )


def inference(n_rows: int) -> Iterator[Case]:
    """What is asked of a model or a fit."""
    problem = plain("gaussian", n_rows)
    (x, states), model = problem.truth.sample(n_rows, 5000), problem.truth
    fit, peer = em.run_em(model, x, max_iter=UPDATES, tol=None, keep_models=True), _peer(problem)
    case = partial(Case, problem=problem)
    yield case("`sample`", ours=partial(model.sample, n_rows, 0), peer=partial(peer.sample, n_rows))
    calls: dict[str, Call] = {
        "`filter`": partial(model.filter, x),
        "`forward_backward`, γ": lambda: model.forward_backward(x).gamma,
        "`forward_backward`, ξ": lambda: model.forward_backward(x).xi,
        "`forecast`, 23 means": lambda: model.forecast(x, 23).mean,
        "`forecast`, 23 quantiles": lambda: model.forecast(x, 23).quantile(0.9),
        "`sample_posterior`, 3 paths": partial(model.sample_posterior, x, n_paths=3, seed=0),
        "`fit_supervised`": partial(em.fit_supervised, x, states, "gaussian"),
        f"`audit`, {UPDATES} steps": partial(em.audit, fit.models, x),
        # A fit keeps its errors, so each call gets a fresh copy.
        "`summary`, 35 parameters": lambda: replace(fit).summary(),
        "`summary`, 7 bootstrap fits": lambda: replace(fit).summary(method="bootstrap", n_boot=7),
        "`residuals`, forecast": fit.residuals,
        "`residuals`, ordinary": partial(fit.residuals, "ordinary"),
        "`select_states`, 1 to 3, no folds": partial(em.select_states, x, 3, folds=0),
        "`select_states`, 1 to 3, 5 folds": partial(em.select_states, x, 3),
        "`save` and `load_model`": partial(_round_trip, model),
        "`plot.states`, as PNG": partial(_drawn, em.plot.states, model, x),
        "`plot.densities`, as PNG": partial(_drawn, em.plot.densities, model, x),
    }
    yield from (case(name, ours=call) for name, call in calls.items())


def _round_trip(model: Any) -> None:
    with TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model.json"))
        em.load_model(path)


def _drawn(plot: Callable[..., Any], *arguments: Any) -> None:
    plot(*arguments, ax=Figure().subplots()).figure.savefig(BytesIO())


def drop_in(n_rows: int) -> Iterator[Case]:
    """The same calls on `emlab.estimators.GaussianHMM` and on hmmlearn's."""
    problem = plain("gaussian", n_rows)
    peer = _peer(problem)
    ours = estimators.GaussianHMM(**peer.get_params())
    for name in "startprob_", "transmat_", "means_", "covars_":
        setattr(ours, name, getattr(peer, name))
    for method in "score", "score_samples", "decode", "bic", "fit":
        calls = (partial(getattr(each, method), problem.x) for each in (ours, peer))
        yield Case(f"`GaussianHMM.{method}`", problem, *calls)


def variational(n_rows: int) -> Iterator[Case]:
    """The default fit with states to spare, and updates from one start against hmmlearn's."""
    for family in "gaussian", "categorical":
        problem, name = plain(family, n_rows), f"Variational{family.title()}HMM"
        fit = partial(em.fit_hmm, problem.x, 8, family, method="variational")
        yield Case(f"`fit_hmm`, variational, {family}", problem, fit)
        x = problem.x.reshape(n_rows, -1)
        start = getattr(estimators, name)(3, n_iter=1, random_state=0).fit(x)
        names = [n for n in dir(start) if n.endswith(("_prior_", "_posterior_"))]

        def updated(cls: Any, x: Any = x, start: Any = start, names: list[str] = names) -> None:
            model = cls(3, n_iter=20, tol=-np.inf, init_params="", implementation="scaling")
            for attribute in names:
                setattr(model, attribute, getattr(start, attribute))
            model.fit(x)

        calls = (partial(updated, getattr(module, name)) for module in (estimators, vhmm))
        yield Case(f"`{name}.fit`, 20 updates", problem, *calls)


def _against(case: Case, seconds: float) -> str:
    if case.peer is not None:
        return f"{figure(fastest(case.peer) / seconds)}× peer's speed"
    truth = case.problem.truth
    e_step = fastest(partial(truth.expect, truth.prepare(case.problem.x, keep=True)))
    return f"{figure(seconds / e_step)} E-steps"


def rows(words: list[str]) -> Iterator[list[str]]:
    """A row for each feature. The peer is not run at the largest size."""
    for group in default_fits, updates, inference, drop_in, variational:
        for small, large, huge in zip(*map(group, SIZES), strict=True):
            if words and not any(word in small.name for word in words):
                continue
            for warm_up in filter(None, (small.ours, small.peer)):
                warm_up()
            times = [fastest(case.ours) for case in (small, large, huge)]
            ms = [figure(1e3 * seconds) for seconds in times]
            relative = _against(small, times[0]), _against(large, times[1])
            growth = f"{times[2] / times[1]:.1f}×"
            yield [small.name, ms[0], relative[0], ms[1], relative[1], ms[2], growth]


def main(words: list[str]) -> None:
    silence()
    small, large, huge = (f"ms, {size:,} rows" for size in SIZES)
    header = ["Feature", small, "Relative", large, "Relative", huge, "Growth"]
    table(f"Features, 3 states, {em.get_threads()} thread(s)", header, rows(words))
    if not words:
        processes.main()


if __name__ == "__main__":
    main(sys.argv[1:])
