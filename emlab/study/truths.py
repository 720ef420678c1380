"""True parameters that are drawn at random."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from emlab.family import draw_of
from emlab.models import HMM, Mixture, Model
from emlab.study.covariates import Drawn, reference_covariates
from emlab.study.formulas import apart, with_random_logits
from emlab.study.seeds import stream

MAX_COVARIANCE_ENTRIES = 100_000_000
MAX_LOGIT_STATES = 100  # Each of its K² moves is drawn for all 10,000 rows of reference covariates.


@dataclass(frozen=True)
class RandomTruth:
    """A recipe for true parameters."""

    seed: tuple[Any, ...]
    settings: dict[str, Any] = field(hash=False)  # the arguments of `draw_truth`

    def draw(self, replicate: int | None) -> Model:
        """The truth of one replicate, or with None the one that all replicates share."""
        rng = stream(*self.seed) if replicate is None else stream(*self.seed, replicate)
        return draw_truth(rng, **self.settings)


def draw_truth(
    rng: np.random.Generator,
    model: str,
    emission: str,
    states: int,
    features: int,
    separation: float,
    stay: float,
    band: int | None,
    options: dict[str, Any],
    effect: float = 1.0,
    covariates: Drawn = (),
    ends: float | None = None,
) -> Model:
    """Random true parameters. The chain is drawn first, so it is the same at any separation.

    `options` are a fit's keywords: the family's, and a design for each logit.
    """
    designs, options = apart(options)
    is_full = emission == "gaussian" and options.get("covariance_type", "full") == "full"
    if is_full and states * features**2 > MAX_COVARIANCE_ENTRIES:
        raise ValueError(
            f"{states:,} full covariances of {features:,} features have more than "
            f"{MAX_COVARIANCE_ENTRIES:,} entries. Lower one, or set covariance_type."
        )
    if "transition" in designs and states > MAX_LOGIT_STATES:
        raise ValueError(f"transitions with a formula may have at most {MAX_LOGIT_STATES} states.")
    weights = rng.dirichlet(np.full(states, 10.0))
    distance = np.abs(np.subtract.outer(np.arange(states), np.arange(states)))
    moves = rng.gamma(4.0, size=(states, states)) * (
        (distance > 0) & (distance <= (band or states))
    )
    drawn = draw_of(emission, rng, states, features, separation, options=options)
    truth: Model
    if model == "mixture":
        truth = Mixture(weights, drawn)
    elif states == 1:
        truth = HMM(weights, np.ones((1, 1)), drawn)
    else:
        transition = stay * np.eye(states) + (1 - stay) * moves / moves.sum(1, keepdims=True)
        truth = HMM(weights, transition, drawn)
    if ends and isinstance(truth, HMM):
        chances = ends * rng.spawn(1)[0].uniform(0.5, 1.5, states)
        return HMM(weights, truth.transition * (1 - chances)[:, None], drawn, ends=chances)
    return with_random_logits(truth, designs, effect, reference_covariates(covariates), rng)
