"""Logistic regression of yes-or-no columns, and the multinomial logit of one column of symbols."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from emlab.compute.arrays import Numbers, scratch
from emlab.data.design import Design
from emlab.emissions.bernoulli import Bernoulli
from emlab.emissions.categorical import Categorical
from emlab.emissions.regression import kernels
from emlab.emissions.regression.base import unchecked
from emlab.emissions.regression.fitted import Columns
from emlab.emissions.regression.linked import Linked, from_log
from emlab.family import Array, Encoded, Floats, Ints, Raw, template_of
from emlab.glm import Quadratic, logit_sums, products_of, softmax

MAX_SYMBOLS = 256  # A step solves for all of a state's coefficients at once.


@dataclass(frozen=True, eq=False)
class BernoulliRegression(Linked):
    """A `Bernoulli` whose log-odds are linear in the terms. See `Regression` for the fields."""

    design: Design
    coefficients: Floats
    shared_terms: tuple[str, ...] = ()
    typical: Any = None

    name = "bernoulli_regression"
    regression_of = "bernoulli"
    _law = kernels.Bernoulli()

    if TYPE_CHECKING:  # The constructor takes formulas and lists too.

        def __init__(
            self,
            design: Design | str,
            coefficients: Numbers,
            shared_terms: Any = (),
            typical: Numbers | None = None,
        ) -> None: ...

    @classmethod
    def _parts_of(cls, plain: Bernoulli) -> tuple[Floats, dict[str, Any]]:
        return np.log(plain.probabilities / (1 - plain.probabilities)), {}

    def _plain(self, states: Ints, predictors: Floats) -> Bernoulli:
        return unchecked(Bernoulli, probabilities=1 / (1 + from_log(-predictors)))


@dataclass(frozen=True, eq=False)
class CategoricalRegression(Linked):
    """A `Categorical` whose log-odds against the first symbol are linear in the terms.

    `coefficients` is (K, symbols, P), and zero for the first symbol. See `Regression` for the rest.
    """

    design: Design
    coefficients: Floats
    labels: Sequence[Any] | None = None
    shared_terms: tuple[str, ...] = ()
    typical: Any = None

    name = "categorical_regression"
    regression_of = "categorical"
    fixed_features = 1

    if TYPE_CHECKING:  # The constructor takes formulas and lists too.

        def __init__(
            self,
            design: Design | str,
            coefficients: Numbers,
            labels: Sequence[Any] | None = None,
            shared_terms: Any = (),
            typical: Numbers | None = None,
        ) -> None: ...

    def _check_others(self) -> None:
        uniform = np.full((1, self.n_symbols), 1 / self.n_symbols)
        self.__dict__["labels"] = Categorical(uniform, self.labels).labels
        if self.coefficients[:, 0].any():
            raise ValueError(
                "coefficients[:, 0] must be zero, since the first symbol is the reference; give "
                "shape (states, symbols, terms), and subtract the first symbol's from each"
            )
        if self.n_symbols > MAX_SYMBOLS:
            raise ValueError(
                f"there are {self.n_symbols:,} symbols; the limit in a regression is {MAX_SYMBOLS}"
            )

    @property
    def n_symbols(self) -> int:
        """The size of the alphabet."""
        return int(self.coefficients.shape[1])

    def labels_of(self, column: int) -> tuple[Any, ...]:
        return tuple(self.labels or range(self.n_symbols))

    def own_labels(self) -> dict[str, dict[int, tuple[Any, ...]]]:
        return {"coefficients": {1: self.labels_of(0), 2: self.terms}}

    def own_fixed(self) -> dict[str, Array]:
        is_reference = np.arange(self.n_symbols)[:, None] == 0
        return {"coefficients": np.broadcast_to(is_reference, self.coefficients.shape)}

    def with_parameters(self, blocks: dict[str, Any], check: bool = True) -> Self:
        """The first symbol's coefficients are taken from every symbol's, which changes no odds."""
        if np.shape(blocks.get("coefficients", ())) == self.coefficients.shape:
            given = np.asarray(blocks["coefficients"])
            blocks = blocks | {"coefficients": given - given[:, :1]}
        return super().with_parameters(blocks, check)

    @classmethod
    def template(cls, raw: Raw, n_states: int, **options: Any) -> Self:  # type: ignore[override]
        """By default the symbols are those that occur, since any other has log-odds of −∞."""
        if options.get("labels") is None and options.get("n_symbols") is None:
            plain = template_of(raw, "categorical", 1, {})
            codes, symbols = plain.encode(raw).values, plain.labels_of(0) or ()
            seen = np.unique(codes[codes == codes]).astype(int).tolist()
            if 0 < len(seen) < len(symbols):
                options["labels"] = [symbols[code] for code in seen]
        return super().template(raw, n_states, **options)

    @classmethod
    def _parts_of(cls, plain: Categorical) -> tuple[Floats, dict[str, Any]]:
        return np.log(plain.probabilities / plain.probabilities[:, :1]), {"labels": plain.labels}

    def _plain(self, states: Ints, predictors: Floats) -> Categorical:
        odds = np.exp(predictors - predictors.max(axis=1, keepdims=True))
        probabilities = odds / odds.sum(axis=1, keepdims=True)
        return unchecked(Categorical, probabilities=probabilities, labels=self.labels)

    def features(self, columns: Floats, data: Encoded) -> Columns:
        """`y` has a row for each symbol, which is one where it was observed."""
        features = super().features(columns, data)
        indicators = (features.y == np.arange(self.n_symbols)[:, None]).astype(np.float64)
        return features._replace(y=indicators, extra=products_of(features.inputs))

    def _probabilities(self, features: Columns) -> tuple[Floats, Floats]:
        """(K symbols, n), and the log of each state's normaliser (K, n); both in scratch memory."""
        out = scratch("predictors", self.n_states * self.n_symbols, features.inputs.shape[1])
        return out, softmax(features.basis.on_rows(self.coefficients), features.inputs, out)

    def log_density(self, features: Columns, out: Floats) -> None:
        predictors = self._predictors(features).reshape(-1, *features.y.shape)
        np.einsum("ksn,sn->kn", predictors, features.y, out=out)
        out -= self._probabilities(features)[1]
        out *= features.y.sum(axis=0)

    def statistics(self, features: Columns, gamma: Floats) -> Quadratic:
        probabilities = self._probabilities(features)[0]
        counts = scratch("curvatures", *probabilities.shape)
        np.multiply(gamma[:, None], features.y, out=counts.reshape(-1, *features.y.shape))
        return logit_sums(
            self.coefficients,
            features.basis,
            features.inputs,
            features.extra,
            probabilities,
            counts,
        )
