"""What all regressions have in common: their terms, their inputs and their distribution."""

from abc import abstractmethod
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from emlab.arguments import as_numbers, whole
from emlab.compute.cached import cached
from emlab.data.dataset import Data
from emlab.data.design import Design
from emlab.emissions.regression.terms import INTERCEPT, as_design, lag_terms, named_terms
from emlab.family import REAL, Array, Emission, Encoded, Floats, Ints, Raw, Scale, Space
from emlab.family.inputs import Learnt, earlier_rows, modelled_rows
from emlab.family.registry import MAX_LAGS, draw_of, template_of
from emlab.glm import Basis, Regressors

E = TypeVar("E", bound=Emission)

_NO_LAGS = (
    "lags make a row's mean linear in the rows before it, which suits the gaussian and student_t "
    "families; under the link of {family}, add the earlier value as a covariate on the scale that "
    "you mean, such as its logarithm, and name it in regression"
)


class Regression(Emission):
    """In state k, a column's mean is the inverse link of coefficients[k, column] · terms.

    A regression is a frozen dataclass whose fields begin with `design` and `coefficients`
    (K, D, P), or (K, P) for one column, and go on with the plain family's other blocks.
    `shared_terms` have the same coefficients in every state. `typical` holds a value of each
    input, at which `mean`, `variance` and `marginal` are taken; a fit sets it to the data's means.

    The prior on `coefficients` is (centre, precision), that of a normal distribution for each one
    but the intercept.
    """

    design: Design
    coefficients: Floats
    shared_terms: tuple[str, ...]
    typical: Any

    regression_of: ClassVar[str]
    exposure: str | None = None  # The covariate to which a mean count is proportional.

    def __post_init__(self) -> None:
        fields = self.__dict__
        fields["design"] = as_design(self.design)
        if "lags" in fields:
            fields["lags"] = whole("lags", self.lags, 0, MAX_LAGS)
        if (given := as_numbers("coefficients", self.coefficients)).ndim == 2:
            fields["coefficients"] = given[:, None]
        shape = "states", "columns", "terms"
        fields["coefficients"] = REAL.checked("coefficients", self.coefficients, shape)
        if not self.terms or len(set(self.terms)) < len(self.terms):
            raise ValueError(
                f"the terms of the regression are [{', '.join(self.terms)}]; it needs at least "
                "one, and no covariate may have the name of a lag"
            )
        if self.coefficients.shape[2] != len(self.terms):
            wanted = ", ".join(map(str, (*(given.shape[:-1] or ["states"]), len(self.terms))))
            raise ValueError(
                f"coefficients has shape {given.shape}; give it shape ({wanted}), with an entry "
                f"for each of the terms {', '.join(self.terms)}"
            )
        lagged = self.terms[len(self.design.terms) :]
        fields["shared_terms"] = named_terms(self.shared_terms, self.design, lagged)
        if np.ptp(self.coefficients[:, :, self.is_shared], axis=0).any():
            raise ValueError(
                f"coefficients differ between the states in {', '.join(self.shared_terms)}; "
                "a shared term needs the same in each"
            )
        if self.typical is None:
            fields["typical"] = np.append(self._is_intercept, [0.0] * bool(self.exposure))
        fields["typical"] = REAL.checked("typical", self.typical, (self.n_inputs,))
        self._check_others()

    def _check_others(self) -> None:
        """Check the fields that come from the plain family, as that family does."""
        for name in list(self.own_spaces())[1:]:
            self.check_block(name, *self.coefficients.shape[:2])

    # The shape.

    @property
    def n_states(self) -> int:
        return len(self.coefficients)

    @property
    def n_features(self) -> int:
        return self.fixed_features or self.coefficients.shape[1]

    @cached
    def terms(self) -> tuple[str, ...]:
        """The names along the last axis of `coefficients`."""
        return self.design.terms + lag_terms(self.lags, self.n_features)

    @property
    def is_shared(self) -> Array:
        """Which terms (P,) are shared."""
        return np.array([term in self.shared_terms for term in self.terms])

    @property
    def _is_intercept(self) -> Array:
        return np.array([term == INTERCEPT for term in self.terms])

    @property
    def n_inputs(self) -> int:
        return self.coefficients.shape[2] + bool(self.exposure)

    @property
    def designs(self) -> tuple[Design, ...]:
        return (self.design,)

    @property
    def options(self) -> dict[str, Any]:
        own = {"lags": self.lags, "shared": list(self.shared_terms), "exposure": self.exposure}
        asked = {name: value for name, value in own.items() if value}
        return {"regression": self.design.formula} | asked | self.at_typical.options

    def own_spaces(self) -> dict[str, Space]:
        return {"coefficients": REAL}

    def own_labels(self) -> dict[str, dict[int, tuple[Any, ...]]]:
        return {"coefficients": {2: self.terms}}

    def own_shared(self) -> dict[str, Array]:
        return {"coefficients": np.broadcast_to(self.is_shared, self.coefficients.shape)}

    def own_magnitudes(self) -> dict[str, Floats]:
        return {"coefficients": self._notable()[:, :, None] / self._sizes()}

    def _notable(self) -> Floats:
        """A change in the linear predictor (K, D) that moves the mean by about a deviation."""
        return np.ones(self.coefficients.shape[:2])

    def _sizes(self) -> Floats:
        """About the root mean square of each term, (P,)."""
        return self.design.sizes

    def with_parameters(self, blocks: dict[str, Any], check: bool = True) -> Self:
        """A shared term takes state 0's coefficients in every state."""
        if (
            self.shared_terms
            and np.shape(blocks.get("coefficients", ())) == self.coefficients.shape
        ):
            given = np.asarray(blocks["coefficients"])
            blocks = blocks | {"coefficients": np.where(self.is_shared, given[:1], given)}
        return super().with_parameters(blocks, check)

    # Making one.

    @classmethod
    @abstractmethod
    def _parts_of(cls, plain: Any) -> tuple[Floats, dict[str, Any]]:
        """The plain family's means through the link (K, D), and its other fields."""

    @classmethod
    def _flat(
        cls, plain: Emission, design: Design, lags: int, exposure: str | None, shared: Any
    ) -> Self:
        """The regression that has the plain emission's means as intercepts, and no slopes."""
        predictors, fields = cls._parts_of(plain)
        if lags and "lags" not in cls.__match_args__:
            raise ValueError(_NO_LAGS.format(family=cls.regression_of))
        if exposure is not None and "exposure" not in cls.__match_args__:
            raise ValueError(
                "exposure multiplies a mean count, so it suits the poisson and negative_binomial "
                f"families, not {cls.regression_of}; leave it out"
            )
        asked = {"lags": lags, "exposure": exposure}
        fields |= {name: value for name, value in asked.items() if name in cls.__match_args__}
        terms = design.terms + lag_terms(lags, plain.n_features)
        zeros = np.zeros((*predictors.shape, len(terms)))
        flat = cls(design, zeros, shared_terms=shared, **fields)  # type: ignore[call-arg]
        return flat.with_parameters({"coefficients": predictors[:, :, None] * flat._is_intercept})

    @classmethod
    def template(
        cls,
        raw: Raw,
        n_states: int,
        regression: Any = "~ 1",
        lags: int = 0,
        shared: Any = (),
        exposure: str | None = None,
        **options: Any,
    ) -> Self:
        plain = template_of(raw, cls.regression_of, n_states, options)
        if not isinstance(regression, Learnt):
            return cls._flat(plain, as_design(regression), lags, exposure, shared)
        design, data, needed = regression
        flat = cls._flat(plain, design, lags, exposure, shared)
        matrix = flat._matrix(data, plain.encode(raw).values, needed)
        return flat.evolve(typical=matrix.sum(axis=0) / max(needed.sum(), 1))

    @classmethod
    def draw(
        cls,
        rng: np.random.Generator,
        n_states: int,
        n_features: int,
        separation: float,
        regression: Any = "~ 1",
        lags: int = 0,
        shared: Any = (),
        exposure: str | None = None,
        **options: Any,
    ) -> Self:
        """The plain family's states at zero, from which covariates move them by a deviation or so.

        Lags are drawn so that the series is stable, whatever the order of the states.
        """
        plain = draw_of(cls.regression_of, rng, n_states, n_features, separation, options=options)
        flat = cls._flat(plain, as_design(regression), lags, exposure, shared)
        shape, count = flat.coefficients.shape, len(flat.design.terms)
        slopes = rng.normal(size=shape) * flat.own_magnitudes()["coefficients"] / np.sqrt(count)
        if lags:
            feedback = rng.uniform(-0.5, 1.0, slopes[:, :, count:].shape)
            strength = rng.uniform(0.2, 0.8, (*shape[:2], 1)) / (1 + bool(flat.shared_terms))
            slopes[:, :, count:] = feedback * strength / abs(feedback).sum(axis=2, keepdims=True)
        drawn = np.where(flat._is_intercept, flat.coefficients, slopes)
        return flat.with_parameters({"coefficients": drawn})

    # The inputs.

    def encode(self, raw: Raw) -> Encoded:
        return self.at_typical.encode(raw)

    def _matrix(self, data: Data, values: Array, needed: Array) -> Floats:
        """The inputs (N, P) in their own units, with zeros in the rows that are not needed."""
        matrix = np.empty((len(values), len(self.terms)), order="F")
        self.design.fill(matrix, data, needed)
        if self.lags:
            earlier = matrix[:, len(self.design.terms) :]
            earlier_rows(values, data.offsets, self.lags, earlier)
            earlier[np.flatnonzero(~needed)] = 0.0
        return matrix

    def with_inputs(self, data: Data, encoded: Encoded) -> Encoded:
        values, count = encoded.values, len(self.terms)
        needed = modelled_rows(values != values, data.offsets, self.lags)
        matrix = self._matrix(data, values, needed)
        inputs = Regressors.in_place(matrix[:, :count], self.terms)
        if self.exposure:
            inputs = inputs._replace(rows=np.hstack([inputs.rows, matrix[:, count:]]))
        if self.lags:
            hidden = values.astype(np.float64)
            hidden[np.flatnonzero(~needed)] = np.nan
            encoded = encoded._replace(values=hidden, missing=True)
        return encoded._replace(inputs=inputs)

    def coordinates_given(self, data: Encoded) -> Floats:
        """The residuals from one regression for all states, and their products with the terms.

        Those are the directions in which each row pulls the coefficients, so they tell lines apart
        that cross.
        """
        points = self.at_typical.coordinates(data.values)
        z = data.inputs.rows[:, : len(self.terms)]
        residuals = np.empty(points.shape)
        for d, column in enumerate(points.T):
            seen = column == column
            residuals[:, d] = column - z @ np.linalg.lstsq(z[seen], column[seen])[0]
        if hasattr(self.marginal(0), "pdf"):
            residuals /= Scale(residuals).spread
        # Far inputs and far residuals are drawn in, or they alone would be clusters.
        pulls = np.tanh(z[:, ~self._is_intercept & ~self.is_shared])
        pulls *= 1.5 / np.sqrt(max(pulls.shape[1], 1))
        products = residuals[:, :, None] * pulls[:, None]
        return np.arcsinh(np.hstack([residuals, products.reshape(len(z), -1)]))

    # The distribution.

    @abstractmethod
    def _plain(self, states: Ints, predictors: Floats) -> Emission:
        """The plain emission of these states (n,), with these linear predictors (n, D)."""

    def _on_inputs(self, basis: Basis) -> Floats:
        """The coefficients (K, D, inputs) of the orthonormal regressors, and of an exposure."""
        own = basis.on_rows(self.coefficients)
        return np.dstack([own, np.ones(own.shape[:2])]) if self.exposure else own

    def at(self, states: Ints, inputs: Any) -> Emission:
        coefficients = self._on_inputs(inputs.basis).take(states, axis=0)
        return self._plain(states, np.einsum("ndp,np->nd", coefficients, inputs.rows))

    def at_each(self, inputs: Regressors) -> Emission:
        predictors = inputs.rows @ self._on_inputs(inputs.basis).reshape(-1, self.n_inputs).T
        states = np.tile(np.arange(self.n_states), len(predictors))
        return self._plain(states, predictors.reshape(len(states), self.coefficients.shape[1]))

    @cached
    def at_typical(self) -> Emission:
        """The plain emission at the `typical` inputs."""
        count = self.coefficients.shape[2]
        predictors = self.coefficients @ self.typical[:count] + self.typical[count:].sum()
        return self._plain(np.arange(self.n_states), predictors)

    def marginal(self, column: int) -> Any:
        return self.at_typical.marginal(column)

    def mean(self) -> Floats:
        return self.at_typical.mean()

    def variance(self) -> Floats:
        return self.at_typical.variance()

    def coordinates(self, values: Array) -> Floats:
        return self.at_typical.coordinates(values)

    def sample(self, states: Ints, rng: np.random.Generator) -> Array:
        raise ValueError("a regression draws each row given its inputs; use the model's sample")


def unchecked(cls: type[E], **fields: Any) -> E:
    """A plain emission from fields that are known to be valid."""
    emission = object.__new__(cls)
    emission.__dict__.update(fields)
    return emission.evolve(**fields)
