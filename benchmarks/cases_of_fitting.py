"""The cases of features.py that fit a model."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from feature_inputs import (
    FIT,
    SIZES,
    UPDATES,
    Call,
    Case,
    after_updates,
    hmmlearn_at_truth,
    pieces,
    with_covariates,
)
from hmmlearn import vhmm
from problems import PEER_FAMILIES, Problem, drawn, plain
from sklearn.mixture import GaussianMixture

import emlab as em
from emlab import estimators
from emlab.family import families

BATCH_ROWS = 1000
VARIATIONAL_UPDATES = 20


def default_fits(n_rows: int) -> Iterator[Case]:
    """Against one well-set hmmlearn fit, or scikit-learn's one start with the same tolerance."""
    for family in families():
        problem = plain(family, n_rows)
        too_long = family == "mixture" and n_rows > SIZES[0]  # For hmmlearn.
        peer = problem.peer_fit if family in PEER_FAMILIES and not too_long else None
        yield Case(f"`fit_hmm`, {family}", problem, problem.fit, peer, FIT)
    problem = plain("gaussian", n_rows, "none")
    single = GaussianMixture(3, tol=1e-3 / n_rows, max_iter=500, random_state=0)
    yield Case("`fit_mixture`, gaussian", problem, problem.fit, partial(single.fit, problem.x))


def fits_with_options(n_rows: int) -> Iterator[Case]:
    """The default fit of models with formulas, lags or a constrained chain."""
    problems, formula = with_covariates(n_rows), "~ u + v"
    options: dict[str, dict[str, Any]] = {
        "regression": {"regression": formula},
        "Poisson regression": {"emission": "poisson", "regression": formula},
        "lags": {"lags": 2},
        "transition": {"transition": formula},
        "membership": {"membership": formula},
    }
    for name, problem in problems.items():
        search = em.fit_hmm if problem.truth.is_chain else em.fit_mixture
        fit = partial(search, problem.x, 3, **options[name])
        yield Case(f"`{search.__name__}`, {name}", problem, fit, needs=FIT)

    problem, lengths = plain("gaussian", n_rows), pieces(n_rows)
    yield Case("`fit_hmm`, stationary", problem, partial(problem.fit, stationary=True), needs=FIT)
    emission = problem.truth.emission
    short = drawn(5000, emission, "sticky", lengths, np.random.default_rng(5000))
    yield Case("`fit_hmm`, ends", short, partial(short.fit, ends=True), needs=FIT)
    stages = em.HMM([1, 0, 0], [[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]], emission)
    staged = Problem(stages, stages.sample(lengths, 5000)[0], lengths)
    fit = partial(staged.fit, structure="left_to_right")
    yield Case("`fit_hmm`, left to right", short, fit, needs=FIT)


def updates(n_rows: int) -> Iterator[Case]:
    """`UPDATES` updates with each option and each kind of input."""
    problem, rng = plain("gaussian", n_rows), np.random.default_rng(5000)
    x, lengths, states = problem.x, pieces(n_rows), problem.truth.sample(n_rows, 5000)[1]

    def case(name: str, of: Problem, x: Any, peer: Call | None = None, **options: Any) -> Case:
        run = partial(em.run_em, of.truth, x, max_iter=UPDATES, tol=None, **options)
        return Case(f"`run_em`, {name}", of, run, peer, UPDATES)

    for shape in "diag", "full":
        whole = plain("gaussian", n_rows, covariance_type=shape)
        gappy = np.where(rng.random(x.shape) < 0.13, np.nan, whole.x)
        yield case(f"13% missing, {shape}", whole, gappy)
    labels = np.where(rng.random(n_rows) < 0.3, states, -1)
    yield case("30% labelled", problem, x, states=labels)
    yield case("weights", problem, x, lengths=lengths, weights=rng.uniform(1, 2, len(lengths)))
    yield case("stationary", problem, x, lengths=lengths, stationary=True)
    yield case("prior", problem, x, prior={"transition": 1.0, "means": (0.0, 0.1)})
    yield case("frozen entries", problem, x, frozen=["transition[0,1]", "means[1,0]"])
    grid = np.cumsum(np.where(rng.random(n_rows) < 0.07, 2, 1))
    timed = pd.DataFrame(x, pd.Timestamp("2001") + pd.to_timedelta(grid, "min"), list("abc"))
    yield case("7% of a time grid absent", problem, timed)
    chain = problem.truth.start, 0.95 * problem.truth.transition, problem.truth.emission
    ending = Problem(em.HMM(*chain, ends=[0.05] * 3), x, lengths)
    yield case("ends", ending, x, lengths=lengths)
    for name, own in with_covariates(n_rows).items():
        yield case(name, own, own.x)
    frame = pd.DataFrame(x, pd.date_range("2001", periods=n_rows, freq="min"), list("abc"))
    yield case("DataFrame", problem, frame, lambda: hmmlearn_at_truth(problem).fit(frame))
    arrays = np.split(x, np.cumsum(lengths)[:-1])
    yield case(
        "list of arrays", problem, arrays, lambda: hmmlearn_at_truth(problem).fit(x, lengths)
    )

    coded = plain("categorical", n_rows)
    symbols = coded.truth.emission.probabilities
    names = [f"symbol {i:02}" for i in range(symbols.shape[1])]
    named = coded.truth.evolve(emission=em.Categorical(symbols, names))
    words = pd.Series(np.array(names)[coded.x])
    yield Case(
        "`run_em`, strings",
        coded,
        partial(em.run_em, named, words, max_iter=UPDATES, tol=None),
        lambda: hmmlearn_at_truth(coded).fit(pd.factorize(words, sort=True)[0][:, None]),
    )


def comparisons(n_rows: int) -> Iterator[Case]:
    """What makes several fits, or one without EM."""
    problem = plain("gaussian", n_rows)
    x, states = problem.truth.sample(n_rows, 5000)
    yield Case("`fit_supervised`", problem, partial(em.fit_supervised, x, states, "gaussian"))
    for folds in 0, 5:
        select = partial(em.select_states, x, 3, folds=folds)
        name = f"`select_states`, 1 to 3, {folds} folds"
        yield Case(name, problem, select, needs=3 * (1 + folds) * FIT)
    null = after_updates(problem, frozen="transition")
    test = partial(em.likelihood_ratio_test, null, after_updates(problem), 3)
    yield Case("`likelihood_ratio_test`, 3 replicates", problem, test, needs=6 * FIT)


def in_batches(n_rows: int) -> Iterator[Case]:
    """One pass over the rows, `BATCH_ROWS` at a time. It stands in for a whole fit."""
    problem = plain("gaussian", n_rows)
    batches = np.split(problem.x, range(BATCH_ROWS, n_rows, BATCH_ROWS))

    def learn() -> object:
        learner = em.OnlineEM(problem.truth)
        for batch in batches:
            learner.update(batch, continues=True)
        return learner.model

    def partial_fits() -> None:
        estimator = drop_in_at_truth(problem)
        for batch in batches:
            estimator.partial_fit(batch, continues=True)

    def follow(method: str, lag: int) -> None:
        step = getattr(problem.truth.stream(lag), method)
        for batch in batches:
            step(batch)

    yield Case("`OnlineEM`, one pass", problem, learn, needs=FIT)
    yield Case("`GaussianHMM.partial_fit`, one pass", problem, partial_fits, needs=FIT)
    yield Case("`Stream.update`, in batches", problem, partial(follow, "update", 0))
    yield Case("`Stream.smooth`, lag 5, in batches", problem, partial(follow, "smooth", 5), needs=5)


def drop_in_at_truth(problem: Problem) -> Any:
    """The class of `emlab.estimators` that stands for hmmlearn's, set just as that is."""
    peer = hmmlearn_at_truth(problem)
    ours = getattr(estimators, type(peer).__name__)(**peer.get_params())
    for name in (
        "startprob_",
        "transmat_",
        "weights_",
        "means_",
        "covars_",
        "lambdas_",
        "emissionprob_",
    ):
        if hasattr(peer, name):
            setattr(ours, name, getattr(peer, name))
    return ours


def drop_in(n_rows: int) -> Iterator[Case]:
    """The same calls on the classes of `emlab.estimators` and on hmmlearn's."""
    for family in PEER_FAMILIES:
        problem = plain(family, n_rows)
        both = drop_in_at_truth(problem), hmmlearn_at_truth(problem)
        others = ["score", "score_samples", "decode", "bic"] if family == "gaussian" else []
        for method in *others, "fit":
            ours, peer = (partial(getattr(each, method), problem.rows) for each in both)
            yield Case(f"`{type(both[0]).__name__}.{method}`", problem, ours, peer)


def variational(n_rows: int) -> Iterator[Case]:
    """The default fit with states to spare, and updates from one start against hmmlearn's."""
    for family in "gaussian", "categorical":
        problem, name = plain(family, n_rows), f"Variational{family.title()}HMM"
        fit = partial(em.fit_hmm, problem.x, 8, family, method="variational")
        # It chooses among eight numbers of states.
        yield Case(f"`fit_hmm`, variational, {family}, 8 states", problem, fit, needs=8 * FIT)
        start = getattr(estimators, name)(3, n_iter=1, random_state=0).fit(problem.rows)
        classes = (getattr(module, name) for module in (estimators, vhmm))
        ours, peer = (partial(_variational_updates, cls, start, problem.rows) for cls in classes)
        yield Case(f"`{name}.fit`, {VARIATIONAL_UPDATES} updates", problem, ours, peer)


def _variational_updates(cls: Any, start: Any, x: np.ndarray) -> None:
    model = cls(
        3, n_iter=VARIATIONAL_UPDATES, tol=-np.inf, init_params="", implementation="scaling"
    )
    for name in "means_posterior_", *vars(start):
        if name.endswith(("_prior_", "_posterior_")) and hasattr(start, name):
            setattr(model, name, getattr(start, name))
    if cls is vhmm.VariationalGaussianHMM:
        # Its own `_init` runs k-means even if every attribute is assigned, and discards the result.
        model._init = lambda X, lengths: model._check_and_set_n_features(X)
    model.fit(x)


GROUPS = default_fits, fits_with_options, updates, comparisons, in_batches, drop_in, variational
