"""Reading a posterior back from the model file that it saved."""

from os import PathLike
from pathlib import Path

import numpy as np

from emlab.arguments import as_numbers
from emlab.models import load_model
from emlab.models.files import read_model_file
from emlab.variational.posterior import CONJUGATES, Posterior, factors_of
from emlab.variational.priors import check_offered, check_proper


def load_posterior(path: str | PathLike[str]) -> Posterior:
    """The posterior that `fit.posterior.save` wrote there."""
    model, saved = load_model(path), read_model_file(Path(path)).get("posterior")
    if not isinstance(saved, dict):
        raise ValueError(f"{path} holds a model but no posterior; save `fit.posterior` to have one")
    try:
        check_offered(model)
        parts = []
        for prefix, factor in factors_of(model):
            weights = {}
            for name, block in factor.parameters().items():
                own = weights[name] = as_numbers(prefix + name, saved.get(prefix + name, np.nan))
                by_state = name == "covariances" and name not in factor.shared()
                if not (_suits(own, block, by_state) and (np.isfinite(own) & (own > 0)).all()):
                    raise ValueError(f"{prefix}{name} needs weights above zero, in its own shape")
            parts.append(CONJUGATES[type(factor)](factor, weights))
        posterior = Posterior(model, tuple(parts))
        blocks = posterior.hyperparameters()
        covariances = {name: blocks[name] for name in blocks if name.endswith("covariances")}
        check_proper(model, covariances, {}, "posterior")  # A Wishart needs more than weights > 0.
    except ValueError as error:
        raise ValueError(f"{path} holds no valid posterior: {error}") from None
    return posterior


def _suits(weights: np.ndarray, block: np.ndarray, by_state: bool) -> bool:
    """Whether each axis has the block's length or, unless it must go `by_state`, one weight."""
    if weights.ndim != block.ndim or (by_state and len(weights) != len(block)):
        return False
    return all(own in (1, size) for own, size in zip(weights.shape, block.shape, strict=True))
