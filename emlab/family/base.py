"""What a family provides. Models, fits and studies need nothing else."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np

from emlab.compute.arrays import Array, Floats, Ints
from emlab.compute.densities import exponentiate
from emlab.data.design import Design
from emlab.data.scale import Scale
from emlab.data.values import Encoded, Raw, encode_numbers
from emlab.display import Described, Description, counted
from emlab.family.conditional import Conditional
from emlab.family.naming import emission_names
from emlab.family.spacing import spaced_points
from emlab.parameters.context import Context
from emlab.parameters.factor import Factor

FAMILIES: dict[str, type["Emission"]] = {}  # Defining a family enters it here, under its name.

_RETRIES = 2


class Emission(Factor, Conditional, Described):
    """The factor Σ log b(o_t): the distribution of an observation in each of K states.

    A family is a frozen dataclass with a `name`. It must write `own_spaces`, `log_density`,
    `statistics`, `maximize` and `marginal`. The other methods have defaults, which suit blocks
    that are all (K, D), and columns that are independent given the state.

    `features`, `log_density` and `statistics` see one segment of the data at a time, from any
    thread, with one observation a *column*. The columns are in no useful order, their number n is
    a multiple of eight, and all hold valid observations, though some have zero weight.
    """

    fixed_features: ClassVar[int | None] = None  # D, if the family allows only one.
    shows_moments: ClassVar[bool] = False  # For one whose mean cannot be read from its blocks.
    regression_of: ClassVar[str | None] = None  # The family whose mean this one lets vary by row.

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "name" in vars(cls):
            FAMILIES[cls.name] = cls

    def __post_init__(self) -> None:
        shape: tuple[int | str, ...] = ("states", "features")
        for name in self.own_spaces():
            shape = self.check_block(name, *shape).shape

    # The shape.

    @property
    def n_states(self) -> int:
        """K, by default the first axis of the first field."""
        return len(self.__dict__[self.__match_args__[0]])

    @property
    def n_features(self) -> int:
        """D, the number of columns of the data, by default the first field's second axis."""
        return self.fixed_features or self.__dict__[self.__match_args__[0]].shape[1]

    @property
    def options(self) -> dict[str, Any]:
        """What `template` and `draw` need to make another of this shape."""
        return {}

    def shared(self) -> tuple[str, ...]:
        """The blocks that have no axis of states."""
        return ()

    def take(self, states: Ints) -> Self:
        """The emission whose state i is this one's states[i]."""
        own = (name for name in self.own_spaces() if name not in self.shared())
        return self.evolve(**{name: getattr(self, name)[states] for name in own})

    @classmethod
    def template(cls, raw: Raw, n_states: int) -> Self:
        """Any valid emission of the shape that these data need, under which they are possible.

        Further arguments, if a family adds them, are its options in a fit.
        """
        return cls._placed_at(np.zeros((n_states, raw.shape[1])))

    @classmethod
    def draw(
        cls, rng: np.random.Generator, n_states: int, n_features: int, separation: float
    ) -> Self:
        """Random parameters, with the closest states about `separation` deviations apart."""
        return cls._placed_at(spaced_points(rng, n_states, n_features, separation))

    @classmethod
    def _placed_at(cls, points: Floats) -> Self:
        """The emission whose first block is at these points (K, D), on its space's open scale."""
        first, *others = object.__new__(cls).own_spaces().items()
        blocks = {name: space.from_real(np.zeros(points.shape)) for name, space in others}
        return cls(**{first[0]: first[1].from_real(points)}, **blocks)

    # The E-step.

    def encode(self, raw: Raw) -> Encoded:
        """The observations as numbers, or a BadValueError. By default, `marginal` decides."""
        marginal = self.marginal(0)
        low, high = np.min(marginal.support()[0]), np.max(marginal.support()[1])
        discrete = hasattr(marginal, "pmf")
        rule = f"{self.name} values must be {'whole ' * discrete}numbers from {low:g} to {high:g}"
        return encode_numbers(raw, rule, lambda value: (value >= low) & (value <= high), discrete)

    def features(self, columns: Floats, data: Encoded) -> Any:
        """What is worth computing from (D, n) once, whatever the parameters' values.

        If there are inputs, their P rows follow the D of the observations.
        """
        return columns, data.missing

    @abstractmethod
    def log_density(self, features: Any, out: Floats) -> None:
        """Fill out (K, n) with log b_k(o), marginalising missing values."""

    def evaluate(self, features: Any, out: Floats) -> Any:
        """`log_density`, returning the features with any of its work that `statistics` can use."""
        self.log_density(features, out)
        return features

    def bound_density(self, columns: Floats, data: Encoded, out: Floats) -> Callable[[], object]:
        """A call that fills the first column of out (K, 8) for that of `columns` (D, 8).

        A stream makes it for every row that has no gaps, so a family may bind its buffers here.
        """
        return lambda: self.log_density(self.features(columns, data), out)

    def row_check(self) -> Callable[[tuple[Any, ...]], bool] | None:
        """A quick test for a stream, if there is one: is this row complete, and valid as it is?"""
        return None

    def evaluate_scaled(self, features: Any, floor: float, out: Floats, shift: Floats) -> Any:
        """`evaluate` and then `exponentiate`. A family may know a shorter way to the same end."""
        evaluated = self.evaluate(features, out)
        exponentiate(out, floor, shift)
        return evaluated

    @abstractmethod
    def statistics(self, features: Any, gamma: Floats) -> Any:
        """Sums weighted by gamma (K, n), as a value that adds and scales, such as an array."""

    # The M-step.

    @abstractmethod
    def maximize(self, statistics: Any, context: Context) -> Self:
        """The emission that maximises Q. A state with no weight stays as it is."""

    @property
    def is_exact(self) -> bool:
        """Whether `maximize` reaches the maximum of Q. If not, it only never lowers Q."""
        return True

    def moved_far(self, previous: Self) -> bool:
        """Whether sums centred on `previous` lost digits, so that they should be taken again."""
        return False

    def update(self, statistics: Any, context: Context, retake: Callable[[Self], Any]) -> Self:
        """`maximize`, done again after a long move on the statistics that `retake` gives."""
        previous, updated = self, self.maximize(statistics, context)
        for _ in range(_RETRIES):
            if not updated.moved_far(previous):
                break
            previous, updated = updated, updated.maximize(retake(updated), context)
        return context.keeping_frozen(self, updated)

    @property
    def needs_first_guess(self) -> bool:
        """Whether an M-step from the template is no use as a start, so that `first_guess` is."""
        return False

    def first_guess(self, columns: Floats, data: Encoded, gamma: Floats, context: Context) -> Self:
        """A start for EM, from this template and all the data (D, n) under gamma (K, n)."""
        features = self.features(columns, data)

        def statistics(emission: Self) -> Any:
            return emission.statistics(features, gamma)

        return self.update(statistics(self), context, statistics)

    def unmixed(self) -> "Emission":
        """If each state is a mixture, the emission with a state for each component. Else itself."""
        return self

    def coordinates(self, values: Array) -> Floats:
        """Encoded observations as points (N, F), near if they are similar; NaN if missing."""
        scale = Scale(values)
        return (values - scale.centre) / scale.spread

    def coordinates_given(self, data: Encoded) -> Floats:
        """`coordinates`, in which rows are near if they relate to their inputs in the same way."""
        return self.coordinates(data.values)

    @property
    def priors(self) -> tuple[str, ...]:
        """The blocks that can have a prior."""
        return ()

    def log_prior(self, context: Context) -> float:
        """The log-density of the context's priors, up to a constant."""
        return 0.0

    def floored(self, statistics: Any, context: Context) -> Array:
        """Which states (K,) a floor holds, so that they cannot collapse onto a point."""
        return np.zeros(self.n_states, bool)

    def deviations(self) -> Floats | None:
        """The width of each state's peak in each column, given the columns before it, (K, D).

        By default it is the standard deviation. A family with no floors cannot collapse onto a
        point, and answers None.
        """
        if type(self).floored is Emission.floored:
            return None
        return self.standard_deviation()

    def without_masses(self, values: Array) -> Array:
        """Observations (N, D) with NaN for those that have a point mass in place of a density."""
        return values

    # Standard errors.

    def unused(self, values: Array) -> dict[str, Array]:
        """Masks that broadcast to the entries for outcomes that `values` (N, D) never show.

        Such entries are not parameters: the same data in another coding would not have them.
        """
        return {}

    def gradient(self, statistics: Any, context: Context) -> dict[str, Floats] | None:
        """The gradient of Q plus the log-prior in each entry; None to have it found numerically."""
        return None

    def at_limits(self, statistics: Any, context: Context) -> dict[str, Array]:
        """Which entries of a block a floor or a cap holds, so that they can have no interval."""
        return {}

    def separated(self, statistics: Any, context: Context) -> dict[str, Array]:
        """Which entries of a block have their optimum at infinity, by perfect separation."""
        return {}

    # As text.

    def implied(self) -> dict[str, Floats]:
        """What is shown after the blocks, for a family that `shows_moments`."""
        if not self.shows_moments:
            return {}
        return {"mean": self.mean(), "standard deviation": self.standard_deviation()}

    def describe(self) -> Description:
        """The family, its size and options, and its blocks."""
        sizes = [counted(self.n_states, "state"), counted(self.n_features, "column")]
        shown = {k: v for k, v in self.options.items() if isinstance(v, str | int) or k == "shared"}
        options = [f"{name}={value!r}" for name, value in shown.items()]
        title = f"{type(self).__name__} ({', '.join(sizes + options)})"
        return Description(title, self.parameters() | self.implied(), names=emission_names(self))

    def to_dict(self) -> dict[str, Any]:
        """The family's name under "emission", and its arguments, ready for JSON or TOML."""
        arguments = {name: getattr(self, name) for name in self.__match_args__}
        return {"emission": self.name} | {
            name: _plain(value) for name, value in arguments.items() if value is not None
        }


def _plain(value: Any) -> Any:
    if isinstance(value, Emission | Design):
        return value.to_dict()
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value
