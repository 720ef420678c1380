"""`fit` for hmmlearn's variational classes, and the attributes that it reads and writes."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import check_random_state

from emlab.arguments import as_numbers, generator
from emlab.compute.arrays import Floats
from emlab.driver.problem import Point
from emlab.emissions.gaussian import Gaussian
from emlab.estimators.base import BaseHMM
from emlab.estimators.training import plain_em, sorted_sequences
from emlab.estimators.usable import seed_of
from emlab.fitting.variational import numbering
from emlab.models import Model, Prepared
from emlab.models.building import blank_model, data_for
from emlab.parameters.priors import hyperparameter
from emlab.search.settings import Settings
from emlab.variational.posterior import WHOLE_WISHART, Posterior
from emlab.variational.priors import check_proper, least_deviations
from emlab.variational.problem import VariationalProblem
from emlab.variational.search import Search, occupied

# hmmlearn's arrays, by the stems of their attributes' names, such as "transmat".
Arrays = dict[str, Floats]

CHAIN_STEMS = {"s": ("startprob",), "t": ("transmat",)}
LEAST_DRAWN = 1e-100  # A sparse Dirichlet draw can underflow, and a zero would stay zero.


@dataclass
class _ReportedProblem(VariationalProblem):
    """Its log-likelihood is the number that hmmlearn's monitor sees."""

    @cached_property
    def _left_out(self) -> float:
        """hmmlearn's bound leaves the constant out of each Gaussian value's density."""
        if not isinstance(self.prior.model.emission, Gaussian):
            return 0.0
        return np.count_nonzero(self.data.values == self.data.values) * math.log(2 * math.pi) / 2

    def e_step(self, model: Posterior, last: bool = False) -> Point:
        point = super().e_step(model)
        return point._replace(log_likelihood=point.objective + self._left_out)


class VariationalHMM(BaseHMM):
    """The usual attributes, such as `transmat_`, hold the posterior's centre after a fit."""

    _stems: ClassVar[dict[str, tuple[str, ...]]]  # For each letter of `params`.

    def _shapes(self, blank: Model) -> dict[str, tuple[int, ...]]:
        count = blank.n_states
        return {"startprob": (count,), "transmat": (count, count)}

    def _defaults(self, blank: Model, data: Prepared) -> Arrays:
        """The prior that stands in for arguments that are None."""
        chain = VariationalHMM._shapes(self, blank)
        return {stem: np.full(shape, 1 / blank.n_states) for stem, shape in chain.items()}

    def _guess(self, letter: str, prior: Arrays, blank: Model, data: Prepared, rng: Any) -> Arrays:
        """A first posterior for one letter. Probabilities are drawn just as hmmlearn draws them."""
        count = blank.n_states
        even = np.full(count, 1 / count)
        if letter == "s":
            return {"startprob": rng.dirichlet(even) * data.data.n_sequences + LEAST_DRAWN}
        return {"transmat": rng.dirichlet(even, count) * len(data) / count + LEAST_DRAWN}

    def _as_blocks(self, arrays: Arrays) -> dict[str, Any]:
        """The engine's form of hyperparameters."""
        return {"start": arrays["startprob"], "transition": arrays["transmat"]}

    def _as_arrays(self, blocks: dict[str, Any]) -> Arrays:
        """The inverse of `_as_blocks`."""
        return {"startprob": blocks["start"], "transmat": blocks["transition"]}

    def _argument(self, stem: str, shape: tuple[int, ...]) -> Floats:
        """The constructor's prior, in its attribute's shape."""
        value = getattr(self, f"{stem}_prior")
        return np.array(hyperparameter(f"{stem}_prior", value, shape, signed=stem == "means"))

    def fit(self, X: Any, y: Any = None, lengths: Any = None) -> Self:
        """Search for the best bound or, from the posteriors that were assigned, run plain updates.

        `y` stands for `lengths` unless those are given by name, as a Pipeline gives them.
        """
        self._begin()
        rows = self._sequences(X, y if lengths is None else lengths)
        blank = self._blank(*rows)
        start = self._assigned("posterior", blank)
        # With n_iter=1, hmmlearn's users take the steps by hand, from the very first.
        searches = not start and self.n_iter > 1 and set(self._stems) <= set(self.params)
        rows = self._steps(X, rows, blank)
        data = blank.prepare(*(sorted_sequences(*rows) if searches else rows), keep=True)
        prior = self._prior(blank, data)
        if searches:
            posterior = self._searched(self._distribution(prior, blank), blank, data)
        else:
            frozen = frozenset(self._blocks(set(self._stems) - set(self.params)))
            problem: Any = _ReportedProblem.of(
                data, self._distribution(prior, blank), frozen=frozen
            )
            first: Any = self._first(start, prior, blank, data)
            posterior = plain_em(problem, first, self.n_iter, self.monitor_)  # type: ignore[assignment]
        self._store(prior, posterior)
        return self

    def partial_fit(
        self, X: Any, y: Any = None, lengths: Any = None, continues: bool = False
    ) -> Self:
        raise ValueError(
            "a variational model has no partial_fit; to go on with new data, assign each "
            "*_posterior_ to its *_prior_ and call fit with init_params=''"
        )

    def _init(self, X: Any, lengths: Any = None) -> None:
        """Set the priors, and the posteriors from which `fit` would run plain updates."""
        rows = self._sequences(X, lengths)
        blank = self._blank(*rows)
        data = blank.prepare(*rows)
        prior = self._prior(blank, data)
        self._store(prior, self._first(self._assigned("posterior", blank), prior, blank, data))

    def _blank(self, x: np.ndarray, lengths: Any) -> Model:
        data = data_for("hmm", self._family, x, lengths)
        return blank_model("hmm", self._family, data, self.n_components, self._options())

    def _assigned(self, side: str, blank: Model) -> Arrays:
        """The attributes of the "prior" or the "posterior" that are set, and are to be kept."""
        arrays, shapes = {}, self._shapes(blank)
        kept = (
            s for letter, own in self._stems.items() if letter not in self.init_params for s in own
        )
        for stem in kept:
            if not hasattr(self, name := f"{stem}_{side}_"):
                continue
            arrays[stem] = as_numbers(name, getattr(self, name))
            if arrays[stem].shape != shapes[stem] or not np.isfinite(arrays[stem]).all():
                raise ValueError(
                    f"{name} must be finite numbers in the shape {shapes[stem]}, which "
                    f"n_components and n_features imply; it has the shape {arrays[stem].shape}"
                )
        return arrays

    def _prior(self, blank: Model, data: Prepared) -> Arrays:
        """From the attributes, or else the constructor's arguments, or else the defaults."""
        prior, shapes = self._assigned("prior", blank), self._shapes(blank)
        for stem, shape in shapes.items():
            if stem not in prior and getattr(self, f"{stem}_prior") is not None:
                prior[stem] = self._argument(stem, shape)
        return prior if len(prior) == len(shapes) else self._defaults(blank, data) | prior

    def _first(self, assigned: Arrays, prior: Arrays, blank: Model, data: Prepared) -> Posterior:
        """The posterior that was assigned, with guesses for whatever was not."""
        guesses: Arrays = {}
        rng = draws_of(self.random_state)
        for letter, stems in self._stems.items():
            if not assigned.keys() >= set(stems):
                guesses |= self._guess(letter, prior, blank, data, rng)
        return self._distribution(guesses | assigned, blank, "posterior")

    def _distribution(self, arrays: Arrays, blank: Model, side: str = "prior") -> Posterior:
        blocks = self._as_blocks(arrays)
        check_proper(blank, blocks, {}, side)
        return Posterior.of(blank, blocks, WHOLE_WISHART)

    def _searched(self, prior: Posterior, blank: Model, data: Prepared) -> Posterior:
        problem = _ReportedProblem.of(data, prior, least_deviations(prior.model, data))
        settings = Settings(None, self.n_iter, self.tol if self.tol >= 0 else None)
        run = Search(problem, blank, generator(seed_of(self.random_state)), settings).best().run
        for bound in run.history[-self.n_iter :]:
            self.monitor_.report(bound)
        posterior = run.point.model
        return posterior.permute(numbering(problem, posterior.model, occupied(run.point)))

    def _store(self, prior: Arrays, posterior: Posterior) -> None:
        self._write(posterior.model)
        sides = {"prior": prior, "posterior": self._as_arrays(posterior.hyperparameters())}
        for side, arrays in sides.items():
            for stem, array in arrays.items():
                setattr(self, f"{stem}_{side}_", np.array(array) if array.ndim else float(array))


def draws_of(random_state: Any) -> Any:
    """The generator that hmmlearn would draw from. A `Generator`, which it refuses, does too."""
    if isinstance(random_state, np.random.Generator):
        return random_state
    return check_random_state(random_state)
