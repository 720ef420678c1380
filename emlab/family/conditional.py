"""An emission given its inputs: the covariates and the earlier rows that its density reads."""

from abc import abstractmethod
from typing import Any, Self

import numpy as np

from emlab.compute.arrays import Array, Ints
from emlab.data.dataset import Data
from emlab.data.design import Design
from emlab.data.values import Encoded
from emlab.family.distribution import Distribution
from emlab.family.inputs import is_missing
from emlab.glm import Regressors


class Conditional(Distribution):
    """The part of `Emission` that a regression overrides. The defaults are for no inputs."""

    @property
    def lags(self) -> int:
        """How many earlier rows a density reads. Each sequence's first so many are only inputs."""
        return 0

    @property
    def designs(self) -> tuple[Design, ...]:
        """The `Design` of each formula whose covariates a density reads."""
        return ()

    @property
    def n_inputs(self) -> int:
        """P, the numbers that a density reads in each row beside the observations."""
        return 0

    def with_inputs(self, data: Data, encoded: Encoded) -> Encoded:
        """All the encoded rows, with any `inputs` that the density reads beside them."""
        return encoded

    @abstractmethod
    def take(self, states: Ints) -> Self:
        """The emission whose state i is this one's states[i]."""

    def sample_given(self, states: Ints, rng: np.random.Generator, data: Data) -> Array:
        """`sample`, for rows that have the sequences and the covariates of `data`.

        If `data` has observations, the draw imitates them: a row that is missing there needs no
        covariates, and one that serves only as a lag is kept.
        """
        if not self.n_inputs:
            return self.sample(states, rng)
        values = np.zeros((len(states), self.n_features))
        if not (missing := is_missing(data.values)).all():
            values[missing] = np.nan
        inputs = self.with_inputs(data, Encoded(values, True, 0.0)).inputs
        return self.at(states, inputs).sample(np.arange(len(states)), rng)

    def at(self, states: Ints, inputs: Regressors | None) -> Any:
        """The emission with no inputs whose state i is this one's states[i] at row i of these."""
        return self.take(states)

    def at_each(self, inputs: Regressors) -> Any:
        """`at` for every state at every row: its state t K + k is state k at row t."""
        rows, states = np.divmod(np.arange(len(inputs.rows) * self.n_states), self.n_states)
        return self.at(states, inputs.take(rows))

    def inputs_of(self, column: int, inputs: Regressors | None) -> Regressors | None:
        """Of this emission's inputs, those of the innermost one that describes the column."""
        return inputs
