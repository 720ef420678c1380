"""deeptime as a contestant: matched to plain maximum likelihood, or as its users call it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from emlab.backends.base import Backend, Mode
from emlab.backends.conversion import check_arguments, listed, stopped_by, without_warnings
from emlab.backends.cores import allow_cores, confined
from emlab.backends.deeptime.objects import build, read, trajectories
from emlab.backends.plain import METHODS
from emlab.backends.values import Call, Covariates, Fitted, Step
from emlab.models import Model


def _fit(start: Any, sequences: list[np.ndarray], **settings: Any) -> Any:
    from deeptime.markov.hmm import MaximumLikelihoodHMM

    return MaximumLikelihoodHMM(start, lagtime=1, **settings).fit(sequences).fetch_model()


def _matched_fit(start: Any, sequences: list[np.ndarray], n_iter: int) -> Any:
    return _fit(start, sequences, reversible=False, accuracy=-np.inf, maxit=n_iter)


def _posteriors(source: Any, sequences: list[np.ndarray]) -> list[np.ndarray]:
    """It has no public call for these, so this runs the kernels of its E-step."""
    from deeptime.markov.hmm._hmm_bindings import util

    transition, start = source.transition_model.transition_matrix, source.initial_distribution
    posteriors = []
    for sequence in sequences:
        densities = source.output_model.to_state_probability_trajectory(sequence)
        alpha, beta, gamma = (np.empty_like(densities) for _ in range(3))
        util.forward(transition, densities, start, alpha)
        util.backward(transition, densities, beta)
        util.state_probabilities(alpha, beta, gamma)
        posteriors.append(gamma)
    return posteriors


def _paths(source: Any, sequences: list[np.ndarray]) -> list[np.ndarray]:
    """What its compute_viterbi_paths does, without that method's refusal of real numbers."""
    from deeptime.markov.hmm import viterbi

    transition, start = source.transition_model.transition_matrix, source.initial_distribution
    densities = source.output_model.to_state_probability_trajectory
    return [viterbi(transition, densities(sequence), start) for sequence in sequences]


def _samples(source: Any, lengths: np.ndarray, seed: int) -> list[np.ndarray]:
    """Left to itself, simulate draws the first state from the stationary distribution."""
    rng = np.random.default_rng(seed)
    firsts = rng.choice(source.n_hidden_states, len(lengths), p=source.initial_distribution)
    return [source.simulate(n, start=first)[1] for n, first in zip(lengths, firsts, strict=True)]


def _own_start(shape: Any, sequences: list[np.ndarray], reversible: bool, seed: int) -> Any:
    from deeptime.markov.hmm import init

    if shape.emission.name == "gaussian":
        return init.gaussian.from_data(sequences, shape.n_states, reversible)
    # The metastable start groups the symbols into states, so it needs a symbol for each.
    if len(np.unique(np.concatenate(sequences))) < shape.n_states:
        n_symbols = shape.emission.probabilities.shape[1]
        return init.discrete.random_guess(n_symbols, shape.n_states, seed)
    return init.discrete.metastable_from_data(sequences, shape.n_states, 1, reversible=reversible)


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Its Gaussian start draws from NumPy's global generator."""
    before = np.random.get_state()
    np.random.seed(seed)
    try:
        with without_warnings():
            yield
    finally:
        np.random.set_state(before)


@dataclass(frozen=True)
class Deeptime(Backend):
    arguments: dict[str, Any] = field(default_factory=dict)  # for default mode's constructor

    name = package = "deeptime"
    modules = ("deeptime.markov.hmm", "sklearn.mixture")
    operations = tuple(METHODS)
    models = ("hmm",)
    # With one column, the three types are the same model.
    families = ("categorical", "gaussian/full", "gaussian/diag", "gaussian/spherical")

    def __post_init__(self) -> None:
        allowed = ["reversible", "stationary", "accuracy", "maxit"]
        check_arguments(self.name, self.arguments, allowed)

    def adjustments(self, mode: Mode = "matched") -> list[str]:
        if mode == "default":
            return [
                "It has no default start: Gaussian states start from init.gaussian.from_data, and "
                "symbols from init.discrete.metastable_from_data, or from random_guess if there "
                "are fewer symbols than states. The start is part of its time.",
                "lagtime=1. Unless reversible=False is passed it fits a reversible chain, which "
                "with three states or more is a narrower model than the others fit.",
                *listed(self.arguments),
            ]
        return [
            "lagtime=1 and reversible=False; its default fits a reversible chain.",
            "accuracy=-inf, so it runs as long as the others. Its time includes the Viterbi pass "
            "that ends each fit.",
            "ignore_outliers=False; the default skips a point whose density is 0 in every state.",
            "Posteriors come from the kernels of its E-step, since it has no public call for them, "
            "and paths from its viterbi function, since compute_viterbi_paths takes only symbols.",
            "A sample's first state is drawn from the start probabilities, not the stationary "
            "ones. The rest of its sampler takes no seed.",
        ]

    @contextmanager
    def threads(self, n: int) -> Iterator[None]:
        with super().threads(n), allow_cores(n):
            yield

    def declines(
        self,
        operation: str,
        model: Model,
        x: np.ndarray | None = None,
        lengths: np.ndarray | None = None,
    ) -> str | None:
        if reason := super().declines(operation, model, x, lengths):
            return reason
        if model.emission.name == "gaussian" and model.emission.n_features > 1:
            return "deeptime's Gaussian emission has one column"
        if model.emission.name == "gaussian" and model.n_states == 1:
            return "deeptime's Gaussian emission needs two states or more"
        if lengths is not None and not np.all(lengths):
            return "deeptime's kernels reach outside their arrays on a sequence of length 0"
        return None

    def prepare(
        self,
        operation: str,
        model: Model,
        x: np.ndarray,
        lengths: np.ndarray,
        n_iter: int = 1,
        seed: int = 0,
        covariates: Covariates | None = None,
    ) -> Call:
        if operation == "sample":
            # Its sampler of symbols starts a thread for each core of the machine.
            return Call(
                partial(_samples, build(model), lengths, seed),
                lambda parts: np.concatenate(parts).reshape(-1, *x.shape[1:]),
                scope=confined,
            )
        sequences = trajectories(model, x, lengths)
        if operation == "fit":
            return self._default_fit(model, sequences, seed % 2**32)
        source = build(model)
        methods: dict[str, tuple[Any, Any]] = {
            "log_likelihood": (source.compute_observation_likelihood, float),
            "posterior": (partial(_posteriors, source), np.concatenate),
            "viterbi": (partial(_paths, source), np.concatenate),
            "em": (partial(_matched_fit, source, n_iter=n_iter), partial(read, model)),
        }
        method, convert = methods[operation]
        return Call(lambda: method(sequences), convert, scope=without_warnings)

    def steps(
        self, model: Model, x: np.ndarray, lengths: np.ndarray, covariates: Covariates | None = None
    ) -> Iterator[Step]:
        current, sequences = build(model), trajectories(model, x, lengths)
        while True:
            with without_warnings():
                current = _matched_fit(current, sequences, 1)
            yield Step(read(model, current), float(current.likelihood))

    def _default_fit(self, shape: Model, sequences: list[np.ndarray], seed: int) -> Call:
        def fit() -> Any:
            start = _own_start(shape, sequences, self.arguments.get("reversible", True), seed)
            return start, _fit(start, sequences, **self.arguments)

        def traced(raw: Any) -> Fitted:
            from deeptime.markov.hmm import MaximumLikelihoodHMM

            current, fitted = raw
            final, history = read(shape, fitted), fitted.likelihoods.tolist()
            models = [read(shape, current)]
            with without_warnings():  # the same start again, then an iteration at a time
                for _ in history[1:]:
                    current = _fit(current, sequences, **self.arguments | {"maxit": 1})
                    models.append(read(shape, current))
            # It keeps no flag, so its rule is applied to its last two scores.
            accuracy = MaximumLikelihoodHMM(fitted, lagtime=1, **self.arguments).accuracy
            converged = stopped_by(accuracy, history)
            return Fitted(final, len(history), converged, [*models, final], history)

        return Call(fit, traced, scope=partial(_seeded, seed))
