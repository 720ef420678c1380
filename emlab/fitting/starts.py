"""Starting points for EM."""

from functools import cached_property
from typing import Any

import numpy as np

from emlab.compute.arrays import Floats, Ints
from emlab.emissions import Setting
from emlab.emissions.parameters import Kind
from emlab.fitting.clustering import k_means
from emlab.fitting.supervised import blank_model, count_states, estimate_emission, read_for
from emlab.models import Model, Observations
from emlab.models.base import Expectations


def perturbed(model: Model, rng: np.random.Generator, size: float = 0.3) -> Model:
    """The model with noise on every block: `size` deviations, or a factor of about e**size."""
    blocks, scales = model.parameters(), model.scales()
    for name, kind in model.kinds().items():
        block = blocks[name]
        noise = size * rng.standard_normal(block.shape)
        if kind is Kind.REAL:
            blocks[name] = block + noise * scales.get(name, 1.0)
        elif kind is Kind.COVARIANCE:
            stretch = np.exp(noise[..., 0] / 2)
            blocks[name] = block * stretch[..., None] * stretch[..., None, :]
        elif kind is Kind.SIMPLEX:
            odds = block * np.exp(noise)
            blocks[name] = odds / odds.sum(axis=-1, keepdims=True)
        elif kind is Kind.UNIT:
            blocks[name] = block / (block + (1 - block) * np.exp(noise))
        else:
            relative = scales.get(name, block) / np.maximum(block, 1e-300)
            blocks[name] = block * np.exp(noise * np.minimum(relative, 1.0))
    return model.with_parameters(blocks)


class Starter:
    """Makes starting points for one set of data, each from a rough guess at the states."""

    def __init__(self, blank: Model, data: Observations, rng: np.random.Generator) -> None:
        self.blank, self.data, self.rng = blank, data, rng
        self.setting = Setting(data.encoded.values)

    @cached_property
    def points(self) -> Floats:
        """The observations as columns (F, N), with gaps at the mean."""
        points = np.ascontiguousarray(self.blank.emission.coordinates(self.data.encoded.values).T)
        if self.data.encoded.missing:
            seen = points == points
            filled = np.where(seen, points, 0.0)
            means = filled.sum(axis=1, keepdims=True) / np.maximum(
                seen.sum(axis=1, keepdims=True), 1
            )
            return np.where(seen, points, means)
        return points

    def from_states(self, states: Ints, doubt: float = 0.05) -> Model:
        """The supervised estimate, softened so that nothing is impossible and no state is empty."""
        count, data = self.blank.n_states, self.data
        gamma = (np.eye(count) * (1 - doubt) + doubt / count**2)[states]
        emission = estimate_emission(self.blank.emission, data, gamma, self.setting, 1)
        starts, transitions = count_states(data, states, count)
        if data.chain:
            starts = np.ones(count)
            transitions = transitions + (0.1 * transitions.sum(axis=1, keepdims=True) + 1) / count
        expected = Expectations(np.nan, starts + 0.1 * starts.mean(), transitions, None)
        return self.blank.maximize(expected, emission, self.setting)

    def clustered(self) -> Model:
        """From k-means on the observations."""
        return self.from_states(k_means(self.points, self.blank.n_states, self.rng))

    def random(self) -> Model:
        """States round observations picked at random, with random probabilities."""
        count, rng, points = self.blank.n_states, self.rng, self.points
        centres = points[:, rng.choice(points.shape[1], count, replace=points.shape[1] < count)]
        closeness = 2 * centres.T @ points - (centres**2).sum(axis=0)[:, None]
        model = self.from_states((closeness + rng.gumbel(size=closeness.shape)).argmax(axis=0), 0.3)
        blocks = {
            name: rng.dirichlet(np.full(count, 2.0), getattr(model, name).shape[:-1])
            for name in model.own_kinds()
        }
        return model.evolve(**blocks)


def _starter(
    x: Any, lengths: Any, n_states: int, emission: str, rng: Any, model: str, options: Any
) -> Starter:
    table = read_for(x, lengths, emission, model)
    blank = blank_model(table, n_states, emission, model, options)
    return Starter(blank, Observations.of(table, blank.emission, blank.is_chain), rng)


def data_start(
    x: Any, lengths: Any, n_states: int, emission: str, rng: Any, model: str = "hmm", **options: Any
) -> Model:
    """One start from k-means."""
    return _starter(x, lengths, n_states, emission, rng, model, options).clustered()


def random_start(
    x: Any, lengths: Any, n_states: int, emission: str, rng: Any, model: str = "hmm", **options: Any
) -> Model:
    """One random start in the range of the data."""
    return _starter(x, lengths, n_states, emission, rng, model, options).random()
