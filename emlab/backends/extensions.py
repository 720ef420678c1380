"""What a model has beyond fixed probabilities and a plain family, and so what a backend must know.

This also runs in other interpreters, on models that only hold their parameters.
"""

from collections.abc import Iterator
from typing import Any

# Each by the keyword of `fit_hmm` or `fit_mixture` that asks for it.
EXTENSIONS = {
    "transition": "covariates on the transitions",
    "start": "covariates on the start",
    "membership": "covariates on a mixture's membership",
    "regression": "regression emissions",
    "lags": "autoregression",
    "shared": "terms that the states share",
    "exposure": "exposures",
    "ends": "chains whose sequences end by themselves",
    "structure": "a structure in its default fit",  # A study asks for this one; see `FitSettings`.
}


def extensions_of(model: Any) -> tuple[str, ...]:
    """Those of `EXTENSIONS` that a model has. A user's own model and a `Belief` have none."""
    if hasattr(model, "e_step") or hasattr(model, "with_posterior"):
        return ()
    found = set(logits_of(model))
    if getattr(model, "ends", None) is not None:
        found.add("ends")
    if model.emission.designs:
        found.add("regression")
    for _, regression, _ in regressions_of(model.emission):
        fields = {"lags": "lags", "shared": "shared_terms", "exposure": "exposure"}
        found |= {name for name, field in fields.items() if getattr(regression, field, None)}
    return tuple(name for name in EXTENSIONS if name in found)


def reads_covariates(model: Any) -> bool:
    """Whether a backend gets the keyword `covariates` with this model."""
    return bool(set(extensions_of(model)) - {"ends"})


def plain_name(name: str) -> str:
    """A family's name, such as "poisson", from its own or from its regression's."""
    return name.removesuffix("_regression")


def logits_of(model: Any) -> dict[str, Any]:
    """Each `Logit` of a model, under "start", "transition" or "membership"."""
    if model.is_chain:
        blocks = {"start": model.start, "transition": model.transition}
    else:
        blocks = {"membership": model.weights}
    return {name: block for name, block in blocks.items() if hasattr(block, "design")}


def regressions_of(
    emission: Any, prefix: str = "", first: int = 0
) -> Iterator[tuple[str, Any, slice]]:
    """Each regression in an emission, with its block of coefficients' name and its columns of x."""
    if hasattr(emission, "design"):
        yield f"{prefix}coefficients", emission, slice(first, first + emission.n_features)
    for inner_prefix, inner in emission.factors():
        yield from regressions_of(inner, prefix + inner_prefix, first)
        first += inner.n_features


def rules_out_moves(model: Any) -> bool:
    """Whether the transitions have covariates, and some moves that are not allowed."""
    allowed = getattr(logits_of(model).get("transition"), "allowed", None)
    return allowed is not None and not all(map(all, allowed))
