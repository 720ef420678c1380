"""What HMMs and mixtures have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import reduce
from operator import add
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from emlab.chain.logspace import Lattice
from emlab.compute.arrays import Array, Floats, Ints
from emlab.emissions import Emission, Setting
from emlab.emissions.display import Described, Description
from emlab.emissions.parameters import Parameterised
from emlab.models.observations import MAX_STATES, Observations
from emlab.models.table import offsets_of, read

if TYPE_CHECKING:
    from emlab.models.forecast import Forecast

SIZED_BY_EMISSION = ", or give the emission's parameters one row for each state"
MAX_SAMPLE = 10**9  # Numbers in one sample.

Seed = int | Sequence[int] | np.random.SeedSequence | np.random.Generator | None


class Expectations(NamedTuple):
    """The result of an E-step."""

    log_likelihood: float
    starts: Floats  # (K,): the sum of γ_1, which for a mixture is every γ
    transitions: Floats  # (K, K): the sum of ξ; (0, K) for a mixture
    emission: Any  # The emission's statistics.

    @property
    def visits(self) -> Floats:
        """The expected number of observations from each state, (K,)."""
        return self.starts + self.transitions.sum(axis=0)

    def counts(self, block: str) -> Floats:
        """The expected counts behind "transition", or behind "start" or "weights"."""
        return self.transitions if block == "transition" else self.starts


def add_up(parts: list[Any]) -> Any:
    """Tuples of results from parts of the data, added entry by entry and in order."""
    return parts[0] if len(parts) == 1 else [reduce(add, same) for same in zip(*parts, strict=True)]


class Model(Parameterised, Described, ABC):
    """A hidden structure plus an emission. Immutable.

    `x` is an array (N,) or (N, D), a Series or a DataFrame, split by `lengths`; or a list of
    those, one for each sequence. NaN is a missing value. pandas in gives pandas out.
    A model fitted to a DataFrame keeps its `columns`, and takes those names in any order.
    """

    emission: Emission
    columns: tuple[str, ...] | None
    is_chain: ClassVar[bool]

    def _check_emission(self) -> int:
        if not isinstance(self.emission, Emission):
            raise ValueError(
                f"emission is a {type(self.emission).__name__}; "
                "give a family with its parameters, such as Poisson(rates)"
            )
        if self.n_states > MAX_STATES:
            raise ValueError(f"emission has {self.n_states} states; the limit is {MAX_STATES}")
        if (names := self.columns) is not None:
            count = self.emission.n_features
            texts = isinstance(names, list | tuple) and all(isinstance(n, str) for n in names)
            if not texts or not len(names) == len(set(names)) == count:
                raise ValueError(f"columns must be a list of {count} different names")
            self.__dict__["columns"] = tuple(names)
        return self.n_states

    def parts_by_prefix(self) -> dict[str, Parameterised]:
        return {"": self.emission}

    def part_fields(self, parts: list[Any]) -> dict[str, Any]:
        return {"emission": parts[0]}

    @property
    def n_states(self) -> int:
        """K."""
        return self.emission.n_states

    def describe(self) -> Description:
        """The kind of model, its emission, and every block."""
        emission = self.emission.describe()
        title = f"{type(self).__name__} of {emission.title}"
        return Description(title, self.parameters(), labels=emission.labels)

    @property
    @abstractmethod
    def stationary_distribution(self) -> Floats:
        """Each state's share of the steps in the long run, (K,); an error if that is not unique."""

    @property
    def mean_dwell_times(self) -> Floats:
        """The mean number of steps in a visit to each state, (K,); inf if it is never left."""
        leaving = np.exp(self._log_chain()[1]).sum(axis=1, where=~np.eye(self.n_states, dtype=bool))
        with np.errstate(divide="ignore", over="ignore"):
            return 1 / leaving

    def observe(
        self,
        x: Any,
        lengths: Any = None,
        weights: Any = None,
        states: Any = None,
        keep: bool = False,
    ) -> Observations:
        """The data, checked and ready for any model of this shape."""
        table = read(x, lengths, self.emission.n_features, self.is_chain, self.columns)
        return Observations.of(table, self.emission, self.is_chain, weights, states, keep)

    @abstractmethod
    def score(self, data: Observations) -> float:
        """The log-likelihood of checked data."""

    @abstractmethod
    def expect(self, data: Observations, about: Emission | None = None) -> Expectations:
        """The E-step. The statistics are those of the emission `about`, by default the model's."""

    @abstractmethod
    def maximize(self, expected: Expectations, emission: Emission, setting: Setting) -> Self:
        """The M-step of the hidden structure, joined to the emission given."""

    @abstractmethod
    def smooth(self, data: Observations) -> Floats:
        """γ (N, K) of checked, unweighted data."""

    @abstractmethod
    def _best_path(self, data: Observations) -> Ints: ...

    @abstractmethod
    def _sample_states(self, offsets: Ints, rng: np.random.Generator) -> Ints: ...

    @abstractmethod
    def _log_chain(self) -> tuple[Floats, Floats]:
        """The logs of the start vector and the transition matrix."""

    @abstractmethod
    def _states_ahead(self, x: Any, lengths: Any, steps: int) -> Floats: ...

    @abstractmethod
    def permute(self, order: Any) -> Self:
        """The same model with new numbers for the states: state i was order[i]."""

    def _checked_order(self, order: Any) -> Ints:
        if sorted(order) != list(range(self.n_states)):
            raise ValueError(f"order must hold each of 0 to {self.n_states - 1} once")
        return np.asarray(order, np.int64)

    def lattice(self, data: Observations) -> Lattice:
        """Every quantity by the plain log-space route. A mixture's sequences are single rows."""
        weights = np.ones(len(data.offsets) - 1) if data.weights is None else data.weights
        return Lattice(*self._log_chain(), data.log_density(self.emission), data.offsets, weights)

    def possible_lattice(self, data: Observations) -> Lattice:
        """`lattice`, or an error that names the step at which the data become impossible."""
        lattice = self.lattice(data)
        if lattice.impossible_row is not None:
            raise data.impossible(lattice.impossible_row)
        return lattice

    def log_prior(self, setting: Setting) -> float:
        """The log-density of the setting's priors, up to a constant."""
        own = (setting.log_dirichlet(name, getattr(self, name)) for name in self.own_kinds())
        return sum(own, self.emission.log_prior(setting))

    def log_likelihood(self, x: Any, lengths: Any = None, weights: Any = None) -> float:
        """log P(x), summed over sequences; -inf if x is impossible."""
        return self.score(self.observe(x, lengths, weights))

    def posterior(self, x: Any, lengths: Any = None, states: Any = None) -> Any:
        """γ (N, K): the states' probabilities, given the whole sequence and any known states."""
        data = self.observe(x, lengths, states=states)
        return data.table.present(self.smooth(data))

    def decode(
        self, x: Any, lengths: Any = None, method: str = "viterbi", states: Any = None
    ) -> Any:
        """The most probable path (N,), or with method="posterior" each step's likeliest state."""
        if method not in ("viterbi", "posterior"):
            raise ValueError(f"method is {method!r}; choose 'viterbi' or 'posterior'")
        data = self.observe(x, lengths, states=states)
        path = self._best_path(data) if method == "viterbi" else self.smooth(data).argmax(axis=1)
        return data.table.present(path)

    def forecast(self, x: Any, steps: int, lengths: Any = None) -> "Forecast":
        """The distribution of the next `steps` states and observations after the last sequence."""
        from emlab.models.forecast import Forecast

        return Forecast(
            self._states_ahead(x, lengths, whole("steps", steps, 1, 10**7)), self.emission
        )

    def sample(self, n: Any, seed: Seed = 0) -> tuple[Array, Ints]:
        """(x, states) for one sequence of length n, or for a list of lengths end to end."""
        offsets = offsets_of(np.atleast_1d(n), name="n")
        if offsets[-1] * self.emission.n_features > MAX_SAMPLE:
            raise ValueError(
                f"n asks for {offsets[-1]:,} rows; the limit is {MAX_SAMPLE:,} numbers"
            )
        rng = generator(seed)
        states = self._sample_states(offsets, rng)
        return self.emission.sample(states, rng), states

    def sample_posterior(
        self, x: Any, lengths: Any = None, n_paths: int = 1, seed: Seed = 0
    ) -> Ints:
        """Paths drawn from P(states | x), (n_paths, N)."""
        from emlab.chain.sampling import sample_posterior

        data = self.observe(x, lengths)
        count = whole("n_paths", n_paths, 1, MAX_SAMPLE // max(len(data), 1))
        return sample_posterior(self.possible_lattice(data), count, generator(seed))

    def to_dict(self) -> dict[str, Any]:
        """The parameters under their names, with the family's under "emission"."""
        own = {name: getattr(self, name).tolist() for name in self.own_kinds()}
        return own | self.emission.to_dict()

    def save(self, path: str | PathLike[str]) -> None:
        """Write versioned JSON, from which `load_model` gives back exactly this model."""
        from emlab.models.files import save_model

        save_model(self, path)


def whole(name: str, value: Any, low: int, high: int) -> int:
    """An argument that must be a whole number in a range."""
    if (
        isinstance(value, bool)
        or not isinstance(value, int | np.integer)
        or not low <= value <= high
    ):
        raise ValueError(f"{name} is {value!r}; give a whole number from {low} to {high:,}")
    return int(value)


def generator(seed: Seed) -> np.random.Generator:
    """The source of random numbers for a seed."""
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise ValueError(f"seed is {seed!r}; give a whole number, zero or more") from None
