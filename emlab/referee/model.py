"""The referee's own copy of a model's parameters."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from emlab.referee.families import Family, read_family
from emlab.referee.logit import Logit


@dataclass(frozen=True, eq=False)
class Model:
    """λ = (π, A, B). A mixture has no A: each row is a sequence of one step, and π its weights."""

    start: Any  # An array, or a Logit.
    transition: Any  # The same, or None.
    emission: Family
    ends: np.ndarray | None = None  # If so, each row of A and its end sum to one.

    @property
    def logits(self) -> dict[str, Logit]:
        """Those of "start" and "transition" that depend on covariates."""
        chain = {"start": self.start, "transition": self.transition}
        return {name: block for name, block in chain.items() if isinstance(block, Logit)}

    def blocks(self) -> dict[str, np.ndarray]:
        """The parameters under the names that emlab's models give them."""
        chain = {"start": self.start, "transition": self.transition}
        if self.transition is None:
            chain = {"weights": self.start}
        if self.ends is not None:
            chain["transition"] = np.column_stack([self.transition, self.ends])
        blocks = {}
        for name, block in chain.items():
            if isinstance(block, Logit):
                blocks[f"{name}.coefficients"] = block.coefficients
            else:
                blocks[name] = block
        return blocks | self.emission.blocks()


def read_model(model: Any) -> Model:
    """Copy the parameters of an `em.HMM` or an `em.Mixture`."""
    emission = read_family(model.emission)
    if hasattr(model, "transition"):
        ends = None if model.ends is None else np.array(model.ends)
        return Model(_read_block(model.start), _read_block(model.transition), emission, ends)
    return Model(_read_block(model.weights), None, emission)


def _read_block(block: Any) -> np.ndarray | Logit:
    if hasattr(block, "coefficients"):
        return Logit(block.design, np.array(block.coefficients), np.array(block.allowed))
    return np.array(block)
