"""q(θ): a distribution over all the parameters of a model. A prior is one too."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Self

from emlab.arguments import Seed, generator, whole
from emlab.compute.arrays import Floats, Ints
from emlab.display import Described, Description
from emlab.dynamics import Markov, Memoryless
from emlab.emissions.categorical import Categorical
from emlab.emissions.gaussian import Gaussian
from emlab.emissions.independent import Independent
from emlab.emissions.poisson import Poisson
from emlab.models import Model
from emlab.models.files import write_model_file
from emlab.models.inference import Expectations
from emlab.variational.conjugate import Conjugate, Marginals
from emlab.variational.dirichlet import Dirichlets
from emlab.variational.gamma import Gammas
from emlab.variational.normal import Normals, WishartNormals

Kinds = dict[type, type[Conjugate]]

CONJUGATES: Kinds = {
    Markov: Dirichlets,
    Memoryless: Dirichlets,
    Categorical: Dirichlets,
    Poisson: Gammas,
    Gaussian: Normals,
}
WHOLE_WISHART: Kinds = CONJUGATES | {Gaussian: WishartNormals}

MAX_DRAWN = 10**8  # Numbers in one call of `sample`.


def factors_of(model: Model) -> list[tuple[str, Any]]:
    """The dynamics, and then the emission or its parts, each with the prefix of its blocks."""
    emission = model.emission
    parts = emission.factors() if isinstance(emission, Independent) else [("", emission)]
    return [("", model.dynamics), *parts]


def _with_factors(model: Model, factors: list[Any]) -> Model:
    """The inverse of `factors_of`."""
    emission = model.emission
    if isinstance(emission, Independent):
        return model.evolve(dynamics=factors[0], emission=emission.evolve(parts=tuple(factors[1:])))
    return model.evolve(dynamics=factors[0], emission=factors[1])


@dataclass(frozen=True, eq=False)
class Posterior(Described):
    """Independent conjugate distributions over the factors of `model`, which is their centre.

    The centre has the expected probabilities, rates and means. Its covariances are the inverses
    of the expected precisions.
    """

    model: Model
    parts: tuple[Conjugate, ...]  # One for each of `factors_of(model)`.

    @classmethod
    def of(cls, blank: Model, hyperparameters: dict[str, Any], kinds: Kinds = CONJUGATES) -> Self:
        """For a model shaped like `blank`, from a checked `prior` that names every block."""
        parts = []
        for prefix, factor in factors_of(blank):
            own = {name: hyperparameters[prefix + name] for name in factor.spaces()}
            parts.append(kinds[type(factor)].of(factor, own))
        return cls(_with_factors(blank, [part.centre for part in parts]), tuple(parts))

    def hyperparameters(self) -> dict[str, Any]:
        """Each block's, in the form of a fit's `prior`, which they can be for the next data."""
        return self._by_block([part.hyperparameters() for part in self.parts])

    def _by_block(self, answers: list[dict[str, Any]]) -> dict[str, Any]:
        both = zip(factors_of(self.model), answers, strict=True)
        return {prefix + name: own[name] for (prefix, _), own in both for name in own}

    def expected(self) -> Model:
        """The model for the E-step, whose every term is exp E[log term]."""
        return _with_factors(self.model, [part.expected() for part in self.parts])

    def divergence(self, prior: Self) -> float:
        """KL(this ‖ prior)."""
        return sum(own.divergence(its) for own, its in zip(self.parts, prior.parts, strict=True))

    def evidence(self, expected: Expectations) -> list[dict[str, Floats]]:
        """For each part, what an E-step adds to the prior's weights."""
        is_nested = isinstance(self.model.emission, Independent)
        statistics = [expected.dynamics, *(expected.emission if is_nested else [expected.emission])]
        return [part.evidence(own) for part, own in zip(self.parts, statistics, strict=True)]

    def centred_on(self, model: Model, weights: list[dict[str, Floats]] | None = None) -> Self:
        """The same kinds of distribution about another centre, and perhaps with other weights."""
        weights = weights or [part.weights for part in self.parts]
        rows = zip(self.parts, factors_of(model), weights, strict=True)
        return type(self)(model, tuple(type(part)(factor, own) for part, (_, factor), own in rows))

    def permute(self, order: Ints) -> Self:
        """The same distribution with new numbers for the states: state i was order[i]."""
        chain, *parts = self.parts
        weights = [chain.weights | {n: chain.weights[n][order] for n in chain.centre.by_origin}]
        for part in parts:
            shared = part.centre.shared()
            weights.append({n: w if n in shared else w[order] for n, w in part.weights.items()})
        return self.centred_on(self.model.permute(order), weights)

    def parameters(self) -> dict[str, Floats]:
        """The blocks of the centre, along which a run is accelerated."""
        return self.model.parameters()

    def with_parameters(self, blocks: dict[str, Any]) -> Self:
        """A copy with these blocks of the centre replaced."""
        return self.centred_on(self.model.with_parameters(blocks))

    def marginals(self, level: float, seed: Seed = 0) -> dict[str, Marginals]:
        """For each block, its entries' standard deviations and equal-tailed intervals."""
        rng = generator(seed)
        return self._by_block([part.marginals((1 - level) / 2, rng) for part in self.parts])

    def sample(self, n: int, seed: Seed = None) -> list[Model]:
        """n models drawn from this distribution; afresh, unless a seed is given."""
        size = sum(block.size for block in self.parameters().values())
        count, rng = whole("n", n, 1, max(MAX_DRAWN // size, 1)), generator(seed)
        draws = self._by_block([part.draw(count, rng) for part in self.parts])
        return [
            self.model.with_parameters({name: own[i] for name, own in draws.items()}, check=False)
            for i in range(count)
        ]

    def save(self, path: str | PathLike[str]) -> None:
        """Write a model file. `load_posterior` gives back all of it, `load_model` the centre."""
        weights = self._by_block([part.weights for part in self.parts])
        beside = {name: own.tolist() for name, own in weights.items()}
        write_model_file(Path(path), self.model.to_dict(), self.model.columns, posterior=beside)

    def describe(self) -> Description:
        """The centre, and the observations behind each of its blocks."""
        centre = self.model.describe()
        weights = self._by_block([part.weights for part in self.parts])
        flat = {f"weight of {name}": own.reshape(len(own), -1) for name, own in weights.items()}
        return Description(f"Distribution over the {centre.title}", centre.blocks | flat)
