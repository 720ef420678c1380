"""A dataset and a shape to fit to it, with the facts that every backend's trial shares."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from emlab import referee
from emlab.data import as_data
from emlab.diagnostics.criteria import count_observations
from emlab.diagnostics.entries import Entries
from emlab.driver.options import pose
from emlab.fitting.from_start import run_em
from emlab.fitting.supervised import fit_supervised
from emlab.models import Model
from emlab.models.building import made_stationary
from emlab.models.perturbing import perturbed
from emlab.referee.audit import audit_step
from emlab.referee.lattice import Lattice
from emlab.search.starts import data_start, random_start
from emlab.study import recovery
from emlab.study.collapse import collapsed
from emlab.study.data import Dataset, Recording, Simulation, same_truth
from emlab.study.formulas import apart, with_chain
from emlab.study.intervals import judge_intervals
from emlab.study.lags import FewerLags
from emlab.study.optimum import search
from emlab.study.trial import Trial

T = TypeVar("T")

# What each problem's search found. A process holds one dataset at a time, and meets it again for
# each mode and start, so this outlives the `Problem`.
_SEARCHED: dict[str, float | None] = {}


class Trajectory:
    """The models that a fit has passed through, and the referee's findings on them."""

    def __init__(self, problem: "Problem", audited: bool) -> None:
        self.audited = audited
        self.models: list[Model] = []
        self.trace: list[float] = []
        self._problem = problem
        self._audit: list[dict[str, float]] = []
        self._latest: Lattice | None = None

    def follow(self, model: Model) -> None:
        """Score the next model, and audit the step to it. One forward pass serves both."""
        before, self._latest = self._latest, self._problem.lattice(model)
        self.models.append(model)
        self.trace.append(self._latest.log_likelihood)
        self.audited &= math.isfinite(self.trace[-1])
        if self.audited and before is not None:
            self._audit.append(audit_step(before, self._latest))

    def audit(self) -> list[dict[str, float]]:
        """A row for each step; none unless every step could be audited."""
        if self._problem.stationary:  # The referee's maximum of Q has a free start.
            self._audit = [row | {"q_shortfall": math.nan} for row in self._audit]
        return self._audit if self.audited else []


class Problem:
    """Computes each fact once, on demand, for the backends that take turns on one dataset."""

    objective = "log_likelihood"  # the field of `Measures` that its fits climb

    def __init__(self, trial: Trial) -> None:
        self.name = trial.labels.problem
        self._labels, self._source, self._options = trial.labels, trial.source, trial.fit_options
        self._well_specified = trial.well_specified
        self._remembered: dict[Any, Any] = {}
        self._latest: tuple[Model, Lattice] | None = None
        self.stationary, self.structure = trial.settings.stationary, trial.settings.structure
        self._most_lags = trial.most_lags
        self._fewer = FewerLags.of(trial.most_lags - trial.lags, self._options)
        self._drawn = trial.source.training(trial.labels.replicate)
        self.data = self._fewer.rows(self._drawn)
        self.truth: Model | None = self.data.truth
        # A file's held-out rows continue its sequences, so they are scored given the training rows.
        # As sequences of their own, they would have to begin in the state of the file's first row.
        self._heldout_continues = isinstance(trial.source, Recording)

    def trajectory(self, audited: bool) -> Trajectory:
        return Trajectory(self, audited)

    @property
    def n_values(self) -> int:
        return self.data.x.size

    def remember(self, name: Any, compute: Callable[[], T]) -> T:
        if name not in self._remembered:
            self._remembered[name] = compute()
        return self._remembered[name]

    def start(self, kind: str, seed: int) -> Model:
        """The start of that kind. For "own", a model that shows only the shape to fit."""
        return self.remember((kind, seed), lambda: self._start(kind, np.random.default_rng(seed)))

    def _start(self, kind: str, rng: np.random.Generator) -> Model:
        if self.truth and kind in ("truth", "perturbed"):
            start = self.truth if kind == "truth" else perturbed(self.truth, rng)
        else:
            labels, data = self._labels, self.data
            assert labels.fit_states and labels.fit_emission
            draw = data_start if kind == "data" else random_start
            shape = (labels.fit_states, labels.fit_emission)
            chain, options = apart(self._options)
            start = draw(*data.arguments, *shape, rng, model=labels.model, **options)
            # Each logit begins at the drawn probabilities, with no slopes.
            start = with_chain(start, as_data(*data.arguments), chain, self.structure)
        return made_stationary(start).untied() if self.stationary else start

    def updated(self, model: Model) -> Model:
        """The referee's update. Raises NoMaximum if a state has collapsed."""
        return model.with_parameters(self.data.lattice(model).updated().blocks())

    def has_unique_update(self, model: Model) -> bool:
        return referee.has_unique_update(model, self.data.x)

    def search(self) -> float | None:
        """The best `objective` that a search finds, whatever the backend, mode or start."""
        if self.name not in _SEARCHED:
            _SEARCHED[self.name] = self._search()
        return _SEARCHED[self.name]

    def _search(self) -> float | None:
        return search(
            self.data,
            self.truth if self._well_specified else None,
            lambda seed: self._start("random", np.random.default_rng(seed)),
            self._source.name,
            self.stationary,
            self.structure,
        )

    @cached_property
    def heldout(self) -> Dataset | None:
        """None also if a generator has drawn it from another truth, so that it tests nothing."""
        heldout = self._source.heldout(self._labels.replicate)
        if heldout and same_truth(heldout, self.data) and self._unseen_rows(heldout):
            return heldout
        return None

    @property
    def heldout_observations(self) -> int | None:
        return self._unseen_rows(self.heldout) if self.heldout else None

    def _unseen_rows(self, heldout: Dataset) -> int:
        """How many rows the held-out likelihood covers, without those that only supply lags."""

        def scored(data: Dataset) -> int:
            return int(np.maximum(data.lengths - self._most_lags, 0).sum())

        return scored(heldout) - (scored(self._drawn) if self._heldout_continues else 0)

    @cached_property
    def supervised(self) -> Model | None:
        """The estimate from the true states; None without them, or if one of them never occurs."""
        labels, data = self._labels, self.data
        assert labels.fit_states and labels.fit_emission
        if data.states is None or len(np.unique(data.states)) < labels.fit_states:
            return None
        x, lengths = data.arguments
        if "ends" in self._options:  # `fit_supervised` has no ends, but EM on known states does.
            return run_em(self.truth, x, lengths, states=data.states).model
        return fit_supervised(
            x,
            data.states,
            labels.fit_emission,
            lengths,
            n_states=labels.fit_states,
            model=labels.model,
            **self._options,
        )

    @cached_property
    def true_scores(self) -> dict[str, float | None]:
        return self.scores(self.truth) if self.truth is not None else {}

    def lattice(self, model: Model) -> Lattice:
        """The referee's, on the training data. The last is kept, since it is asked for again."""
        if self._latest is None or self._latest[0] is not model:
            self._latest = model, self._rows_for(model, self._drawn).lattice(model)
        return self._latest[1]

    def _rows_for(self, model: Model, data: Dataset) -> Dataset:
        fewer = FewerLags.of(self._most_lags - model.emission.lags, model.emission.options)
        return self.data if data is self._drawn and fewer == self._fewer else fewer.rows(data)

    def scores(self, model: Model) -> dict[str, float | None]:
        """The referee's likelihoods and decoding accuracy, under their names in `Measures`."""
        data, heldout = self._rows_for(model, self._drawn), self.heldout
        lattice = self.lattice(model)
        total = lattice.log_likelihood
        scores: dict[str, float | None] = {"log_likelihood": float(total)}
        if heldout:
            unseen = self._rows_for(model, heldout).lattice(model).log_likelihood
            given = total if self._heldout_continues else 0.0
            scores["heldout_log_likelihood"] = float(unseen) - float(given)
        if data.states is not None and np.isfinite(total):
            rows = lattice.data.is_kept  # Those that only supply lags have no state of their own.
            scores["accuracy"] = recovery.accuracy(data.states[rows], lattice.best_path()[rows])
        return scores

    def scores_of_fit(self, model: Model) -> dict[str, float | None]:
        """`scores` of what a backend returned, with the `objective` among them."""
        return self.scores(model)

    def judge(self, model: Model, trial: Trial) -> tuple[Model, dict[str, Any], dict[str, Any]]:
        """A finished fit with its states matched, and fields of `Measures` and of `Details`."""
        lattice = self.lattice(model)
        start = self.start(trial.labels.start, trial.seed)
        is_from_truth = trial.labels.start in ("truth", "perturbed")
        sizes = self.remember(
            ("sizes", trial.labels.start, trial.seed), lambda: self._sizes(start, is_from_truth)
        )
        measures = criteria(lattice.log_likelihood, *sizes, entropy=max(-lattice.h(lattice), 0.0))
        measures["collapsed"] = collapsed(model, lattice)
        if model.designs:
            measures["closed_form"] = self.has_unique_update(model)
        model, found, details = self._against_truth(model, trial)
        return model, measures | found, details

    def _against_truth(
        self, model: Model, trial: Trial
    ) -> tuple[Model, dict[str, Any], dict[str, Any]]:
        """The part of `judge` that holds a model against a truth of its shape, if there is one."""
        measures: dict[str, Any] = {}
        details = {}
        if self.truth and self._well_specified:
            model = recovery.match_states(model, self.truth, self._shared_rows(self.lattice(model)))
            measures, estimates = self._recovery(model, self.truth)
            if trial.fit.intervals:
                assert isinstance(self._source, Simulation)
                found, columns = judge_intervals(
                    model, self.data, self._source, self.stationary, self._fewer
                )
                measures |= found
                estimates |= columns
            details["estimates"] = estimates
        return model, measures, details | {"model": model.to_dict()}

    def _shared_rows(self, fitted: Lattice) -> np.ndarray | None:
        """For regressions, (K, K): the rows that each fitted state shares with each true one."""
        assert self.truth
        if not self.truth.emission.designs:
            return None
        true = self.remember("true lattice", partial(self.data.lattice, self.truth))
        if not np.isfinite(true.log_likelihood):
            return None
        rows = true.data.is_kept
        return fitted.gamma[rows].T @ true.gamma[rows]

    def _sizes(self, start: Model, is_from_truth: bool) -> tuple[int, float]:
        """The numbers of free parameters and of observations. The start's zeros are structural."""
        posed, model = pose(start, *self.data.arguments, stationary=self.stationary)
        entries = Entries(model)
        fixed = entries.fixed(posed, model)
        if not is_from_truth:  # A guess may have put a dispersion on its bound, which it can leave.
            of_chain = entries.join(dict.fromkeys(model.dynamics.spaces(), True))
            fixed = entries.fixed(posed, None) | (fixed & of_chain)
        return int(entries.free(fixed).sum()), count_observations(posed.data)

    def _recovery(self, model: Model, truth: Model) -> tuple[dict[str, Any], dict[str, list[Any]]]:
        counted = recovery.Counted(truth)
        true = counted.blocks(truth.parameters())
        overall, blocks = recovery.errors(counted.blocks(model.parameters()), true)
        measures = {"parameter_error": overall, "block_errors": blocks}
        estimates = recovery.estimates(
            counted.names(), counted.values(truth), counted.values(model)
        )
        if supervised := self.supervised:
            if truth.emission.name == "mixture":  # its states are known, and its components are not
                supervised = recovery.match_states(supervised, truth)
            overall, blocks = recovery.errors(counted.blocks(supervised.parameters()), true)
            measures |= {"supervised_error": overall, "supervised_block_errors": blocks}
            estimates["supervised"] = counted.values(supervised).tolist()
        return measures, estimates


def criteria(
    log_likelihood: float, n_parameters: int | None, n: float, entropy: float | None = None
) -> dict[str, Any]:
    """The fields of `Measures` that choose among models. `entropy` is the hidden path's."""
    if n_parameters is None:
        return {}
    bic = -2 * log_likelihood + n_parameters * math.log(max(n, 1))
    return {
        "n_parameters": n_parameters,
        "aic": -2 * log_likelihood + 2 * n_parameters,
        "bic": bic,
        "icl": None if entropy is None else bic + 2 * entropy,
    }
