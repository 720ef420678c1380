"""The estimators for symbols and counts."""

import logging
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import numpy as np

from emlab.data import Data
from emlab.driver.run import MAX_ITER
from emlab.emissions.multinomial import Multinomial
from emlab.estimators.base import CHAIN, BaseHMM, pair
from emlab.estimators.usable import Letters
from emlab.models import HMM, Model

_log = logging.getLogger("emlab.estimators")


class CategoricalHMM(BaseHMM):
    """Symbols 0, 1, 2 ... in one column, with `emissionprob_` (K, n_features)."""

    _family = "categorical"
    _letters: ClassVar[Letters] = CHAIN | {"e": ("emissionprob_", "probabilities")}
    _dirichlet: ClassVar[dict[str, str]] = {"probabilities": "emissionprob_prior"}

    emissionprob_prior: Any
    n_features: int | None
    emissionprob_: Any

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: Any = 1.0,
        transmat_prior: Any = 1.0,
        *,
        emissionprob_prior: Any = 1.0,
        n_features: int | None = None,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = MAX_ITER,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "ste",
        init_params: str = "ste",
        implementation: str = "log",
    ) -> None:
        self._keep(locals())

    def _options(self) -> dict[str, Any]:
        return {"n_symbols": self.n_features}

    def _implied(self, kept: Iterable[str]) -> dict[str, Any]:
        return {"n_symbols": np.shape(self.emissionprob_)[-1]} if "e" in kept else {}

    def _input(self, X: Any, lengths: Any) -> tuple[Any, Any]:
        """As in hmmlearn, wider rows of symbols are laid end to end, and `lengths` count rows."""
        x, lengths = super()._input(X, lengths)
        if isinstance(x, Data) or x.ndim != 2 or x.shape[1] == 1:
            return x, lengths
        if lengths is not None and lengths.sum() == len(x):
            lengths = lengths * x.shape[1]
        elif lengths is None and len(x) > 1:
            message = "X has %d rows of %d symbols, which are read as one sequence, row by row"
            _log.warning(message, *x.shape)
        return x.reshape(-1, 1), lengths

    def _read(self) -> HMM:
        model = super()._read()
        if self.n_features not in (None, width := model.emission.options["n_symbols"]):
            raise ValueError(
                f"n_features is {self.n_features} but emissionprob_ has {width} columns; "
                "make them agree"
            )
        return model

    def _write(self, model: Model) -> None:
        super()._write(model)
        self.n_features = model.emission.options["n_symbols"]


class MultinomialHMM(BaseHMM):
    """Rows of counts by category, with `emissionprob_` (K, D). Rows may differ in their totals."""

    _family = "multinomial"
    _letters: ClassVar[Letters] = CHAIN | {"e": ("emissionprob_", "probabilities")}

    n_trials: Any
    startprob_: Any
    transmat_: Any
    emissionprob_: Any

    def __init__(
        self,
        n_components: int = 1,
        n_trials: Any = None,
        startprob_prior: Any = 1.0,
        transmat_prior: Any = 1.0,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = MAX_ITER,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "ste",
        init_params: str = "ste",
        implementation: str = "log",
    ) -> None:
        self._keep(locals())

    # What fit found in the data's totals, which stands in for an `n_trials` of None.
    _trials: int | None = None

    def _options(self) -> dict[str, Any]:
        """An array of totals says nothing that the rows do not."""
        if self.n_trials is not None and len(trials := np.unique(self.n_trials)) == 1:
            return {"n_trials": trials[0].item()}
        return {"n_trials": self._trials or 1, "totals_vary": True}

    def _implied(self, kept: Iterable[str]) -> dict[str, Any]:
        return {"n_trials": None} if "totals_vary" in self._options() else {}

    def _read(self) -> HMM:
        emission = Multinomial(self.emissionprob_, **self._options())
        return HMM(self.startprob_, self.transmat_, emission)

    def fit(self, X: Any, y: Any = None, lengths: Any = None) -> Self:
        super().fit(X, y, lengths)
        totals = self._sequences(X, None)[0].sum(axis=1)
        self._trials = int(totals[0]) if (totals == totals[0]).all() else None
        return self

    def partial_fit(
        self, X: Any, y: Any = None, lengths: Any = None, continues: bool = False
    ) -> Self:
        is_first = not self.__sklearn_is_fitted__()
        super().partial_fit(X, y, lengths, continues)
        if len(totals := self._sequences(X, None)[0].sum(axis=1)):
            common = totals[0] if is_first else self._trials
            self._trials = int(totals[0]) if (totals == common).all() else None
        return self

    def sample(
        self, n_samples: int = 1, random_state: Any = None, currstate: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        if "totals_vary" in self._options() and not (self.n_trials is None and self._trials):
            raise ValueError("n_trials must be one number to sample; set it")
        return super().sample(n_samples, random_state, currstate)


class PoissonHMM(BaseHMM):
    """Counts with `lambdas_` (K, D)."""

    _family = "poisson"
    _letters: ClassVar[Letters] = CHAIN | {"l": ("lambdas_", "rates")}

    lambdas_prior: Any
    lambdas_weight: Any

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: Any = 1.0,
        transmat_prior: Any = 1.0,
        lambdas_prior: Any = 0.0,
        lambdas_weight: Any = 0.0,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = MAX_ITER,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "stl",
        init_params: str = "stl",
        implementation: str = "log",
    ) -> None:
        self._keep(locals())

    def _emission_priors(self, shape: Model) -> dict[str, Any]:
        return {
            "rates": pair(
                self.lambdas_prior, self.lambdas_weight, shape.parameters()["rates"].shape
            )
        }
