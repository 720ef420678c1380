"""A model is dynamics plus an emission. These are the methods that users call on any."""

from dataclasses import dataclass, field
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from emlab.arguments import Seed, generator, whole
from emlab.compute.arrays import Array, Floats, Ints
from emlab.data import Data, as_data
from emlab.data.arrays import Wanted, offsets_of
from emlab.data.dataset import MAX_STATES
from emlab.display import Described, Description
from emlab.dynamics import Dynamics
from emlab.family import Emission
from emlab.family.naming import dynamics_names, emission_names
from emlab.models.chunked.prepared import PreparedChunks, needs_memory
from emlab.models.covariates import (
    as_rows,
    long_runs,
    probabilities_at,
    rows_to_come,
    with_covariates_apart,
)
from emlab.models.files import write_model_file
from emlab.models.gaps import with_absent_steps
from emlab.models.inference import Inference
from emlab.models.prepared import Prepared
from emlab.models.scores import scores_by_sequence
from emlab.parameters.context import Context
from emlab.parameters.factor import Factor

if TYPE_CHECKING:
    from emlab.models.forecast import Forecast
    from emlab.models.stream import Stream

MAX_SAMPLE = 10**9  # Numbers in one sample.


@dataclass(frozen=True, eq=False)
class Model(Factor, Inference, Described):
    """A hidden structure plus an emission. Immutable.

    `x` is a `Data`, or what builds one: an array (N,) or (N, D), a Series or a DataFrame, split by
    `lengths`; or a list of those, one for each sequence. pandas in gives pandas out.
    A model fitted to a DataFrame keeps its `columns`, and takes those names in any order.
    """

    dynamics: Dynamics
    emission: Emission
    columns: tuple[str, ...] | None = field(default=None, compare=False)

    kind: ClassVar[str]  # As configs and backends name it.

    def __post_init__(self) -> None:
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
        self.dynamics.check_states(self.n_states)

    def factors(self) -> list[tuple[str, Any]]:
        return [("", self.dynamics), ("", self.emission)]

    def factor_fields(self, factors: list[Any]) -> dict[str, Any]:
        return {"dynamics": factors[0], "emission": factors[1]}

    @property
    def n_states(self) -> int:
        """K."""
        return self.emission.n_states

    @property
    def is_chain(self) -> bool:
        """Whether a state depends on the one before."""
        return self.dynamics.has_memory

    @property
    def designs(self) -> tuple[Any, ...]:
        """The `Design` of each formula: the chain's, and then the emission's."""
        return self.dynamics.designs + self.emission.designs

    def start_at(self, covariates: Any) -> Floats:
        """The start, or a mixture's weights, for each row of a frame of covariates, (rows, K)."""
        return probabilities_at(self.dynamics, "start", covariates)

    def transition_at(self, covariates: Any) -> Floats:
        """The matrix of the move into each row of a frame of covariates, (rows, K, K)."""
        return probabilities_at(self.dynamics, "transition", covariates)

    def long_run_at(self, covariates: Any) -> Floats:
        """Each state's long-run share if the covariates stayed as in each row, (rows, K)."""
        data = as_rows(covariates)
        return data.in_given_order(long_runs(self.dynamics, data, self.n_states))

    @property
    def stationary_distribution(self) -> Floats:
        """Each state's share of the steps in the long run, (K,); an error if that is not unique."""
        return self.dynamics.long_run()

    @property
    def mean_dwell_times(self) -> Floats:
        """The mean number of steps in a visit to each state, (K,); inf if it is never left."""
        with np.errstate(divide="ignore", over="ignore"):
            return 1 / self.dynamics.leaving()

    def describe(self) -> Description:
        """The kind of model, its emission, and every block."""
        emission = self.emission.describe()
        title = f"{type(self).__name__} of {emission.title}"
        names = dynamics_names(self.dynamics) | emission_names(self.emission, self.columns)
        return Description(title, self.parameters() | emission.blocks, names=names)

    def permute(self, order: Any) -> Self:
        """The same model with new numbers for the states: state i was order[i]."""
        if sorted(order) != list(range(self.n_states)):
            raise ValueError(f"order must hold each of 0 to {self.n_states - 1} once")
        order = np.asarray(order, np.int64)
        return self.evolve(
            dynamics=self.dynamics.permute(order), emission=self.emission.take(order)
        )

    def untied(self) -> Self:
        """The same model, with no block tied to another as a stationary chain's start is."""
        return self._with_dynamics(self.dynamics.untied())

    def relaxed(self) -> Self:
        """`untied`, and with no covariates on the chain: the model that a search begins with."""
        return self._with_dynamics(self.dynamics.relaxed())

    def _with_dynamics(self, dynamics: Dynamics) -> Self:
        return self if dynamics is self.dynamics else self.evolve(dynamics=dynamics)

    def log_prior(self, context: Context) -> float:
        """The log-density of the context's priors, up to a constant."""
        return self.dynamics.log_prior(context) + self.emission.log_prior(context)

    def read(
        self,
        x: Any,
        lengths: Any = None,
        weights: Any = None,
        states: Any = None,
        in_chunks: bool = False,
    ) -> Data:
        """x as a `Data` with this model's columns. A frame's other columns are its covariates."""
        if self.columns and hasattr(x, "iat") and self.designs:
            x, lengths = with_covariates_apart(x, lengths, self.columns)
        wanted = Wanted(self.emission.n_features, self.dynamics.has_memory, self.columns)
        return as_data(x, lengths, weights, states, wanted, in_chunks)

    def prepare(
        self,
        x: Any,
        lengths: Any = None,
        weights: Any = None,
        states: Any = None,
        keep: bool = False,
        in_chunks: bool = False,
    ) -> Prepared:
        """The data, checked and ready for any model of this shape.

        For a chain, or with lags, it has a row for every step, also for those that are absent from
        a time grid. With `in_chunks`, data that are not in memory may stay where they are.
        """
        has_memory = self.dynamics.has_memory
        data = self.read(x, lengths, weights, states, in_chunks)
        if data.store is not None:
            if (reason := needs_memory(data, self)) is None:
                return PreparedChunks(data, self)
            data = self.read(data.in_memory(reason))
        prepared = Prepared.of(data, self.emission, has_memory, keep)
        is_timed = data.index is not None or data.times is not None or data.step
        if is_timed and (has_memory or self.emission.lags):
            prepared = with_absent_steps(prepared, self.dynamics)
        return prepared.with_inputs(self.dynamics)

    def log_likelihood(
        self, x: Any, lengths: Any = None, weights: Any = None, *, per_sequence: bool = False
    ) -> Any:
        """log P(x), summed over sequences; -inf if x is impossible.

        With `per_sequence`, an array of the sum's terms. For a mixture that was given no sequences
        there is one for each row.
        """
        is_plain = weights is None and not per_sequence
        if is_plain and (score := self.bare_score(x, lengths)) is not None:
            return score
        prepared = self.prepare(x, lengths, weights, in_chunks=not per_sequence)
        return scores_by_sequence(self, prepared) if per_sequence else self.score(prepared)

    def log_density(self, x: Any, lengths: Any = None) -> Any:
        """log b_k(o_t), (N, K). It is zero for a row that is missing or only supplies lags."""
        prepared = self.prepare(x, lengths)
        return prepared.data.present(prepared.log_density(self.emission), fill=0.0)

    def posterior(self, x: Any, lengths: Any = None, states: Any = None) -> Any:
        """γ (N, K): the states' probabilities, given the whole sequence and any known states."""
        if states is None and (gamma := self.bare_posterior(x, lengths)) is not None:
            return gamma
        prepared = self.prepare(x, lengths, states=states, in_chunks=True)
        if prepared.chunks is not None:
            return prepared.chunks.posterior(self)
        return prepared.data.present(self.smooth(prepared))

    def filter(self, x: Any, lengths: Any = None) -> Any:
        """Each state's probability at each step, given the observations up to it, (N, K)."""
        prepared = self.prepare(x, lengths)
        return prepared.data.present(self.filtered(prepared))

    def decode(
        self, x: Any, lengths: Any = None, method: str = "viterbi", states: Any = None
    ) -> Any:
        """The most probable path (N,), or with method="posterior" each step's likeliest state."""
        if method not in ("viterbi", "posterior"):
            raise ValueError(f"method is {method!r}; choose 'viterbi' or 'posterior'")
        is_plain = states is None and method == "viterbi"
        if is_plain and (path := self.bare_path(x, lengths)) is not None:
            return path
        prepared = self.prepare(x, lengths, states=states, in_chunks=True)
        if (chunks := prepared.chunks) is not None:
            return chunks.best_path(self) if method == "viterbi" else chunks.likeliest_states(self)
        if method == "viterbi":
            return prepared.data.present(self.scored_path(prepared)[1])
        return prepared.data.present(self.smooth(prepared).argmax(axis=1))

    def forecast(
        self, x: Any, steps: int, lengths: Any = None, covariates: Any = None
    ) -> "Forecast":
        """The distribution of the next `steps` states and observations after the last sequence.

        A model with formulas needs `covariates`, with a row for each of those steps.
        """
        from emlab.models.forecast import forecast

        future = rows_to_come(np.array([0, whole("steps", steps, 1, 10**7)]), covariates)
        return forecast(self, self.prepare(x, lengths), future)

    def stream(self, lag: int = 0) -> "Stream":
        """A filter for rows as they arrive, which can also smooth the last `lag` steps."""
        from emlab.models.stream import Stream

        return Stream(self, lag)

    def sample(self, n: Any, seed: Seed = None, covariates: Any = None) -> tuple[Array, Ints]:
        """(x, states) for one sequence of length n, or for a list of lengths end to end.

        Each call draws afresh, unless a seed is given. A model with formulas needs `covariates`,
        with a row for each row to be drawn.
        """
        offsets = offsets_of(np.atleast_1d(n), name="n")
        if offsets[-1] * self.emission.n_features > MAX_SAMPLE:
            raise ValueError(
                f"n asks for {offsets[-1]:,} rows; the limit is {MAX_SAMPLE:,} numbers"
            )
        if covariates is None and self.bare_shape:  # To build a `Data` would outlast a short draw.
            states = self.dynamics.sample(offsets, rng := generator(seed))
            return self.emission.sample(states, rng), states
        return self.sample_like(rows_to_come(offsets, covariates), generator(seed))

    def sample_like(self, data: Data, rng: np.random.Generator) -> tuple[Array, Ints]:
        """(x, states) for rows with the sequences and the covariates of `data`, in its order."""
        steps = data.without_leading(self.emission.lags) if self.emission.lags else data
        states = self.dynamics.sample(steps.offsets, rng, self.dynamics.inputs(steps))
        states = steps.with_leading(states)
        return self.emission.sample_given(states, rng, data), states

    def sample_posterior(
        self, x: Any, lengths: Any = None, n_paths: int = 1, seed: Seed = None
    ) -> Ints:
        """Paths drawn from P(states | x), (n_paths, N); afresh, unless a seed is given."""
        prepared = self.prepare(x, lengths)
        count = whole("n_paths", n_paths, 1, MAX_SAMPLE // max(len(prepared), 1))
        paths = self.posterior_paths(prepared, count, generator(seed))
        return prepared.data.in_given_order(paths.T).T

    def to_dict(self) -> dict[str, Any]:
        """The parameters under their names, with the family's under "emission"."""
        return self.dynamics.to_dict() | self.emission.to_dict()

    def save(self, path: str | PathLike[str]) -> None:
        """Write versioned JSON, from which `load_model` gives back exactly this model."""
        write_model_file(path, self.to_dict(), self.columns)
