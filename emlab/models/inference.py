"""Inference on prepared data, for any dynamics and any emission.

Each function takes the fast route first. Sequences that scaled probabilities cannot hold are then
done again on the plain route, which also finds where data are impossible.
"""

from __future__ import annotations  # Or inner functions would evaluate theirs on every call.

from dataclasses import dataclass
from typing import Any

import numpy as np

from emlab.chain import scaled
from emlab.chain.logspace import Lattice
from emlab.chain.passes import ChainPasses, Passes, Posterior, Smoothed, Source
from emlab.chain.plain import Chain, first_rows
from emlab.chain.sampling import sample_backward
from emlab.chain.segments import Loaded
from emlab.chain.stitch import Ends, unread_ends
from emlab.chain.tables import COUNT, FLOOR, SMOOTH
from emlab.compute.arrays import Array, Floats, Ints, reused, scratch
from emlab.compute.cached import cached
from emlab.dynamics import Counts, Dynamics
from emlab.family import Emission
from emlab.models.bare import BareDensities, bare_densities
from emlab.models.densities import Densities
from emlab.models.prepared import Prepared
from emlab.parameters.statistics import Bundle


@dataclass(slots=True)
class Expectations:
    """The result of an E-step. Like the statistics in it, it adds and scales."""

    log_likelihood: float
    dynamics: Counts
    emission: Any

    def __add__(self, other: Expectations) -> Expectations:
        return Expectations(
            self.log_likelihood + other.log_likelihood,
            self.dynamics + other.dynamics,
            self.emission + other.emission,
        )

    def __mul__(self, factor: float) -> Expectations:
        return Expectations(
            self.log_likelihood * factor, self.dynamics * factor, self.emission * factor
        )


@reused
def _small_scratch(n_states: int, width: int) -> tuple[Floats, Ends, scaled.Workspace]:
    b = scratch("density", n_states, width)
    return b, unread_ends(n_states), scaled.workspace(n_states, width)


def _fill(gamma: Floats, passes: Passes, source: Source) -> Smoothed:
    def keep(posterior: Posterior) -> None:
        posterior.segment.unpack(posterior.gamma, gamma)

    return passes.smooth(source, keep, SMOOTH)


class Inference:
    """The methods of a model that take `Prepared` data. Results follow the order of its values."""

    dynamics: Dynamics
    emission: Emission

    def chain(self, data: Prepared) -> Chain:
        """The start and the transitions at each row."""
        return self.dynamics.chain(data.inputs)

    def lattice(self, data: Prepared) -> Lattice:
        """Every quantity by the plain log-space route."""
        weights = np.ones(len(data.offsets) - 1) if data.weights is None else data.weights
        log_density = data.log_density(self.emission)
        return Lattice(self.chain(data), log_density, data.offsets, weights)

    def possible_lattice(self, data: Prepared) -> Lattice:
        """`lattice`, or an error that names the step at which the data become impossible."""
        lattice = self.lattice(data)
        if lattice.impossible_row is not None:
            raise data.impossible(lattice.impossible_row, lattice.cannot_end)
        return lattice

    def _rescue_rows(self, data: Prepared, found: Smoothed) -> Array:
        """A mask of the rows to do again in log space: all of each unit in which any was lost."""
        units = np.zeros(len(data.offsets) - 1, bool)
        units[data.offsets.searchsorted(np.concatenate(found.lost), "right") - 1] = True
        return data.by_row(units)

    def _rescue(self, data: Prepared, lost: Array) -> tuple[Prepared, Lattice]:
        subset = data.take(lost)
        lattice = self.lattice(subset)
        if lattice.impossible_row is not None:
            row = int(np.flatnonzero(lost)[lattice.impossible_row])
            raise data.impossible(row, lattice.cannot_end)
        return subset, lattice

    def score(self, data: Prepared) -> float:
        """The log-likelihood."""
        if data.chunks is not None:
            return data.chunks.score(self)
        found = self.dynamics.passes(data.inputs).log_likelihood(Densities(data, self.emission))
        if not found.lost:
            return found.log_likelihood
        lost = self._rescue_rows(data, found)
        return self.score(data.take(~lost)) + self.lattice(data.take(lost)).log_likelihood

    def expect(
        self, data: Prepared, about: Emission | None = None, chain: Dynamics | None = None
    ) -> Expectations:
        """The E-step. Its statistics are those that `about` and `chain` take, if they are given."""
        if data.chunks is not None:
            return data.chunks.expect(self, about, chain)
        passes = self.dynamics.passes(data.inputs)
        is_own = about is None and chain is None
        if is_own and data.is_small and (expected := self._expect_small(data, passes)):
            return expected
        emission, dynamics = about or self.emission, chain or self.dynamics

        def statistics(posterior: Posterior) -> Bundle:
            plain, evaluated = posterior.extra
            of_emission = emission.statistics(plain if about else evaluated, posterior.gamma)
            return Bundle((dynamics.statistics(posterior, data.inputs, not chain), of_emission))

        found = passes.smooth(Densities(data, self.emission), statistics, COUNT)
        if not found.lost:
            return Expectations(found.log_likelihood, *found.result)
        lost = self._rescue_rows(data, found)
        subset, lattice = self._rescue(data, lost)
        exact = Expectations(
            lattice.log_likelihood,
            dynamics.exact_statistics(lattice, subset.inputs),
            subset.statistics(emission, lattice.gamma),
        )
        return exact if lost.all() else exact + self.expect(data.take(~lost), about, chain)

    def _expect_small(self, data: Prepared, passes: Passes) -> Expectations | None:
        """`expect` with no threads or cuts, whose handling would outlast the arithmetic.

        It repeats a few lines of `ChainPasses.smooth`, because even a call to that part of it adds
        a fifth to the time on 300 rows. None unless the passes are a plain chain's, and scaled
        probabilities hold the data.
        """
        if type(passes) is not ChainPasses:
            return None
        emission, segment = self.emission, data.segments[0]
        marks, weight, features, _ = data.laid_out(0)
        b, ends, space = _small_scratch(passes.n_states, segment.width)
        evaluated = emission.evaluate_scaled(features, FLOOR, b, space.tables.shift)
        moves, gamma = passes.moves(segment), space.tables.gamma
        (log_likelihood, _, _, ending), starts, pairs = scaled.run(
            COUNT, FLOOR, moves, Loaded(b, marks, weight), ends, space, segment.high
        )
        if ending != scaled.SOLVED:
            return None
        posterior = Posterior(segment, gamma, starts, moves.backward.expected_moves(pairs), None)
        counts = self.dynamics.statistics(posterior, data.inputs)
        return Expectations(log_likelihood, counts, emission.statistics(evaluated, gamma))

    def scored_posterior(self, data: Prepared) -> tuple[float, Floats]:
        """The log-likelihood and γ (N, K) of unweighted data, from one pass."""
        gamma = np.empty((len(data), self.emission.n_states))
        found = _fill(gamma, self.dynamics.passes(data.inputs), Densities(data, self.emission))
        if not found.lost:
            return found.log_likelihood, gamma
        lost = self._rescue_rows(data, found)
        lattice = self._rescue(data, lost)[1]
        gamma[lost] = lattice.gamma
        return self.score(data.take(~lost)) + lattice.log_likelihood, gamma

    def smooth(self, data: Prepared) -> Floats:
        """γ (N, K). Weights play no part in it."""
        return self.scored_posterior(data.without("weights"))[1]

    def scored_path(self, data: Prepared) -> tuple[float, Ints]:
        """log P(x, path) and the most probable path, from one pass. Weights play no part."""
        data, path = data.without("weights"), np.empty(len(data), np.int64)
        score = self.dynamics.passes(data.inputs).best_path(Densities(data, self.emission), path)
        if score == -np.inf:
            self.possible_lattice(data)  # It raises the error that says where.
        return score, path

    def fast_filter(self, data: Prepared) -> tuple[Floats, Floats] | None:
        """`filtered` of unweighted data, and a chain's normalisers; None if they need log space."""
        out = np.empty((len(data), self.emission.n_states)), np.empty((len(data), 1))
        passes = self.dynamics.passes(data.inputs)
        return out if passes.filter(Densities(data, self.emission), *out) else None

    def filtered(self, data: Prepared) -> Floats:
        """P(state | the observations up to it), (N, K). Weights play no part."""
        data = data.without("weights")
        found = self.fast_filter(data)
        return found[0] if found else np.exp(self.possible_lattice(data).log_filtered)

    def posterior_paths(self, data: Prepared, count: int, rng: np.random.Generator) -> Ints:
        """Paths drawn from P(path | the data), (count, N)."""
        data, chain = data.without("weights"), self.chain(data)
        if found := self.fast_filter(data):
            return sample_backward(found[0], chain, False, data.offsets, count, rng)
        log_filtered = self.possible_lattice(data).log_filtered
        return sample_backward(log_filtered, chain, True, data.offsets, count, rng)

    def expected_log_path(self, data: Prepared, counts: Counts, other: Inference) -> float:
        """The chain's term of Q(other, self), given the counts of this model's E-step."""
        if not data.inputs:
            return other.dynamics.q(counts)
        return self.lattice(data).expected_log_path(other.chain(data))

    def predicted(self, data: Prepared) -> Floats:
        """P(state | the observations before it), (N, K)."""
        return self.one_step_on(data, self.filtered(data) if data.has_neighbours else None)

    def one_step_on(self, data: Prepared, filtered: Floats | None) -> Floats:
        """`predicted`, given `filtered`, which is of no use where each row stands alone."""
        chain, firsts = self.chain(data), first_rows(data.offsets)
        if filtered is None:
            predicted = np.empty((len(data), self.emission.n_states))
        else:
            predicted = chain.step_on(filtered)
        predicted[firsts] = chain.start(firsts)
        return predicted

    # A short way for bare arrays. Each gives None where `x` has to be prepared after all.

    @cached
    def bare_shape(self) -> tuple[int, int] | None:
        """(K, D), unless the model reads anything beside the observations."""
        emission = self.emission
        if self.dynamics.designs or emission.designs or emission.n_inputs or emission.lags:
            return None
        return emission.n_states, emission.n_features

    def _bare(self, x: Any, lengths: Any) -> BareDensities | None:
        shape = self.bare_shape
        return shape and bare_densities(x, lengths, self.emission, shape, self.dynamics.has_memory)

    def bare_score(self, x: Any, lengths: Any) -> float | None:
        """`score`."""
        if (source := self._bare(x, lengths)) is None:
            return None
        found = self.dynamics.passes().log_likelihood(source)
        return None if found.lost else found.log_likelihood

    def bare_posterior(self, x: Any, lengths: Any) -> Floats | None:
        """`smooth`."""
        if (source := self._bare(x, lengths)) is None:
            return None
        gamma = np.empty((source.n_rows, source.n_states))
        return None if _fill(gamma, self.dynamics.passes(), source).lost else gamma

    def bare_path(self, x: Any, lengths: Any) -> Ints | None:
        """The path of `scored_path`."""
        if (source := self._bare(x, lengths)) is None:
            return None
        path = np.empty(source.n_rows, np.int64)
        return path if self.dynamics.passes().best_path(source, path) > -np.inf else None
