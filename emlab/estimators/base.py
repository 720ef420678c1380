"""hmmlearn's `fit`: a search, or plain EM from what was assigned."""

import logging
import math
import zlib
from collections.abc import Iterable
from copy import copy
from typing import Any, ClassVar, Self

import numpy as np

from emlab.arguments import whole
from emlab.backends.hmmlearn import load_parameters
from emlab.data import Data
from emlab.diagnostics.criteria import count_observations
from emlab.driver.options import problem_of
from emlab.driver.problem import ModelProblem
from emlab.estimators.completing import at_saddle, completed, numbered_like
from emlab.estimators.monitor import ConvergenceMonitor
from emlab.estimators.training import (
    last_e_step,
    opened,
    pseudocounts,
    sorted_sequences,
    with_priors,
)
from emlab.estimators.usable import Letters, UsableHMM, decoder_of, seed_of
from emlab.fitting.default import fit_hmm
from emlab.models import Model
from emlab.models.building import blank_model, data_for
from emlab.online import OnlineEM
from emlab.search.spikes import Caps

_log = logging.getLogger("emlab.estimators")

CHAIN: Letters = {"s": ("startprob_", "start"), "t": ("transmat_", "transition")}


class BaseHMM(UsableHMM):
    """A subclass names its family and its letters, and translates its priors."""

    _family: ClassVar[str]
    # The emission's blocks that have Dirichlet priors, with the names of those arguments.
    _dirichlet: ClassVar[dict[str, str]] = {}

    startprob_prior: Any
    transmat_prior: Any
    n_iter: int
    tol: float
    verbose: bool
    params: str
    init_params: str
    implementation: str
    maximum_: Model  # What EM ended with in the last fit, before the start was spread.
    _fitted: list[int] | None = None  # The `_checksum` at the end of the last fit.
    # What `partial_fit` goes on from, while the attributes' checksums are still those beside it:
    # its own learner, or the statistics that `fit` ended with.
    _learnt: tuple[list[int], Any] | None = None

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's `locals()` untouched, as scikit-learn's `clone` requires."""
        self.__dict__.update({name: value for name, value in arguments.items() if name != "self"})
        self.monitor_ = ConvergenceMonitor(self.tol, self.n_iter, self.verbose)

    def _emission_priors(self, shape: Model) -> dict[str, Any]:
        return {}

    def _write(self, model: Model) -> None:
        load_parameters(self, model)

    def _constrained(self, model: Model) -> Model:
        """The model with any constraint that its family does not know."""
        return model

    def _begin(self) -> None:
        """Check the settings of a fit, and clear the monitor."""
        decoder_of(self.algorithm)
        if self.implementation not in ("log", "scaling"):
            raise ValueError(
                f"implementation is {self.implementation!r}; choose 'log' or 'scaling'"
            )
        whole("n_iter", self.n_iter, 0, 10**12)
        if type(self.monitor_) is ConvergenceMonitor:
            self.monitor_ = ConvergenceMonitor(self.tol, self.n_iter, self.verbose)
        else:
            self.monitor_.history.clear()
            self.monitor_.iter = 0

    def fit(self, X: Any, y: Any = None, lengths: Any = None) -> Self:
        """Search for the best fit or, from the parameters that were assigned, run plain EM.

        `y` stands for `lengths` unless those are given by name, as a Pipeline gives them.
        """
        self._begin()
        rows = self._sequences(X, y if lengths is None else lengths)
        shape, given = self._given(*rows)
        x, lengths = self._steps(X, rows, shape)
        is_all_free = set(self._letters) <= set(self.params) and self._constrained(shape) is shape
        if is_all_free and not given:
            fit = self._search(x, lengths, shape)
            first_reported = max(len(fit.history) - self.n_iter, 0)
            for log_likelihood in fit.history[first_reported:]:
                self.monitor_.report(float(log_likelihood))
            model, self.maximum_ = fit.model, fit.maximum
            statistics = fit.solution.expect(fit.data)
        else:
            model, self.maximum_, statistics = self._fit_from_assigned(x, lengths, shape, given)
        self._write(model)
        self._fitted = self._checksum(*rows)
        self._learnt = self._fitted[2:], statistics
        return self

    def partial_fit(
        self, X: Any, y: Any = None, lengths: Any = None, continues: bool = False
    ) -> Self:
        """Learn from one more batch, as `emlab.OnlineEM` does. After an error nothing has changed.

        It goes on from the attributes. If any is not set, the batch gives a start, as in `fit`.
        """
        lengths = y if lengths is None else lengths
        learner = self._learner(X, lengths)
        learner.update(*self._input(X, lengths), continues=continues)
        self._write(learner.model)
        self._learnt = self._attribute_checksums(), learner
        return self

    def _learner(self, X: Any, lengths: Any) -> OnlineEM:
        learnt = None
        if self.__sklearn_is_fitted__():
            if self._learnt is not None and self._learnt[0] == self._attribute_checksums():
                learnt = self._learnt[1]
            if isinstance(learnt, OnlineEM):
                return copy(learnt)  # A shallow copy of this estimator has the same one.
            start = self._constrained(self._check())
            estimated = set(self.init_params) if learnt is not None else set()
        else:
            rows = self._sequences(X, lengths)
            shape, given = self._given(*rows)
            x, lengths = self._steps(X, rows, shape)
            start = self._start(x, lengths, self._problem(x, lengths, shape), shape, given)[0]
            estimated = {letter for letter, (_, b) in self._letters.items() if b not in given}
        start = opened(start, self._blocks(estimated & set(self.params) & set(self._letters)))
        frozen = self._blocks(set(self._letters) - set(self.params))
        learner = OnlineEM(start, frozen=frozen, prior=self._priors(start))
        return learner if learnt is None else learner.inheriting(learnt)

    def _steps(self, X: Any, rows: tuple[np.ndarray, Any], shape: Model) -> tuple[np.ndarray, Any]:
        """The `_sequences` of X, with a row of NaN for each step that is absent from its times."""
        if not isinstance(X, Data):
            return rows
        filled = shape.prepare(self._rows(X)).data
        return filled.values, filled.lengths

    def aic(self, X: Any, lengths: Any = None) -> float:
        """−2 log L + 2 p. For the data of the last fit, log L is the maximum."""
        deviance, n_parameters, _ = self._criteria(X, lengths)
        return deviance + 2 * n_parameters

    def bic(self, X: Any, lengths: Any = None) -> float:
        """−2 log L + p log n. For the data of the last fit, log L is the maximum."""
        deviance, n_parameters, n_rows = self._criteria(X, lengths)
        return deviance + n_parameters * math.log(n_rows)

    def _criteria(self, X: Any, lengths: Any) -> tuple[float, int, float]:
        """−2 log L, p and n.

        The fitted data are judged as a `Fit` judges them: at the maximum, less what spikes gain,
        and with no parameters for symbols that never occur. Others meet the attributes as they are.
        """
        model: Model = self._check()
        data = model.prepare(*self._input(X, lengths))
        discount, unused = 0.0, None
        if self._fitted == self._checksum(*self._sequences(X, lengths)):
            model = self.maximum_
            visits = model.expect(data).dynamics.visits
            discount = Caps(problem_of(model, data), model, visits).discount()
            unused = model.emission.unused(data.values)
        n_parameters = sum(self._free(model, unused).values())
        return -2 * (model.score(data) - discount), n_parameters, count_observations(data)

    def _checksum(self, x: np.ndarray, lengths: Any) -> list[int]:
        """Of the data and the attributes, to know them again without keeping a copy."""
        of_data = map(_crc, [x, [len(x)] if lengths is None else lengths])
        return [*of_data, *self._attribute_checksums()]

    def _attribute_checksums(self) -> list[int]:
        return [_crc(vars(self)[attribute]) for attribute, _ in self._letters.values()]

    def _fit_from_assigned(
        self, x: np.ndarray, lengths: Any, shape: Model, given: list[str]
    ) -> tuple[Model, Model, Any]:
        """The model to use, the one that plain EM ended with, and the statistics behind that."""
        problem = self._problem(x, lengths, shape)
        start, searched = self._start(x, lengths, problem, shape, given)
        # hmmlearn takes a concentration below 1 off the counts. That is of use only to a user who
        # knows which state is which: after a search it would forbid moves at random.
        sparse = {} if searched else pseudocounts(self._concentrations(), shape, -1.0)
        training = with_priors(problem, sparse)
        if (point := last_e_step(training, start, self.n_iter, self.monitor_)) is None:
            return start, start, None
        maximum, statistics = training.m_step(point), point.statistics
        if searched or "start" not in given:
            return problem.for_new_data(problem.e_step(maximum), start), maximum, statistics
        return maximum, maximum, statistics

    def _init(self, X: Any, lengths: Any = None) -> None:
        """Set the parameters from which `fit` would run plain EM."""
        x, lengths = self._sequences(X, lengths)
        shape, given = self._given(x, lengths)
        self._write(self._start(x, lengths, self._problem(x, lengths, shape), shape, given)[0])

    def _blocks(self, letters: Iterable[str]) -> list[str]:
        return [self._letters[letter][1] for letter in letters]

    def _given(self, x: np.ndarray, lengths: Any) -> tuple[Model, list[str]]:
        """A model that holds the assigned parameters to be kept, and the names of those."""
        kept = {}
        for letter, (attribute, _) in self._letters.items():
            if attribute in vars(self) and letter not in self.init_params:
                kept[letter] = attribute
            elif attribute in vars(self):
                message = "%s is set, but will be overwritten because init_params holds %r"
                _log.warning(message, attribute.lstrip("_"), letter)
        if len(kept) == len(self._letters):
            shape: Model = self._check()
        else:
            data = data_for("hmm", self._family, x, lengths)
            options = self._options() | self._implied(kept)
            shape = blank_model("hmm", self._family, data, self.n_components, options)
            if kept:
                draft = type(self)(**self.get_params())
                draft._write(shape)
                draft.__dict__.update({name: vars(self)[name] for name in kept.values()})
                shape = draft._check()
        n_entries = sum(block.size for block in shape.parameters().values())  # Quicker to count.
        if x.size < n_entries and x.size < (free := sum(self._free(shape).values())):
            message = "%d values cannot determine %d parameters; expect a degenerate solution"
            _log.warning(message, x.size, free)
        return shape, self._blocks(kept)

    def _implied(self, kept: Iterable[str]) -> dict[str, Any]:
        """Options of the family that follow from the assigned parameters."""
        return {}

    def _concentrations(self) -> dict[str, tuple[str, Any]]:
        """For each block that has a Dirichlet prior, the argument's name and its value."""
        arguments = {"start": "startprob_prior", "transition": "transmat_prior"} | self._dirichlet
        return {block: (name, getattr(self, name)) for block, name in arguments.items()}

    def _priors(self, shape: Model) -> dict[str, Any]:
        """The engine's priors. A concentration below 1 has no posterior mode, and counts as 1."""
        priors = pseudocounts(self._concentrations(), shape, 0.0) | self._emission_priors(shape)
        return {name: prior for name, prior in priors.items() if prior is not None}

    def _problem(self, x: np.ndarray, lengths: Any, shape: Model) -> ModelProblem:
        frozen = self._blocks(set(self._letters) - set(self.params))
        return problem_of(shape, shape.prepare(x, lengths, keep=True), frozen, self._priors(shape))

    def _search(self, x: np.ndarray, lengths: Any, shape: Model) -> Any:
        stopping = {"max_iter": self.n_iter, "tol": self.tol if self.tol >= 0 else None}
        options: dict[str, Any] = stopping | shape.emission.options | {"prior": self._priors(shape)}
        seed = seed_of(self.random_state)
        x, lengths = sorted_sequences(x, lengths)
        return fit_hmm(x, self.n_components, self._family, lengths, seed, **options)

    def _start(
        self, x: np.ndarray, lengths: Any, problem: ModelProblem, shape: Model, given: list[str]
    ) -> tuple[Model, bool]:
        """The start for plain EM, and whether its emission comes from a search."""
        # The family's first block says where its states lie, and with that which state is which.
        placed = list(self._letters.values())[len(CHAIN)][1] in given
        if placed and not at_saddle(problem, shape, self.tol):
            return self._constrained(shape), False
        found = self._search(x, lengths, shape).model
        if placed:
            found = numbered_like(shape, found, problem.data)
            moving = shape.emission.spaces().keys() - problem.context.frozen
            given = [name for name in given if name not in moving]
        if given:
            blocks = {name: shape.parameters()[name] for name in given}
            found = completed(problem, found, blocks, seed_of(self.random_state))
        return self._constrained(found), True


def _crc(array: Any) -> int:
    return zlib.crc32(np.ascontiguousarray(array, np.float64).data)


def pair(total: Any, weight: Any, shape: tuple[int, ...]) -> tuple[np.ndarray, Any] | None:
    """The engine's form of a conjugate prior on a block of this shape, or None for a flat one."""
    return (np.broadcast_to(total, shape), weight) if np.any(total) or np.any(weight) else None
