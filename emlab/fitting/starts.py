"""Starting points for EM."""

from functools import cached_property
from typing import Any

import numpy as np

from emlab.compute.arrays import Floats, Ints
from emlab.emissions import Emission, Setting
from emlab.emissions.parameters import Kind, normalised
from emlab.fitting.clustering import k_means
from emlab.fitting.supervised import blank_model, count_states, estimate_emission, read_for
from emlab.models import Model, Observations

_EPISODE = 30  # Steps.


def perturbed(model: Model, rng: np.random.Generator, size: float = 0.3) -> Model:
    """The model with noise on every block: `size` deviations, or a factor of about e**size."""
    blocks, scales = model.parameters(), model.magnitudes()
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
    """Makes starting points for one set of data, each from a rough guess at the states.

    A guess comes from clustering a *view* of the data: the observations themselves, their running
    means, which show the states of a sticky chain, or each with its neighbours, which shows those
    of a chain that alternates.
    """

    def __init__(self, blank: Model, data: Observations, rng: np.random.Generator) -> None:
        self.blank, self.data, self.rng = blank, data, rng
        self.setting = Setting(data.encoded.values)

    @cached_property
    def points(self) -> Floats:
        """The observations as centred columns (F, N), with zero in the gaps."""
        points = np.ascontiguousarray(self.blank.emission.coordinates(self.data.encoded.values).T)
        seen = points == points
        sums = np.where(seen, points, 0.0).sum(axis=1, keepdims=True)
        return np.where(seen, points - sums / np.maximum(seen.sum(axis=1, keepdims=True), 1), 0.0)

    @cached_property
    def whitened(self) -> Floats:
        """The observations without their correlations."""
        values, vectors = np.linalg.eigh(self.points @ self.points.T)
        return (vectors / np.sqrt(values + 1e-6 * values[-1] + 1e-300)) @ vectors.T @ self.points

    @cached_property
    def near(self) -> Floats:
        """Running means of three."""
        return (self.points + _shifted(self.points, 1) + _shifted(self.points, -1)) / 3

    @cached_property
    def wide(self) -> Floats:
        """Running means of nine."""
        return (self.near + _shifted(self.near, 3) + _shifted(self.near, -3)) / 3

    @cached_property
    def lagged(self) -> Floats:
        """Each observation with the one before and the one after."""
        return np.vstack([1.5 * self.points, _shifted(self.points, 1), _shifted(self.points, -1)])

    @cached_property
    def context(self) -> Floats:
        """What each observation predicts of its neighbours, and what they predict of it."""
        white = self.whitened
        lag = white[:, 1:] @ white[:, :-1].T
        ahead, behind = lag @ white, lag.T @ white
        here = lag.T @ _shifted(white, -1) + lag @ _shifted(white, 1)
        return np.vstack([ahead, behind, 0.5 * here])

    def constrained(self, model: Model, known: Floats | None, setting: Setting) -> Model:
        """The model numbered to agree with the known states (N, 1), and refitted with the prior."""
        from scipy.optimize import linear_sum_assignment

        model = widened(model)
        gamma = model.smooth(self.data)
        if known is not None:
            rows = np.flatnonzero(known >= 0)
            certain = np.eye(model.n_states)[known[rows, 0].astype(np.int64)]
            order = linear_sum_assignment(certain.T @ gamma[rows], maximize=True)[1]
            model, gamma = model.permute(order), gamma[:, order]
            gamma[rows] = certain
        soft = gamma + 1e-3 * self._ordinary
        return model.evolve(emission=estimate_emission(model.emission, self.data, soft, setting, 1))

    def from_posterior(
        self, gamma: Floats, transitions: Floats, about: Emission | None = None, doubt: float = 0.01
    ) -> Model:
        """The M-step from a guess at γ (N, K) and Σξ, softened so that nothing is ruled out."""
        count, visits = gamma.shape[1], np.einsum("tk->k", gamma)
        about = about or self.blank.emission.take(np.zeros(count, np.int64))
        # Each state sees a trace of all the data, too little to pull it towards an outlier.
        soft = gamma + doubt * (visits + 1) / len(gamma) * self._ordinary
        emission = estimate_emission(about, self.data, soft, self.setting, 1)
        shares = (visits + 1) / (visits + 1).sum()
        if not self.data.chain:
            return self.blank.evolve(weights=shares, emission=emission)
        counts = transitions + (3 * doubt * transitions.sum(axis=1, keepdims=True) + 1) / count
        return self.blank.evolve(
            start=shares, transition=normalised(counts, counts), emission=emission
        )

    @cached_property
    def _ordinary(self) -> Floats:
        squares = (self.points - np.median(self.points, axis=1, keepdims=True)) ** 2
        distance = squares.sum(axis=0)[:, None]
        return 1 / (1 + distance / (4 * np.median(distance) + 1)) ** 2

    def from_states(self, states: Ints, count: int, doubt: float = 0.03) -> Model:
        """The same from a guess at the states (N,)."""
        transitions = count_states(self.data, states, count)[1]
        return self.from_posterior(np.eye(count).take(states, axis=0), transitions, doubt=doubt)

    def clustered(self, view: str = "points", count: int | None = None) -> Model:
        """From k-means on a view, with `count` states or the model's own number."""
        count = count or self.blank.n_states
        return self.from_states(k_means(getattr(self, view), count, self.rng), count)

    def with_episodes(self, view: str, count: int) -> Model:
        """`clustered`, with two more states: for the calmest few steps, and for the roughest."""
        states = k_means(getattr(self, view), count, self.rng)
        moves = abs(np.diff(self.points)).sum(axis=0)
        roughness = np.convolve(moves, np.ones(_EPISODE), "valid")
        for state, first in enumerate((roughness.argmin(), roughness.argmax()), count):
            states[first : first + _EPISODE] = state
        return self.from_states(states, count + 2)

    def random(self) -> Model:
        """States round observations picked at random, with random probabilities."""
        count, rng, points = self.blank.n_states, self.rng, self.points
        centres = points[:, rng.choice(points.shape[1], count, replace=points.shape[1] < count)]
        closeness = 2 * centres.T @ points - (centres**2).sum(axis=0)[:, None]
        states = (closeness + rng.gumbel(size=closeness.shape)).argmax(axis=0)
        model = self.from_states(states, count, doubt=0.3)
        blocks = {
            name: rng.dirichlet(np.full(count, 2.0), getattr(model, name).shape[:-1])
            for name in model.own_kinds()
        }
        return model.evolve(**blocks)


def widened(model: Model) -> Model:
    """A model fitted to part of the data, changed so that nothing in the rest is impossible."""
    count = model.n_states
    blocks = {name: 0.9999 * getattr(model, name) + 1e-4 / count for name in model.own_kinds()}
    if model.is_chain:
        blocks["start"] = np.full(count, 1 / count)
    model, emission = model.evolve(**blocks), {}
    for name, kind in model.emission.kinds().items():
        block = model.emission.parameters()[name]
        if kind is Kind.SIMPLEX:
            emission[name] = 0.9999 * block + 1e-4 / block.shape[-1]
        elif kind in (Kind.UNIT, Kind.NON_NEGATIVE):
            emission[name] = np.clip(block, 1e-6, 1 - 1e-6 if kind is Kind.UNIT else None)
    return model.with_parameters(emission, check=False)


def _shifted(points: Floats, steps: int) -> Floats:
    return points.take(np.arange(points.shape[1]) - steps, axis=1, mode="clip")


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
